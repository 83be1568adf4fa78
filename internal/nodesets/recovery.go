package nodesets

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// recoveryQuiet is how long held nodes stay after the last of them has returned.
const recoveryQuiet = 30 * time.Second

// recovery keeps the nodes of a hold that has ended, so that the first node
// back does not get all the traffic.
type recovery struct {
	nodes sets.Set[*tracked]
	// services held those nodes. Sets share it, so it is replaced and never edited.
	services sets.Set[types.NamespacedName]
	timer    *time.Timer
}

func (r *recovery) running() bool { return r.timer != nil }

func (r *recovery) keeps(n *tracked) bool { return r.nodes.Has(n) }

func (r *recovery) end() {
	if r.running() {
		r.timer.Stop()
	}
	*r = recovery{}
}

// followRecovery starts or prolongs the group's recovery after a change of n.
func (t *Tracker) followRecovery(g *group, n *tracked, was, is standing, firstEligible, hadMassUnready bool) {
	if !t.opts.Hold {
		return
	}
	returned := g.recovery.keeps(n) && is.sound()
	// A node that is cordoned, tainted or deselected on purpose is not waited for.
	if returned || !is.reason.LastResort() && !is.eligible() || was.unready && !is.unready && !is.eligible() {
		g.recovery.nodes.Delete(n)
	}
	switch {
	case firstEligible:
		t.startRecovery(g, false, func(s standing) bool { return s.reason.LastResort() })
	case hadMassUnready && !g.massUnready():
		t.startRecovery(g, true, func(s standing) bool { return s.unready })
	case returned:
		t.prolongRecovery(g)
	}
}

// startRecovery adds the nodes that were held, for every watcher or only for those that carry traffic.
func (t *Tracker) startRecovery(g *group, everyWatcher bool, wasHeld func(standing) bool) {
	services := g.recovery.services.Clone()
	for service, carriesTraffic := range g.watchers {
		if everyWatcher || carriesTraffic {
			services.Insert(service)
		}
	}
	if len(services) == 0 {
		return
	}
	g.recovery.services, g.recovery.nodes = services, g.recovery.nodes.Clone()
	for _, n := range t.nodes {
		if wasHeld(n.standing(g.criteria)) {
			g.recovery.nodes.Insert(n)
		}
	}
	t.prolongRecovery(g)
}

func (t *Tracker) prolongRecovery(g *group) {
	if len(g.recovery.nodes) == 0 {
		g.recovery.end()
		return
	}
	if g.recovery.running() {
		g.recovery.timer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(recoveryQuiet, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if g.recovery.timer == timer {
			g.recovery.end()
			g.set = nil
			t.announceIn(g, 0, true)
		}
	})
	g.recovery.timer = timer
}
