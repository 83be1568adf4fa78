package daemon

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
)

const (
	// drainTimeout fits inside a Pod's default grace period of 30 seconds.
	drainTimeout = 25 * time.Second
	// eventFlush lets the last events out: the recorder cannot be waited for.
	eventFlush = 200 * time.Millisecond
)

type drainer interface{ Drain(context.Context) }

// drainOnSignal returns a channel that closes after SIGTERM or SIGINT, once the
// running provider calls have finished. A second signal ends the process at once.
func drainOnSignal(inits map[string]app.ControllerInitFuncConstructor) <-chan struct{} {
	var running atomic.Pointer[drainer]
	entry := inits[names.ServiceLBController]
	construct := entry.Constructor
	entry.Constructor = func(initContext app.ControllerInitContext, manager *config.CompletedConfig, cloud cloudprovider.Interface) app.InitFunc {
		start := construct(initContext, manager, cloud)
		return func(ctx context.Context, managerContext managerapp.ControllerContext) (controller.Interface, bool, error) {
			started, enabled, err := start(ctx, managerContext)
			if d, ok := started.(drainer); ok {
				running.Store(&d)
			}
			return started, enabled, err
		}
	}
	inits[names.ServiceLBController] = entry

	signalled, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	stop := make(chan struct{})
	go func() {
		defer close(stop)
		<-signalled.Done()
		restoreSignals()
		if d := running.Load(); d != nil {
			klog.InfoS("Finishing the running provider calls before exit")
			ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
			defer cancel()
			(*d).Drain(ctx)
			time.Sleep(eventFlush)
		}
	}()
	return stop
}
