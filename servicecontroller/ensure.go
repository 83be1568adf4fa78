package servicecontroller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/errclass"
	"github.com/ballast/ballast/internal/events"
	"github.com/ballast/ballast/internal/spec/ballastspec"
	"github.com/ballast/ballast/providers"
)

const (
	maxDoubtful = 8
	maxWarnings = 16
)

func (t *turn) ensure(ctx context.Context, l *ledger, v view) {
	// A call that only confirms what should already be so speaks only if the status changes.
	quiet := l.resumed || l.repair == quietRepair || l.elsewhere()
	before := l.ensure
	if !l.current() {
		before = attempt{}
		if !quiet && v.fault == nil {
			t.record(l.service, events.Ensuring(editedFields(l.applied, l.service)))
		}
	}
	l.owned, l.cleaned, l.deletion = true, false, attempt{}
	l.resumed, l.resumedWith, l.repair, l.asked = false, nil, noRepair, l.intent

	ingress, warnings, err := t.callEnsure(ctx, l.service, v)
	if ctx.Err() != nil {
		return
	}
	l.ensure = before.then(err, t.opts.maxRetryDelay)
	l.ensure.backends, l.ensure.starved = v.backends, v.starved() && v.fault == nil
	if l.ensure.starved && l.ensure.class == errclass.Permanent && t.editLostTheNodes(l) {
		l.ensure.starved = false // a refused edit must not empty a load balancer that serves
	}
	l.neverServed = v.starved() && (l.neverServed || !l.hasAddress())

	var story []events.Event
	for _, warning := range warnings {
		if !before.failed() || !slices.Contains(l.warnings, warning) {
			story = append(story, events.Advice(warning))
		}
	}
	l.warnings = warnings

	switch l.ensure.class {
	case errclass.OK:
		story = append(story, events.Ensured(ingress, l.told, v.backends, v.set))
		l.applied, l.doubtful, l.ingress = l.service, nil, ingress
		l.backends, l.told, l.update = v.backends, v.backends, attempt{}
		l.verifyAt = nextVerification(l.service.UID, t.opts.verifyPeriod, time.Now())
	case errclass.Elsewhere:
		klog.FromContext(ctx).V(2).Info("The load balancer is implemented elsewhere")
		l.ingress, l.backends, l.update = nil, nil, attempt{}
		return
	default:
		t.doubt(l, v)
		story = append(story, l.ensure.story(ctx, before, events.SyncFailed)...)
		// After a restart, only a rejection is old news.
		quiet = quiet && l.ensure.class == errclass.Permanent
	}
	if quiet {
		l.ifChanged = story
	} else {
		t.tell(l.service, story)
	}
}

// editLostTheNodes reports whether only an edit stands between a Service and its nodes.
func (t *turn) editLostTheNodes(l *ledger) bool {
	if l.applied == nil {
		return false
	}
	before, _, _ := t.criteriaFor(l.applied)
	after, _, _ := t.criteriaFor(l.service)
	return before.Key() != after.Key() && t.nodes.Peek(before).Eligible.Len() > 0
}

func (t *turn) callEnsure(ctx context.Context, service *v1.Service, v view) ([]v1.LoadBalancerIngress, []providers.Warning, error) {
	if v.fault != nil {
		return nil, nil, v.fault
	}
	ctx, heard := listenForWarnings(ctx)
	for _, hint := range ballastspec.Catalog.Read(service.Annotations).Warnings() {
		providers.Warn(ctx, providers.Warning{Message: hint})
	}
	if _, selects := service.Annotations[providers.NodeSelectorAnnotation]; selects && t.opts.nodes.SameNodes {
		providers.Warn(ctx, providers.Warning{Message: "annotation " + providers.NodeSelectorAnnotation + " has no effect: the controller runs with --lb-same-nodes"})
	}
	var status *v1.LoadBalancerStatus
	err := t.call(ctx, "ensure", func(ctx context.Context) (err error) {
		status, err = t.balancer.EnsureLoadBalancer(ctx, t.opts.clusterName, service.DeepCopy(), v.backends.Nodes())
		if err == nil && status == nil {
			return errors.New("the provider returned neither a status nor an error")
		}
		return err
	})
	if err != nil {
		return nil, heard(), err
	}
	return canonical(unmarked(status.Ingress)), heard(), nil
}

// doubt notes what a failed ensure may have left behind.
func (t *turn) doubt(l *ledger, v view) {
	if v.fault == nil && !v.backends.Same(l.backends) {
		l.backends = nil
	}
	if l.ensure.starved && !l.hasAddress() && l.ensure.class == errclass.Transient {
		// Most likely it only lacks nodes, and the first one brings a retry at once.
		l.ensure.notBefore = time.Now().Add(t.opts.maxRetryDelay)
	}
	// A rejected edit is refused before it is applied, but a rejected creation
	// may have got some way, and nothing else describes it.
	if l.ensure.class == errclass.Permanent && l.applied != nil {
		return
	}
	l.doubtful = slices.DeleteFunc(l.doubtful, func(s *v1.Service) bool { return intentOf(s) == l.intent })
	l.doubtful = append(l.doubtful[max(0, len(l.doubtful)+1-maxDoubtful):], l.service)
}

// story is what there is to say of a failed attempt.
func (a attempt) story(ctx context.Context, before attempt, failure func(errclass.Class, string) events.Event) []events.Event {
	switch {
	case a.class == errclass.InProgress && a.repeats(before):
		return nil
	case a.class == errclass.InProgress:
		return []events.Event{events.InProgress(a.cause)}
	case a.starved:
		// The condition and its Warning carry this cause.
		klog.FromContext(ctx).V(2).Info("The provider failed with no eligible nodes", "cause", a.cause)
		return nil
	default:
		return []events.Event{failure(a.class, a.cause)}
	}
}

func (c *controller) tell(service *v1.Service, story []events.Event) {
	for _, event := range story {
		c.record(service, event)
	}
}

func listenForWarnings(ctx context.Context) (_ context.Context, heard func() []providers.Warning) {
	var mu sync.Mutex
	var warnings []providers.Warning
	ctx = providers.WithWarnings(ctx, func(warning providers.Warning) {
		mu.Lock()
		defer mu.Unlock()
		if len(warnings) < maxWarnings && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	})
	return ctx, func() []providers.Warning {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(warnings)
	}
}
