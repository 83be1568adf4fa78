package fakeaws

import (
	"fmt"
	"maps"
	"slices"
	"sync"
)

// What a new Account holds.
const (
	Region      = "us-east-1"
	VPC         = "vpc-1"
	ClusterID   = "c1"
	ClusterTag  = "kubernetes.io/cluster/" + ClusterID
	NodeGroup   = "sg-nodes"
	Certificate = "arn:aws:acm:" + Region + ":" + accountID + ":certificate/"

	accountID = "123456789012"
)

// Limits are an account's quotas, and how many items a page holds at most.
type Limits struct {
	PageSize, Balancers, TargetGroups, Targets, RulesPerGroup int
}

// Account is one region of one AWS account, as an http.Handler.
type Account struct {
	mu     sync.Mutex
	limits Limits
	serial int

	calls       []Call
	afterCall   func(Call)
	failAt      int
	failApplied bool
	throttled   int
	denied      []string
	lagging     bool
	// unseen holds the IDs that reads do not show yet.
	unseen map[string]bool
	// held holds the groups that a deleted load balancer has not let go of yet.
	held map[string]bool

	subnets      map[string]Subnet
	instances    map[string]Instance
	groups       map[string]*group
	networks     map[string]*network
	targetGroups map[string]*targetGroup
	classics     map[string]*classic
}

// New returns an account with one VPC, a public and a private subnet in each of
// two zones, and the nodes' security group. Any certificate whose ARN begins
// with Certificate exists.
func New() *Account {
	a := &Account{
		limits: Limits{PageSize: 1000, Balancers: 50, TargetGroups: 3000, Targets: 1000, RulesPerGroup: 60},
		unseen: map[string]bool{}, held: map[string]bool{}, subnets: map[string]Subnet{}, instances: map[string]Instance{}, groups: map[string]*group{},
		networks: map[string]*network{}, targetGroups: map[string]*targetGroup{}, classics: map[string]*classic{},
	}
	for i, zone := range []string{"a", "b"} {
		a.PutSubnet(Subnet{ID: "subnet-public" + zone, Zone: Region + zone, CIDR: fmt.Sprintf("10.0.%d.0/24", i+1), Public: true, IPv6: true})
		a.PutSubnet(Subnet{ID: "subnet-private" + zone, Zone: Region + zone, CIDR: fmt.Sprintf("10.0.%d.0/24", i+11)})
	}
	a.PutGroup(NodeGroup, map[string]string{ClusterTag: "owned"})
	return a
}

func (a *Account) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

// SetLimits lets change edit the account's limits.
func (a *Account) SetLimits(change func(*Limits)) { a.locked(func() { change(&a.limits) }) }

// Calls returns every request so far.
func (a *Account) Calls() (calls []Call) {
	a.locked(func() { calls = slices.Clip(a.calls) })
	return calls
}

// Writes counts the calls so far that were meant to change something.
func (a *Account) Writes() (n int) {
	for _, call := range a.Calls() {
		if call.IsWrite() {
			n++
		}
	}
	return n
}

// AfterCall runs hook after each call has taken effect and before it is answered.
func (a *Account) AfterCall(hook func(Call)) { a.locked(func() { a.afterCall = hook }) }

// FailCall is that of providertest.Cloud.
func (a *Account) FailCall(n int, applied bool) (stop func() (struck bool)) {
	a.locked(func() { a.failAt, a.failApplied = len(a.calls)+n, applied })
	return func() (struck bool) {
		a.locked(func() { struck, a.failAt = len(a.calls) >= a.failAt, 0 })
		return struck
	}
}

// Throttle refuses the next n calls with a rate limit.
func (a *Account) Throttle(n int) { a.locked(func() { a.throttled = n }) }

// Deny refuses these IAM actions, and allows all others.
func (a *Account) Deny(permissions ...string) { a.locked(func() { a.denied = permissions }) }

// Lag hides new resources and rule changes from reads until the next Settle.
func (a *Account) Lag(on bool) { a.locked(func() { a.lagging = on }) }

// Settle ends draining, shows reads all that was written, and frees what deleted load balancers held.
func (a *Account) Settle() {
	a.locked(func() {
		clear(a.unseen)
		clear(a.held)
		for _, g := range a.groups {
			g.stale = nil
		}
		for _, g := range a.targetGroups {
			maps.DeleteFunc(g.targets, func(_ target, draining bool) bool { return draining })
		}
	})
}

// newID never repeats, so that a resource made again shows.
func (a *Account) newID(prefix string) string {
	a.serial++
	id := fmt.Sprintf("%s%04d", prefix, a.serial)
	a.unseen[id] = a.lagging
	return id
}

func inOrder[Value any](m map[string]Value) []Value {
	var values []Value
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

func value[T any](p *T) (zero T) {
	if p == nil {
		return zero
	}
	return *p
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

type tags map[string]string

const maxTags = 50

func add[Tag any](t tags, list []Tag, split func(Tag) (key, value *string)) error {
	merged := maps.Clone(t)
	for _, tag := range list {
		k, v := split(tag)
		merged[value(k)] = value(v)
	}
	if len(merged) > maxTags {
		return refuse("TooManyTags", "The quota for the number of tags has been reached")
	}
	maps.Copy(t, merged)
	return nil
}

func listOf[Tag any](t map[string]string, join func(key, value *string) Tag) []Tag {
	var list []Tag
	for _, key := range slices.Sorted(maps.Keys(t)) {
		list = append(list, join(&key, new(t[key])))
	}
	return list
}
