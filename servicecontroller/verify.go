package servicecontroller

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/errclass"
	"github.com/ballast/ballast/internal/events"
	"github.com/ballast/ballast/internal/metrics"
	"github.com/ballast/ballast/providers"
)

// nextVerification gives each Service its own moment in the period, so checks
// are spread evenly however the Services were created.
func nextVerification(uid types.UID, period time.Duration, now time.Time) time.Time {
	if period == 0 {
		return time.Time{}
	}
	hash := fnv.New64a()
	hash.Write([]byte(uid))
	// The checks of one second share a wake-up, which costs an idle process more than a check does.
	moment := time.Duration(hash.Sum64() % uint64(period)).Truncate(min(time.Second, period/100))
	sinceMoment := (uint64(now.UnixNano()) + uint64(moment)) % uint64(period)
	return now.Add(period - time.Duration(sinceMoment))
}

// verify only reads. What it finds is repaired by an ensure.
func (t *turn) verify(ctx context.Context, l *ledger, v view) {
	finding, err := t.findDrift(ctx, l, v)
	l.verifyAt = nextVerification(l.service.UID, t.opts.verifyPeriod, time.Now())
	if err != nil {
		if ctx.Err() == nil && errclass.Of(err) != errclass.Elsewhere {
			klog.FromContext(ctx).Info("Could not check the load balancer for drift", "cause", events.Cause(err))
		}
		return
	}
	switch finding {
	case "":
	case l.drift:
		// The last repair did not cure it, so it may be a habit of the provider's.
		l.repair = quietRepair
	default:
		t.record(l.service, events.Drifted(finding))
		metrics.DriftRepairs.WithLabelValues().Inc()
		l.repair = announcedRepair
	}
	l.drift = finding
}

func (t *turn) findDrift(ctx context.Context, l *ledger, v view) (string, error) {
	// A plan would take nodes that are yet to be sent for drift.
	if v.backends.Same(l.backends) {
		plan, err := t.plan(ctx, l.service, v.backends.Nodes)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return "", err
		}
		if len(plan) > 0 {
			return strings.ReplaceAll(plan.String(), "\n", "; "), nil
		}
	}
	status, exists, err := t.get(ctx, l.service)
	if err != nil {
		return "", err
	}
	if !exists {
		return "the load balancer is missing", nil
	}
	if status == nil || len(status.Ingress) == 0 || len(l.ingress) == 0 && hasAddress(l.service) {
		return "", nil // the provider does not keep the address
	}
	// Many providers give ports and ipMode only from an ensure.
	if found, known := events.Addresses(canonical(status.Ingress)), events.Addresses(l.ingress); found != known {
		return fmt.Sprintf("the address is %q, not %q", found, known), nil
	}
	return "", nil
}

// plan returns errors.ErrUnsupported if the provider cannot, or may not, plan.
func (t *turn) plan(ctx context.Context, service *v1.Service, nodes func() []*v1.Node) (providers.Plan, error) {
	planner, ok := t.balancer.(providers.Planner)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	var plan providers.Plan
	err := t.call(ctx, "plan", func(ctx context.Context) (err error) {
		plan, err = planner.PlanLoadBalancer(ctx, t.opts.clusterName, service.DeepCopy(), nodes())
		return err
	})
	if err != nil {
		if errors.Is(err, errors.ErrUnsupported) && !t.saidCannotPlan.Swap(true) {
			klog.FromContext(ctx).Info("The provider cannot plan, so checks look only at the address", "cause", events.Cause(err))
		}
		return nil, err
	}
	return plan, nil
}

func (t *turn) get(ctx context.Context, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	var status *v1.LoadBalancerStatus
	var exists bool
	err := t.call(ctx, "get", func(ctx context.Context) (err error) {
		status, exists, err = t.balancer.GetLoadBalancer(ctx, t.opts.clusterName, service.DeepCopy())
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return status, exists, nil
}
