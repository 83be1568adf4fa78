package servicecontroller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/events"
	"github.com/ballast/ballast/internal/schedule"
	"github.com/ballast/ballast/providers"
)

// sweepKey is no Service's name. It takes the sweep through the same queue and
// gate as all other work.
var sweepKey = types.NamespacedName{}

const (
	defaultSweepPeriod = 10 * time.Minute
	// firstSweepWait bounds how long a slow listing holds up creations.
	firstSweepWait = 30 * time.Second
)

// sweeper finds load balancers that leaked while no controller ran.
type sweeper struct {
	lister  providers.Lister
	last    attempt
	found   map[types.UID]time.Time // when each orphan was first seen
	alarm   alarm
	overdue atomic.Bool

	mu sync.Mutex
	// awaiting are the Services found at start-up that may have replaced one
	// whose load balancer remains, and must be made after it is deleted.
	awaiting   sets.Set[types.NamespacedName]
	awaitUntil time.Time
	// A listing may still show what was deleted during it, or just before.
	deleted, deletedBefore sets.Set[types.UID]
}

func (c *controller) startSweeper(owner string) {
	lister, ok := c.balancer.(providers.Lister)
	if _, knowsOwner := c.balancer.(providers.Attacher); !ok || knowsOwner && owner == "" {
		return
	}
	s := &sweeper{lister: lister, awaiting: sets.New[types.NamespacedName](), awaitUntil: time.Now().Add(firstSweepWait), deleted: sets.New[types.UID]()}
	c.entries.each(func(e *entry) {
		if e.newest != nil && !hasAddress(e.newest) {
			s.awaiting.Insert(keyOf(e.newest))
		}
	})
	c.sweeper = s
	c.queue.Add(sweepKey, schedule.Admitted)
}

// awaitFirst returns until when key should wait for the first sweep.
func (s *sweeper) awaitFirst(key types.NamespacedName) time.Time {
	if s == nil {
		return time.Time{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.awaiting.Has(key) {
		return time.Time{}
	}
	return s.awaitUntil
}

func (s *sweeper) noteDeleted(uid types.UID) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted != nil {
		s.deleted.Insert(uid)
	}
}

func (s *sweeper) justDeleted(uid types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deleted.Has(uid) || s.deletedBefore.Has(uid)
}

// finishRound returns the Services that waited for it.
func (s *sweeper) finishRound(last bool) sets.Set[types.NamespacedName] {
	s.mu.Lock()
	defer s.mu.Unlock()
	awaiting := s.awaiting
	s.awaiting, s.deletedBefore, s.deleted = nil, s.deleted, sets.New[types.UID]()
	if last {
		s.deletedBefore, s.deleted = nil, nil
	}
	return awaiting
}

func (c *controller) sweep(ctx context.Context) {
	s, priority := c.sweeper, schedule.Background
	if !s.last.made() {
		priority = schedule.Admitted
	}
	if s.overdue.Load() {
		return
	}
	slot, admitted := c.gate.Enter(sweepKey, priority)
	if !admitted {
		return
	}
	t := &turn{controller: c, key: sweepKey, overdue: &s.overdue, slot: slot}
	var owned []providers.Owned
	err := t.call(ctx, "list", func(ctx context.Context) (err error) {
		owned, err = s.lister.ListLoadBalancers(ctx, c.opts.clusterName)
		return err
	})
	t.end()

	next := time.Now().Add(cmp.Or(c.opts.verifyPeriod, defaultSweepPeriod))
	if err == nil {
		var graceEnds time.Time
		graceEnds, err = c.judgeOwned(ctx, owned)
		next = earliest(next, graceEnds)
	}
	s.last = s.last.then(err, c.opts.maxRetryDelay)
	unsupported := errors.Is(err, errors.ErrUnsupported)
	for key := range s.finishRound(unsupported) {
		c.queue.Add(key, schedule.NewWork)
	}
	switch {
	case unsupported:
		klog.FromContext(ctx).Info("The orphan sweep is off", "cause", events.Cause(err))
		next = time.Time{}
	case s.last.failed() && ctx.Err() == nil:
		klog.FromContext(ctx).Info("The orphan sweep failed and will be tried again", "cause", s.last.cause)
		next = s.last.notBefore
	}
	c.wakeAt(&s.alarm, sweepKey, next)
}

// judgeOwned returns when the next orphan's grace ends.
func (c *controller) judgeOwned(ctx context.Context, listed []providers.Owned) (graceEnds time.Time, failure error) {
	s, found, kept := c.sweeper, map[types.UID]time.Time{}, map[types.NamespacedName][]*v1.Service{}
	for _, owned := range listed {
		stub := stubOf(owned)
		key := keyOf(stub)
		if owned.UID == "" || owned.Name == "" || owned.Namespace == "" || c.accountedFor(key, owned.UID) || s.justDeleted(owned.UID) {
			continue
		}
		firstSeen, known := s.found[owned.UID]
		// A cache can lag, and a deletion cannot be undone.
		live, err := c.cluster.liveService(ctx, key)
		switch {
		case err != nil:
			failure = err
			if known {
				found[owned.UID], kept[key] = firstSeen, append(kept[key], stub)
			}
		case live != nil && live.UID != owned.UID:
			c.deliver(sighting{service: stub, swept: true, gone: true})
		case live != nil:
			if !c.scope.wants(live) {
				c.deliver(sighting{service: live, swept: true})
			}
		default:
			if !known {
				firstSeen = time.Now()
				c.reportOrphan(stub)
			}
			found[owned.UID] = firstSeen
			if c.opts.orphans == deleteOrphans {
				due := firstSeen.Add(c.opts.orphanGrace)
				if !due.After(time.Now()) {
					c.deliver(sighting{service: stub, swept: true, gone: true})
					continue
				}
				graceEnds = earliest(graceEnds, due)
			}
			kept[key] = append(kept[key], stub)
		}
	}
	s.found = found
	c.entries.setOrphans(kept)
	return graceEnds, failure
}

// stubOf is all that is known of the Service that a load balancer was made for.
func stubOf(owned providers.Owned) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: owned.Namespace, Name: owned.Name, UID: owned.UID},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
}

func (c *controller) reportOrphan(stub *v1.Service) {
	var grace *time.Duration
	if c.opts.orphans == deleteOrphans {
		grace = &c.opts.orphanGrace
	}
	c.record(stub, events.Orphaned(stub.UID, grace))
}

// accountedFor reports whether a sync already serves or deletes that load balancer.
func (c *controller) accountedFor(key types.NamespacedName, uid types.UID) (accounted bool) {
	c.entries.with(key, false, func(e *entry) {
		newest := e.newest
		accounted = newest != nil && newest.UID == uid && (c.scope.wants(newest) || c.scope.marked(newest)) ||
			slices.Contains(e.summary.owned, uid) ||
			slices.ContainsFunc(e.inbox, func(s sighting) bool { return s.service.UID == uid })
	})
	return accounted
}
