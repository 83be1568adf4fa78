package gce

import (
	"slices"
	"strings"
	"sync"
	"time"

	compute "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// memory holds what earlier calls learnt. Losing it loses no load balancer.
type memory struct {
	mu       sync.Mutex
	records  map[types.UID]record
	refusals map[refusalKey]refusal
	// groups holds, for each zone, the members last written or confirmed.
	groups map[string][]vm
	// tagged holds, for each zone, VMs that have yet to join and whose tags the firewalls were given.
	tagged map[string][]vm
	// zones holds the zones of each internal load balancer's groups, joined by
	// spaces, and zoneSets counts the load balancers with each such value.
	zones    map[types.UID]string
	zoneSets map[string]int
	// lastMembers lets the many pools with equal members share one slice.
	lastMembers []vm
}

// record passes from one call for a Service to the next.
type record struct {
	// applied is nil unless the last call succeeded.
	applied *applied
	// unfinished are the changes whose end no call has seen.
	unfinished []*compute.Operation
	// holdUntil is when the address may go that was kept because of ruleMayVanish.
	holdUntil time.Time
	// stopped and foreign stand in for a read that fails: traffic had stopped, or
	// the load balancer had another owner.
	stopped, foreign bool
	// leaving are the shared resources that a failed edit has yet to let go of.
	leaving []shared
}

// applied is what an update needs in order to make no read.
type applied struct {
	spec gcespec.Spec
	tags []string
	// members are the pool's, or the VMs that an internal load balancer wanted.
	members []vm
	zones   []string
}

// take removes the record, so that a call that panics leaves none to be trusted.
func (m *memory) take(uid types.UID) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := m.records[uid]
	delete(m.records, uid)
	return taken
}

func (m *memory) peek(uid types.UID) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[uid]
}

func (m *memory) keep(uid types.UID, r record) {
	if r.applied == nil && len(r.unfinished)+len(r.leaving) == 0 && r.holdUntil.IsZero() && !r.stopped && !r.foreign {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.applied != nil && len(r.applied.members) > 0 {
		if !slices.Equal(r.applied.members, m.lastMembers) {
			m.lastMembers = r.applied.members
		}
		r.applied.members = m.lastMembers
	}
	put(&m.records, uid, r)
}

func (m *memory) group(zone string) (members []vm, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	members, known = m.groups[zone]
	return members, known
}

func (m *memory) groupHolds(zone string, members []vm) bool {
	held, known := m.group(zone)
	return known && slices.Equal(held, members)
}

// setZones takes nil for a load balancer that uses no group.
func (m *memory) setZones(uid types.UID, zones []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, known := m.zones[uid]; known {
		if m.zoneSets[old]--; m.zoneSets[old] == 0 {
			delete(m.zoneSets, old)
		}
		delete(m.zones, uid)
	}
	if set := strings.Join(zones, " "); set != "" {
		put(&m.zones, uid, set)
		put(&m.zoneSets, set, m.zoneSets[set]+1)
	}
}

// othersZones returns each distinct set of zones that another load balancer has.
// A region has few zones, so there are few sets however many Services there are.
func (m *memory) othersZones(uid types.UID) (zones [][]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for set, count := range m.zoneSets {
		if count > 1 || m.zones[uid] != set {
			zones = append(zones, strings.Fields(set))
		}
	}
	return zones
}

func (m *memory) setGroup(zone string, members []vm) {
	m.mu.Lock()
	defer m.mu.Unlock()
	put(&m.groups, zone, members)
}

func (m *memory) forgetGroup(zone string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.groups, zone)
}

func put[Key comparable, Value any](m *map[Key]Value, key Key, value Value) {
	if *m == nil {
		*m = map[Key]Value{}
	}
	(*m)[key] = value
}
