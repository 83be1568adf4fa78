package extension

import (
	"context"
	"slices"
	"sync"

	"github.com/ballast/ballast/providers"
)

// maxWarnings bounds what one call can make the controller keep.
const maxWarnings = 16

// Report is what a provider said during one call, besides its result.
type Report struct {
	// Warnings came through providers.Warn. They hold until the next ensure.
	Warnings []providers.Warning
	// BackendWarnings hold until the next ensure or update.
	BackendWarnings []providers.Warning
	// RefusedNodes were asked for and are not backends.
	RefusedNodes []string
	// SourceRangesInForce says that no client outside the Service's ranges is admitted.
	SourceRangesInForce bool
}

type listener struct {
	mu     sync.Mutex
	report Report
}

type listenerKey struct{}

// Listen returns a context for one call, and a function that gives its Report so far.
func Listen(ctx context.Context) (_ context.Context, heard func() Report) {
	l := &listener{}
	ctx = providers.WithWarnings(context.WithValue(ctx, listenerKey{}, l), func(warning providers.Warning) {
		l.edit(func(r *Report) { r.Warnings = withWarning(r.Warnings, warning) })
	})
	return ctx, func() (report Report) {
		l.edit(func(r *Report) {
			report = *r
			report.RefusedNodes = slices.Compact(slices.Sorted(slices.Values(r.RefusedNodes)))
		})
		return report
	}
}

func (l *listener) edit(change func(*Report)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.report)
}

func withWarning(warnings []providers.Warning, warning providers.Warning) []providers.Warning {
	if len(warnings) >= maxWarnings || slices.Contains(warnings, warning) {
		return warnings
	}
	return append(slices.Clip(warnings), warning)
}

// WarnAboutBackends is providers.Warn for what depends on the nodes. Repeat it
// on every ensure and every update for as long as it holds. RefusedNodes names
// any nodes of the call that are not backends for that reason.
func WarnAboutBackends(ctx context.Context, warning providers.Warning, refusedNodes ...string) {
	l, ok := ctx.Value(listenerKey{}).(*listener)
	if !ok {
		providers.Warn(ctx, warning)
		return
	}
	l.edit(func(r *Report) {
		r.BackendWarnings = withWarning(r.BackendWarnings, warning)
		r.RefusedNodes = append(r.RefusedNodes, refusedNodes...)
	})
}

// SourceRangesInForce says that the load balancer admits no client outside the
// Service's ranges. Without it, a failed edit of the ranges is reported as not in force.
func SourceRangesInForce(ctx context.Context) {
	if l, ok := ctx.Value(listenerKey{}).(*listener); ok {
		l.edit(func(r *Report) { r.SourceRangesInForce = true })
	}
}
