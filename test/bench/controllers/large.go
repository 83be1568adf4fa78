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
	Before, After footprint
	PeakMiB       float64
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

// churn takes Services, each with a name of its own, through their whole lives.
func (b *bench) churn(ctx context.Context, m *manager, l *large) error {
	log.Printf("Creating and deleting %d Services", b.Churn)
	var begun, finished atomic.Int64
	started := time.Now()
	group, groupCtx := errgroup.WithContext(ctx)
	for range churnWidth {
		group.Go(func() error {
			for i := begun.Add(1); i <= int64(b.Churn) && time.Since(started) < b.ChurnLimit; i = begun.Add(1) {
				name := fmt.Sprint("passing-", i)
				if _, err := b.createAndWait(groupCtx, name); err != nil {
					return err
				}
				if err := b.services.Delete(groupCtx, name, metav1.DeleteOptions{}); err != nil {
					return err
				}
				if done := finished.Add(1); done%5000 == 0 {
					log.Printf("  %d so far", done)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	l.Churned, l.ChurnSeconds = int(finished.Load()), time.Since(started).Seconds()
	if _, err := b.settle(ctx, m, "churn"); err != nil {
		return err
	}
	after, end, err := m.footprint()
	l.After, l.PeakMiB = after, end.peakMiB
	return err
}

func (m *manager) footprint() (footprint, reading, error) {
	memory, askErr := ask[probe.Memory](m, probe.MemoryPath)
	now, readErr := m.read()
	return footprint{memory, now.residentMiB}, now, errors.Join(askErr, readErr)
}
