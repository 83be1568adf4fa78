// Package nodesets turns node events into the shared sets that Services use.
//
// A set that is asked for is always current. Settling only delays the moment
// at which watchers are told to ask, so a later call never carries older nodes.
// An event costs one verdict for each distinct criteria, whatever the number
// of Services, and a heartbeat costs none.
package nodesets

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/nodefilter"
)

// Tracker knows every node and who watches which set.
type Tracker struct {
	grace, settle time.Duration
	notify        func(services []types.NamespacedName)

	mu       sync.Mutex
	nodes    []*tracked // sorted by name
	groups   map[string]*group
	watching map[types.NamespacedName]*group
	stopped  bool
}

// group is the Services with the same criteria.
type group struct {
	criteria nodefilter.Criteria
	watchers sets.Set[types.NamespacedName]
	set      *Set // nil when out of date
	eligible int
	settler  settler
	timer    *time.Timer
}

// NewTracker calls notify, with no lock held, when a watched set has changed.
func NewTracker(grace, settle time.Duration, notify func(services []types.NamespacedName)) *Tracker {
	return &Tracker{
		grace: grace, settle: settle, notify: notify,
		groups: map[string]*group{}, watching: map[types.NamespacedName]*group{},
	}
}

// Stop ends notifications.
func (t *Tracker) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
}

// Watch returns the current set for criteria, and makes it the one that service watches.
func (t *Tracker) Watch(service types.NamespacedName, criteria nodefilter.Criteria) *Set {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.groups[criteria.Key()]
	if g == nil {
		g = &group{criteria: criteria, watchers: sets.New[types.NamespacedName](), settler: settler{settle: t.settle}}
		t.groups[criteria.Key()] = g
	}
	if t.watching[service] != g {
		t.unwatch(service)
		g.watchers.Insert(service)
		t.watching[service] = g
	}
	return t.current(g)
}

// Settling reports whether the set that service watches has changes yet to be announced.
func (t *Tracker) Settling(service types.NamespacedName) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.watching[service]
	return g != nil && !g.settler.first.IsZero()
}

// Peek returns the current set for criteria.
func (t *Tracker) Peek(criteria nodefilter.Criteria) *Set {
	t.mu.Lock()
	defer t.mu.Unlock()
	if g := t.groups[criteria.Key()]; g != nil {
		return t.current(g)
	}
	return newSet(criteria, t.nodes)
}

// Evaluate is Peek for criteria of other Settings, whose keys mean something else.
func (t *Tracker) Evaluate(criteria nodefilter.Criteria) *Set {
	t.mu.Lock()
	defer t.mu.Unlock()
	return newSet(criteria, t.nodes)
}

func (t *Tracker) current(g *group) *Set {
	if g.set == nil {
		g.set = newSet(g.criteria, t.nodes)
		g.eligible = g.set.Eligible.Len()
		for _, member := range g.set.Eligible.members {
			member.node.hasServed = true
		}
	}
	return g.set
}

// Unwatch forgets a Service.
func (t *Tracker) Unwatch(service types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unwatch(service)
}

func (t *Tracker) unwatch(service types.NamespacedName) {
	g := t.watching[service]
	if g == nil {
		return
	}
	delete(t.watching, service)
	if g.watchers.Delete(service).Len() == 0 {
		delete(t.groups, g.criteria.Key())
	}
}

func (t *Tracker) find(name string) (int, bool) {
	return slices.BinarySearchFunc(t.nodes, name, func(n *tracked, name string) int { return strings.Compare(n.name, name) })
}

// Observe takes a Node that was added or updated.
func (t *Tracker) Observe(node *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i, known := t.find(node.Name)
	if known && t.nodes[i].object.Load().UID != node.UID {
		t.remove(i)
		known = false
	}
	if !known {
		t.nodes = slices.Insert(t.nodes, i, &tracked{name: node.Name})
	}
	n, identity := t.nodes[i], identityOf(node)
	old := n.object.Load()
	if known && identity == n.identity && sameToPredicate(old, node) {
		n.object.Store(node)
		return
	}
	t.change(n, func() {
		n.object.Store(node)
		n.identity = identity
		if known {
			t.followSpell(n, old, node)
		}
	})
}

// Forget takes a Node that was deleted.
func (t *Tracker) Forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, known := t.find(name); known {
		t.remove(i)
	}
}

func (t *Tracker) remove(i int) {
	n := t.nodes[i]
	t.nodes = slices.Delete(t.nodes, i, i+1)
	t.change(n, func() {
		n.deleted.Store(true)
		n.endGrace()
	})
}

// followSpell starts, renews or ends a node's grace. The taints trail the Ready
// condition in both directions, so each turn of the condition renews it.
func (t *Tracker) followSpell(n *tracked, old, node *v1.Node) {
	wasReady, ready := nodefilter.Ready(old), nodefilter.Ready(node)
	tainted := nodefilter.TaintedUnready(node)
	switch {
	case t.grace == 0 || ready && !tainted:
		n.endGrace()
	case n.beforeSpell != nil:
		if ready != wasReady {
			t.startGrace(n, n.beforeSpell)
		}
	case wasReady && (!ready || !nodefilter.TaintedUnready(old)):
		t.startGrace(n, old)
	}
}

func (t *Tracker) startGrace(n *tracked, before *v1.Node) {
	n.endGrace()
	var timer *time.Timer
	timer = time.AfterFunc(t.grace, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if n.graceTimer == timer {
			t.change(n, n.endGrace)
		}
	})
	n.beforeSpell, n.graceTimer = before, timer
}

// change applies an edit to n and schedules every group that it touches.
func (t *Tracker) change(n *tracked, edit func()) {
	groups := slices.Collect(maps.Values(t.groups))
	before, identity := make([]nodefilter.Reason, len(groups)), n.identity
	for i, g := range groups {
		before[i] = n.verdict(g.criteria)
	}
	edit()
	isNew := !n.hasServed
	for i, g := range groups {
		was, is := before[i], n.verdict(g.criteria)
		if was == is && identity == n.identity {
			continue
		}
		g.set = nil
		firstEligible := g.eligible == 0 && is == nodefilter.Eligible
		if was == nodefilter.Eligible {
			g.eligible--
		}
		if is == nodefilter.Eligible {
			g.eligible++
			n.hasServed = true
		}
		// While any node is eligible, nothing depends on the others.
		if g.eligible > 0 && was != nodefilter.Eligible && is != nodefilter.Eligible {
			continue
		}
		now := time.Now()
		due := g.settler.note(now, isNew && is == nodefilter.Eligible, g.eligible)
		if firstEligible {
			due = now
		}
		t.announceIn(g, due.Sub(now), firstEligible)
	}
}

func (t *Tracker) announceIn(g *group, wait time.Duration, unstoppable bool) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timer = time.AfterFunc(wait, func() {
		t.mu.Lock()
		g.settler.announced(time.Now())
		watchers, stopped := g.watchers.UnsortedList(), t.stopped
		t.mu.Unlock()
		if !stopped {
			t.notify(watchers)
		}
	})
	if unstoppable {
		g.timer = nil // so that the next change cannot put it off
	}
}
