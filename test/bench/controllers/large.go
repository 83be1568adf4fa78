//go:build bench

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/test/bench/probe"
)

const (
	heartbeatPeriod = 5 * time.Minute
	// churnWidth is how many Services are coming or going at once.
	churnWidth = 64
)

// large is what is measured of Ballast alone.
type large struct {
	Base, Start   startUp
	IdleCoreShare float64
	Heartbeats    int
	DriftChecks   int
	Churned       int
	ChurnSeconds  float64
	// Warm is after the first tenth of the churn, which fills the bounded caches.
	Before, Warm, After footprint
	WarmChurned         int
	PeakMiB             float64
}

type footprint struct {
	probe.Memory
	ResidentMiB float64
}

func (b *bench) large(ctx context.Context) (*large, error) {
	var l large
	var err error
	if l.Base, err = b.startUp(ctx, ballast, b.Base, b.LargeLatency, nil); err != nil {
		return nil, err
	}
	l.Start, err = b.startUp(ctx, ballast, b.Large, b.LargeLatency, func(m *manager) error {
		if err := b.idle(ctx, m, &l); err != nil {
			return err
		}
		return b.churn(ctx, m, &l)
	})
	return &l, err
}

// idle ends with a garbage collection, which a short window might otherwise miss.
func (b *bench) idle(ctx context.Context, m *manager, l *large) error {
	log.Printf("Idling for %s", b.IdleWindow)
	before, err := m.read()
	if err != nil {
		return err
	}
	gap := heartbeatPeriod / time.Duration(b.size.Nodes)
	for ; time.Duration(l.Heartbeats)*gap < b.IdleWindow; l.Heartbeats++ {
		due := before.at.Add(time.Duration(l.Heartbeats+1) * gap)
		if err := errors.Join(b.heartbeat(ctx, nodeName(l.Heartbeats%b.size.Nodes)), sleep(ctx, time.Until(due))); err != nil {
			return err
		}
	}
	var after reading
	if l.Before, after, err = m.footprint(); err != nil {
		return err
	}
	l.IdleCoreShare, l.DriftChecks = (after.cpu-before.cpu)/after.at.Sub(before.at).Seconds(), after.Reads-before.Reads
	return m.saveProfiles("idle")
}

func (b *bench) churn(ctx context.Context, m *manager, l *large) (err error) {
	log.Printf("Creating and deleting %d Services", b.Churn)
	started := time.Now()
	if l.WarmChurned, err = b.comeAndGo(ctx, "early-", b.Churn/10, started.Add(b.ChurnLimit/2)); err != nil {
		return err
	}
	if _, err := b.settle(ctx, m, "warm"); err != nil {
		return err
	}
	if l.Warm, _, err = m.footprint(); err != nil {
		return err
	}
	rest, err := b.comeAndGo(ctx, "late-", b.Churn-l.WarmChurned, started.Add(b.ChurnLimit))
	if err != nil {
		return err
	}
	l.Churned, l.ChurnSeconds = l.WarmChurned+rest, time.Since(started).Seconds()
	if _, err := b.settle(ctx, m, "churn"); err != nil {
		return err
	}
	after, end, err := m.footprint()
	l.After, l.PeakMiB = after, end.peakMiB
	return err
}

// comeAndGo takes Services, each with a name of its own, through their whole
// lives, and returns how many it had time for.
func (c *cluster) comeAndGo(ctx context.Context, prefix string, count int, deadline time.Time) (int, error) {
	var begun, finished atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range churnWidth {
		group.Go(func() error {
			for i := begun.Add(1); i <= int64(count) && time.Now().Before(deadline); i = begun.Add(1) {
				name := fmt.Sprint(prefix, i)
				if _, err := c.createAndWait(ctx, name); err != nil {
					return err
				}
				if err := c.services.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
					return err
				}
				if done := finished.Add(1); done%5000 == 0 {
					log.Printf("  %d of %d", done, count)
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return int(finished.Load()), err
}

func (m *manager) footprint() (footprint, reading, error) {
	memory, askErr := ask[probe.Memory](m, probe.MemoryPath)
	now, readErr := m.read()
	return footprint{memory, now.residentMiB}, now, errors.Join(askErr, readErr)
}
