package servicecontroller

import (
	"cmp"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/internal/metrics"
	"github.com/ballast/ballast/nodefilter"
)

// summary is what other goroutines may know of an entry's ledgers.
type summary struct {
	state                       string
	pendingSince, deletingSince time.Time
	// owned are the UIDs whose load balancers the ledgers answer for.
	owned []types.UID
}

func (e *entry) summarize(scope scope) {
	l, next := e.live, summary{}
	switch {
	case l == nil || !scope.wants(l.service):
	case l.elsewhere():
		next.state = metrics.Elsewhere
	default:
		next.state = cmp.Or(condition.ReasonOf(l.service), condition.Provisioning)
	}
	if next.state == condition.Provisioning || next.state == condition.ProviderError {
		next.pendingSince = earliest(e.summary.pendingSince, time.Now())
	}
	if len(e.departed) > 0 || next.state == "" && l != nil && (l.owned || scope.holds(l.service)) {
		next.state = cmp.Or(next.state, metrics.Deleting)
		next.deletingSince = earliest(e.summary.deletingSince, time.Now())
	}
	for _, departed := range e.departed {
		next.owned = append(next.owned, departed.service.UID)
	}
	if l != nil && l.owned {
		next.owned = append(next.owned, l.service.UID)
	}
	e.summary = next
}

func (c *controller) census() metrics.Census {
	now := time.Now()
	census := metrics.Census{Services: map[string]int{}, CallsOverdue: int(c.overdue.Load()), Orphans: c.entries.countOrphans() + c.sweeper.countOfOtherClusters()}
	pending, deleting := now, now
	c.entries.each(func(e *entry) {
		census.Services[e.summary.state]++
		pending, deleting = earliest(pending, e.summary.pendingSince), earliest(deleting, e.summary.deletingSince)
	})
	census.OldestPending, census.OldestDeleting = now.Sub(pending), now.Sub(deleting)
	census.CallLimit, census.CallsWaiting = c.gate.Load()

	plain, _ := c.opts.nodes.For(&v1.Service{}, nil)
	set := c.nodes.Peek(plain)
	census.Nodes = maps.Clone(set.Excluded)
	census.Nodes[nodefilter.Eligible] = set.Eligible.Len()
	return census
}
