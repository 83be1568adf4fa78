package fakecloud

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Balancer is one load balancer. Like most clouds' it goes by its Service's UID,
// and one that is made again gets a new address.
type Balancer struct {
	Service  *v1.Service
	Address  string
	Backends []string
}

// Rule applies a fault to calls until it ends.
type Rule struct {
	operation Operation
	names     string
	fault     Fault
	cause     string
	ended     chan struct{}
	cloud     *Cloud
}

// Cloud is an http.Handler. The zero value is an empty, healthy cloud.
type Cloud struct {
	// Ingress, if set before the first call, makes the status for an address.
	Ingress func(address string) []v1.LoadBalancerIngress

	mu        sync.Mutex
	balancers map[types.UID]Balancer
	made      int
	calls     []Call
	rules     []*Rule
}

// Inject applies fault to an operation on the Services whose names match a glob.
// The newest rule wins.
func (c *Cloud) Inject(operation Operation, names string, fault Fault, cause string) *Rule {
	c.mu.Lock()
	defer c.mu.Unlock()
	rule := &Rule{operation, names, fault, cause, make(chan struct{}), c}
	c.rules = slices.Insert(c.rules, 0, rule)
	return rule
}

// Block holds calls until the rule ends.
func (c *Cloud) Block(operation Operation, names string) *Rule {
	return c.Inject(operation, names, Block, "")
}

// End lets blocked calls go on, and later ones succeed.
func (r *Rule) End() {
	r.cloud.mu.Lock()
	defer r.cloud.mu.Unlock()
	r.cloud.rules = slices.DeleteFunc(r.cloud.rules, func(other *Rule) bool { return other == r })
	close(r.ended)
}

func matches(names string, service *v1.Service) bool {
	matched, _ := path.Match(names, service.Name) // a bad glob matches nothing
	return matched
}

// Calls returns the calls begun so far for the Services whose names match a glob,
// oldest first. Operations, if any are given, narrow them.
func (c *Cloud) Calls(names string, operations ...Operation) []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call Call) bool {
		return !matches(names, call.Service) || len(operations) > 0 && !slices.Contains(operations, call.Operation)
	})
}

// Balancers returns those of the Services whose names match a glob.
func (c *Cloud) Balancers(names string) []Balancer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.balancers)), func(b Balancer) bool { return !matches(names, b.Service) })
}

// Destroy deletes a load balancer as someone at the console would.
func (c *Cloud) Destroy(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.balancers, uid)
}

// Readdress changes a load balancer's address as someone at the console would.
func (c *Cloud) Readdress(uid types.UID, address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	balancer := c.balancers[uid]
	balancer.Address = address
	c.balancers[uid] = balancer
}

func (c *Cloud) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var call Call
	// The server notices a hang-up only once the body has been read to its end.
	body, err := io.ReadAll(request.Body)
	if err != nil || json.Unmarshal(body, &call) != nil {
		return // the manager was killed
	}
	index, rule := c.begin(call)
	answer := reply{Fault: rule.fault, Cause: rule.cause}
	switch rule.fault {
	case Block:
		select {
		case <-rule.ended:
			answer = c.apply(call)
		case <-request.Context().Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			c.calls[index].Cancelled = true
			return
		}
	case LostAnswer:
		c.apply(call)
	case "":
		answer = c.apply(call)
	}
	_ = json.NewEncoder(w).Encode(answer) // the manager may have gone
}

func (c *Cloud) begin(call Call) (index int, _ *Rule) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls, call)
	for _, rule := range c.rules {
		if rule.operation == call.Operation && matches(rule.names, call.Service) {
			return len(c.calls) - 1, rule
		}
	}
	return len(c.calls) - 1, &Rule{}
}

func (c *Cloud) apply(call Call) reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	uid := call.Service.UID
	balancer, exists := c.balancers[uid]
	switch {
	case call.Operation == Delete:
		delete(c.balancers, uid)
		return reply{}
	case !exists && call.Operation == Get:
		return reply{}
	case !exists && call.Operation == Update:
		return reply{Fault: Fail, Cause: "no such load balancer"}
	case !exists:
		c.made++
		balancer.Address = fmt.Sprintf("127.9.%d.%d", c.made/256, c.made%256)
	}
	if call.Operation == Ensure {
		balancer.Service = call.Service
	}
	if call.Operation != Get {
		balancer.Backends = slices.Sorted(slices.Values(call.NodeNames()))
	}
	if c.balancers == nil {
		c.balancers = map[types.UID]Balancer{}
	}
	c.balancers[uid] = balancer
	ingress := []v1.LoadBalancerIngress{{IP: balancer.Address}}
	if c.Ingress != nil {
		ingress = c.Ingress(balancer.Address)
	}
	return reply{Status: &v1.LoadBalancerStatus{Ingress: ingress}}
}
