package gce

import (
	"slices"
	"sync"
	"time"

	compute "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// refusalLife is how long a VM that Compute Engine refused is left out.
const refusalLife = 10 * time.Minute

// memory holds what earlier calls learnt. Losing it loses no load balancer.
type memory struct {
	mu       sync.Mutex
	records  map[types.UID]record
	refusals map[refusalKey]refusal
	// groups holds, for each zone, the members last written or confirmed.
	groups map[string][]vm
	// lastMembers lets the many pools with equal members share one slice.
	lastMembers []vm
}

// record passes from one call for a Service to the next.
type record struct {
	// applied is nil unless the last call succeeded.
	applied *applied
	// unfinished is a change whose end the last call did not see.
	unfinished *compute.Operation
	// leaving are the shared resources that a failed edit has yet to let go of.
	leaving []shared
}

// applied is what an update needs in order to make no read.
type applied struct {
	spec    gcespec.Spec
	tags    []string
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
	if r.applied == nil && r.unfinished == nil && len(r.leaving) == 0 {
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

func (m *memory) groupHolds(zone string, members []vm) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, ok := m.groups[zone]
	return ok && slices.Equal(known, members)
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

// A VM that a group refuses may still join a pool.
type refusalKey struct {
	scheme gcespec.Scheme
	vm     vm
}

type refusal struct {
	reason string
	until  time.Time
}

func (m *memory) refuse(key refusalKey, reason string, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	put(&m.refusals, key, refusal{reason, now.Add(refusalLife)})
}

// refused returns the reason for each VM that is being left out.
func (m *memory) refused(scheme gcespec.Scheme, now time.Time) map[vm]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var reasons map[vm]string
	for key, refusal := range m.refusals {
		if !now.Before(refusal.until) {
			delete(m.refusals, key)
		} else if key.scheme == scheme {
			put(&reasons, key.vm, refusal.reason)
		}
	}
	return reasons
}

func put[Key comparable, Value any](m *map[Key]Value, key Key, value Value) {
	if *m == nil {
		*m = map[Key]Value{}
	}
	(*m)[key] = value
}
