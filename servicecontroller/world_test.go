package servicecontroller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/internal/events"
)

// world is a cluster, a cloud and at most one controller, on simulated time.
type world struct {
	opts  *options
	able  bool
	api   *fakeAPI
	cloud *fakeCloud

	controller *controller
	cancel     context.CancelFunc

	mu     sync.Mutex
	events []events.Event
}

func newWorld() *world {
	opts := defaultOptions()
	opts.workers, opts.callTimeout = 4, time.Minute
	return &world{opts: opts, api: newFakeAPI(), cloud: &fakeCloud{balancers: map[types.UID]balancer{}, busy: map[string]bool{}}}
}

func (w *world) start() {
	if w.controller != nil {
		return
	}
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	plain := plainProvider{w.cloud, ctx.Done()}
	var provider cloudprovider.LoadBalancer = plain
	if w.able {
		provider = ableProvider{plain}
	}
	w.controller = newController(w.opts, provider, w.api, func(_ *v1.Service, event events.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, event)
	}, "")
	w.api.watch(w.controller)
	go w.controller.run(ctx, func() bool { return true })
}

func (w *world) kill() {
	if w.controller == nil {
		return
	}
	w.api.watch(nil)
	w.cancel()
	<-w.controller.stopped
	w.controller = nil
	synctest.Wait()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// messages returns those of the events with one of the reasons, or of all.
func (w *world) messages(reasons ...string) (messages []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.events {
		if len(reasons) == 0 || slices.Contains(reasons, event.Reason.Name) {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

func (w *world) writes() int {
	return w.api.patchCount() + len(w.messages()) + len(w.cloud.callsOf("ensure", "update", "delete"))
}

func (w *world) reason(name string) string { return condition.ReasonOf(w.api.get(name)) }

// story runs a test in a world with the nodes a and b, and no controller yet.
// Stories are about time and order, which a real API server cannot pin down.
func story(t *testing.T, tell func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.api.editNode("a")
		w.api.editNode("b")
		defer w.kill()
		tell(t, w)
		if len(w.cloud.violations) > 0 {
			t.Error(w.cloud.violations)
		}
	})
}

// serving starts the controller and lets it settle with the named Services.
func (w *world) serving(names ...string) {
	for _, name := range names {
		w.api.create(name)
	}
	w.start()
	w.pass(time.Minute)
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s%03d", prefix, i))
	}
	return names
}
