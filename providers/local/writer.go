package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/providers"
)

// directoryTimeout bounds the wait for the lock and the proxy.
const directoryTimeout = 30 * time.Second

// decision maps a Service's current entry to the one it should have; nil is none.
type decision func(current *entry, held holders) (*entry, error)

// writer applies the edits that arrive together with one write and one reload.
type writer struct {
	dir  directory
	turn sync.Mutex // held while a batch is applied

	mu      sync.Mutex
	waiting []*edit
}

type edit struct {
	ctx     context.Context
	service *v1.Service
	decide  decision

	// Guarded by the writer's turn.
	before, after *entry
	err           error
	done          bool
}

// submit returns the entry once the proxy serves it. It never returns while its
// edit may still be applied, which could undo a later call for the Service.
func (w *writer) submit(ctx context.Context, service *v1.Service, decide decision) (*entry, error) {
	own := &edit{ctx: ctx, service: service, decide: decide}
	w.mu.Lock()
	w.waiting = append(w.waiting, own)
	w.mu.Unlock()

	w.turn.Lock()
	defer w.turn.Unlock()
	if !own.done {
		w.mu.Lock()
		batch := w.waiting
		w.waiting = nil
		w.mu.Unlock()
		w.finish(batch)
	}
	return own.after, own.err
}

func (w *writer) finish(batch []*edit) {
	// The controller survives a panic, and the other edits must not pass for applied.
	err := errors.New("the write was interrupted")
	defer func() {
		for _, e := range batch {
			e.err, e.done = cmp.Or(e.err, err), true
		}
	}()
	err = w.apply(batch)
}

func (w *writer) apply(batch []*edit) error {
	// No caller's context: one that gives up must not fail the others.
	ctx, cancel := context.WithTimeout(context.Background(), directoryTimeout)
	defer cancel()
	unlock, err := w.dir.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	state, err := w.dir.Load()
	if err != nil {
		return err
	}
	state, changed := decideAll(state, batch)
	if changed {
		if err := w.dir.Save(state); err != nil {
			return err
		}
	}
	report, err := w.tellProxy(ctx, batch)
	if err != nil {
		return err
	}
	if state, changed = undoRefused(state, batch, report); changed {
		if err := w.dir.Save(state); err != nil {
			return err
		}
		_, err = w.dir.Reload(ctx)
	}
	return err
}

func decideAll(state localproxy.State, batch []*edit) (_ localproxy.State, changed bool) {
	// An address given up stays held until the batch ends, since its edit may be undone.
	held := holdersIn(state)
	for _, e := range batch {
		if e.err = e.ctx.Err(); e.err != nil {
			continue
		}
		e.before = find(state, e.service)
		if e.after, e.err = e.decide(e.before, held); e.err != nil || len(diff(e.before, e.after)) == 0 {
			continue
		}
		changed = true
		if e.after == nil {
			state = state.Without(e.before.UID)
			continue
		}
		state = state.With(*e.after)
		held.add(*e.after)
	}
	return state, changed
}

// tellProxy starts a proxy only for an edit that needs one: deletions do not.
func (w *writer) tellProxy(ctx context.Context, batch []*edit) (report localproxy.Report, err error) {
	if slices.ContainsFunc(batch, func(e *edit) bool { return e.err == nil && e.after != nil }) {
		report, err = w.dir.Start(ctx)
	} else if report, err = w.dir.Reload(ctx); errors.Is(err, localproxy.ErrNotRunning) {
		return report, nil
	}
	if report.StateError != "" {
		return report, fmt.Errorf("the proxy refuses the state: %s", report.StateError)
	}
	return report, err
}

// undoRefused takes back the edits whose ports could not be bound, so that the
// file goes on describing what is served. Their backends still follow the nodes.
func undoRefused(state localproxy.State, batch []*edit, report localproxy.Report) (_ localproxy.State, changed bool) {
	for _, e := range batch {
		failure, failed := report.Failures[string(e.service.UID)]
		if e.err != nil || e.after == nil || !failed {
			continue
		}
		if e.err = errors.New(failure.Message); failure.NeedsAdmin {
			e.err = providers.NeedsAdmin(e.err)
		}
		if e.before == nil {
			state, changed = state.Without(e.after.UID), true
		} else if e.after.NeedsSocketsBeyond(*e.before) {
			kept := *e.before
			kept.Backends = e.after.Backends
			state, changed = state.With(kept), true
		}
	}
	return state, changed
}
