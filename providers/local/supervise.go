package local

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/localproxy"
)

const (
	superviseInterval = time.Second
	upgradeRetryDelay = time.Minute
)

func (b *balancers) startSupervising() {
	b.supervised.Do(func() {
		go b.supervise()
		go b.upgradeProxy()
	})
}

// pause returns false if the cloud is stopped first.
func (b *balancers) pause(duration time.Duration) bool {
	select {
	case <-b.stop:
		return false
	case <-time.After(duration):
		return true
	}
}

// supervise restarts a dead proxy, and notices freed addresses, until the cloud is stopped.
func (b *balancers) supervise() {
	var lastFault string
	for b.pause(superviseInterval) {
		if err := b.dir.Refresh(); err != nil {
			continue // every call reports it
		}
		b.retryWaiting()
		if err := b.revive(); err == nil {
			lastFault = ""
		} else if err.Error() != lastFault {
			lastFault = err.Error()
			klog.ErrorS(err, "Cannot restart the local proxy")
		}
	}
}

func (b *balancers) revive() error {
	if running, err := b.dir.Running(); running || err != nil || b.dir.Len() == 0 {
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

// upgradeProxy succeeds only once, so that controllers of two builds that share
// a directory do not pass the sockets back and forth.
func (b *balancers) upgradeProxy() {
	for delay := superviseInterval; b.pause(delay); delay = min(4*delay, upgradeRetryDelay) {
		switch err := b.dir.Upgrade(context.Background()); {
		case err == nil || errors.Is(err, localproxy.ErrNotRunning):
			return
		case errors.Is(err, localproxy.ErrFirstRelease):
			klog.InfoS("The local proxy is from Ballast's first release and goes on serving. Restarting it ends its open connections, and later upgrades will not",
				"command", b.dir.RestartCommand())
			return
		default:
			klog.ErrorS(err, "Cannot upgrade the local proxy, so the old one goes on serving")
		}
	}
}
