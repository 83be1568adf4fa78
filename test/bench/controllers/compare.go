//go:build bench

package main

import (
	"context"
	"errors"
	"log"
	"math"
	"time"

	"github.com/ballast/ballast/test/bench/fakecloud"
)

// startUp is a manager's first run on Services that have no load balancers.
type startUp struct {
	CPUSeconds, MadeSeconds, PeakMiB float64
	APIWrites                        int64
}

// comparison is what is measured of each controller at the full size.
type comparison struct {
	StartCPUSeconds   []float64 // of each start; the other figures are of the last
	MadeSeconds       float64
	JoinCPUSeconds    float64
	JoinCalls         int
	PeakMiB           float64
	RestartWrites     int64
	NewServiceSeconds float64
}

// throttling is a run against a cloud with a rate limit.
type throttling struct {
	Calls, Throttled, Made int
	Seconds                float64
	Converged              bool
}

// newServiceDelay is how long after a restart the new Service is created.
const newServiceDelay = 3 * time.Second

func joiners(nodes int) int { return max(nodes/10, 1) }

// awaitServed waits until every Service has an address and every load balancer all nodes.
func (b *bench) awaitServed(ctx context.Context, m *manager) (reading, error) {
	return m.await(ctx, "every load balancer", func(now reading) bool {
		existing, addressed, _ := b.progress()
		return existing == b.size.Services && addressed == existing && now.ByBackends[b.size.Nodes] == existing
	})
}

// settle waits until the work is done and the manager is idle.
func (b *bench) settle(ctx context.Context, m *manager, phase string) (reading, error) {
	if now, err := b.awaitServed(ctx, m); err != nil {
		return now, err
	}
	now, err := m.awaitQuiet(ctx, idleShare)
	if err != nil {
		return now, err
	}
	log.Printf("  %s: idle, with %.2f s of CPU and %.0f MiB so far", phase, now.cpu, now.peakMiB)
	return now, m.saveProfiles(phase)
}

// startUp measures a start, and gives the idle manager to then, which may be nil.
func (b *bench) startUp(ctx context.Context, who controller, at size, latency time.Duration, then func(*manager) error) (startUp, error) {
	if err := b.prepare(ctx, at); err != nil {
		return startUp{}, err
	}
	log.Printf("Starting %s", who)
	m, err := b.startManager(who, fakecloud.Settings{Latency: latency})
	if err != nil {
		return startUp{}, err
	}
	defer m.kill()
	idle, err := b.settle(ctx, m, "start")
	_, _, made := b.progress()
	if err == nil && then != nil {
		err = then(m)
	}
	return startUp{idle.cpu, made.Sub(m.started).Seconds(), idle.peakMiB, idle.APIWrites}, err
}

// repeatStart returns the CPU of each start. One would mislead: the stock
// controller's depends on a race, and falls into two groups far apart.
func (b *bench) repeatStart(ctx context.Context, who controller, at size, times int) (seconds []float64, err error) {
	for range times {
		start, err := b.startUp(ctx, who, at, b.Latency, nil)
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, start.CPUSeconds)
	}
	return seconds, nil
}

func (b *bench) compare(ctx context.Context, who controller) (c comparison, err error) {
	if c.StartCPUSeconds, err = b.repeatStart(ctx, who, b.Compared, b.Starts-1); err != nil {
		return c, err
	}
	last, err := b.startUp(ctx, who, b.Compared, b.Latency, func(m *manager) error {
		before, err := m.read()
		if err != nil {
			return err
		}
		if err := b.setNodes(ctx, b.size.Nodes+joiners(b.size.Nodes)); err != nil {
			return err
		}
		after, err := b.settle(ctx, m, "join")
		c.JoinCPUSeconds, c.JoinCalls, c.PeakMiB = after.cpu-before.cpu, after.Changes-before.Changes, after.peakMiB
		return err
	})
	if err != nil {
		return c, err
	}
	c.StartCPUSeconds, c.MadeSeconds = append(c.StartCPUSeconds, last.CPUSeconds), last.MadeSeconds
	if c.RestartWrites, err = b.writesOnRestart(ctx, who); err != nil {
		return c, err
	}
	wait, err := b.waitAfterRestart(ctx, who)
	c.NewServiceSeconds = wait.Seconds()
	return c, err
}

// writesOnRestart ignores the CPU, which the stock controller burns long after its last write.
func (b *bench) writesOnRestart(ctx context.Context, who controller) (int64, error) {
	m, err := b.startManager(who, fakecloud.Settings{Latency: b.Latency})
	if err != nil {
		return 0, err
	}
	defer m.kill()
	if _, err := b.awaitServed(ctx, m); err != nil {
		return 0, err
	}
	quiet, err := m.awaitQuiet(ctx, math.Inf(1))
	return quiet.APIWrites, err
}

// waitAfterRestart has a restart of its own, since the new Service causes writes.
func (b *bench) waitAfterRestart(ctx context.Context, who controller) (time.Duration, error) {
	m, err := b.startManager(who, fakecloud.Settings{Latency: b.Latency})
	if err != nil {
		return 0, err
	}
	defer m.kill()
	if err := sleep(ctx, newServiceDelay); err != nil {
		return 0, err
	}
	b.size.Services++
	return b.createAndWait(ctx, serviceName(b.size.Services-1))
}

var errOutOfTime = errors.New("out of time")

// throttle gives what was reached if the controller does not converge in time.
func (b *bench) throttle(ctx context.Context, who controller) (throttling, error) {
	if err := b.prepare(ctx, b.Throttled); err != nil {
		return throttling{}, err
	}
	log.Printf("Starting %s on a throttling cloud", who)
	m, err := b.startManager(who, fakecloud.Settings{Latency: b.Latency, CallsPerSecond: b.CallsPerSecond})
	if err != nil {
		return throttling{}, err
	}
	defer m.kill()
	ctx, cancel := context.WithTimeoutCause(ctx, b.ThrottleLimit, errOutOfTime)
	defer cancel()
	end, err := b.awaitServed(ctx, m)
	_, made, last := b.progress()
	result := throttling{end.Changes + end.Reads, end.Throttled, made, last.Sub(m.started).Seconds(), err == nil}
	if errors.Is(err, errOutOfTime) {
		result.Seconds, err = b.ThrottleLimit.Seconds(), nil
	}
	return result, err
}
