package local

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

const superviseInterval = time.Second

func (b *balancers) startSupervising() { b.supervised.Do(func() { go b.supervise() }) }

// supervise restarts a dead proxy until the cloud is stopped.
func (b *balancers) supervise() {
	var lastFault string
	for {
		select {
		case <-b.stop:
			return
		case <-time.After(superviseInterval):
		}
		if err := b.revive(); err == nil {
			lastFault = ""
		} else if err.Error() != lastFault {
			lastFault = err.Error()
			klog.ErrorS(err, "Cannot restart the local proxy")
		}
	}
}

func (b *balancers) revive() error {
	if running, err := b.dir.Running(); running || err != nil {
		return err
	}
	if state, err := b.dir.Load(); len(state.LoadBalancers) == 0 || err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), directoryTimeout)
	defer cancel()
	if _, err := b.dir.Start(ctx); err != nil {
		return err
	}
	klog.InfoS("Restarted the local proxy, which was not running")
	return nil
}
