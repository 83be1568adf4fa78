package servicecontroller

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/internal/nodesets"
	"github.com/ballast/ballast/nodefilter"
	"github.com/ballast/ballast/providers"
)

// view is what a Service should have at this moment.
type view struct {
	wanted bool
	// held: our finalizer is on it.
	held     bool
	set      *nodesets.Set
	backends *nodesets.Backends
	// settling: the nodes are still changing, and the Service has not been told to follow.
	settling bool
	rules    condition.Rules
	// fault is why the Service's node selector is refused.
	fault error
}

func (v view) starved() bool { return v.set.Eligible.Len() == 0 }

// look also subscribes the Service to changes of its nodes. With no ledger, nothing is wanted.
func (c *controller) look(l *ledger) view {
	if l == nil {
		return view{}
	}
	v := view{wanted: !l.gone && c.scope.wants(l.service), held: c.scope.holds(l.service)}
	if !v.wanted {
		return v
	}
	var criteria nodefilter.Criteria
	criteria, v.rules, v.fault = c.criteriaFor(l.basis())
	v.set = c.nodes.Watch(keyOf(l.service), criteria)
	v.backends = c.backendsFrom(v.set, l.hasAddress() && !l.neverServed)
	v.settling = l.nodesChanged.IsZero() && c.nodes.Settling(keyOf(l.service))
	if l.resumed && l.resumedWith == nil {
		l.resumedWith = v.backends
	}
	return v
}

// criteriaFor leaves out a selector that is refused, so that a load balancer
// with nothing better to go by still follows the nodes.
func (c *controller) criteriaFor(service *v1.Service) (nodefilter.Criteria, condition.Rules, error) {
	rules := condition.Rules{Settings: c.opts.nodes}
	var extra labels.Selector
	var refusal error
	if selector, ok := c.balancer.(providers.NodeSelector); ok && !c.opts.nodes.SameNodes {
		refusal = guarded(context.Background(), func(context.Context) (err error) {
			extra, err = selector.NodeSelector(service)
			return err
		})
	}
	if refusal != nil {
		service, extra = &v1.Service{Spec: service.Spec}, nil
	}
	if extra != nil {
		rules.ProviderSelector = extra.String()
	}
	criteria, err := c.opts.nodes.For(service, extra)
	return criteria, rules, providers.DoNotRetry(errors.Join(refusal, err))
}

func (c *controller) backendsFrom(set *nodesets.Set, carriesTraffic bool) *nodesets.Backends {
	switch {
	case set.Eligible.Len() > 0:
		return set.Eligible
	case c.opts.onNoNodes == holdAddress && (carriesTraffic || c.opts.nodes.SameNodes):
		// In a shared pool, one Service's empty list would evict the others' last resort.
		return set.LastResort
	default:
		return set.None
	}
}
