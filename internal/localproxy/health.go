package localproxy

import (
	"context"
	"errors"
	"log"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// health is ordered: traffic goes to the backends that have the best.
type health int32

const (
	failing health = iota
	unprobed
	healthy
)

const (
	probeTimeout = 2 * time.Second
	// A new node's health port often opens a moment after it becomes a backend.
	firstProbeDelay = 50 * time.Millisecond
	missesToFail    = 2
)

var errUnhealthy = errors.New("it says that it is unhealthy")

// probeClient makes a new connection each time, as a new client would.
var probeClient = directClient(&http.Transport{DisableKeepAlives: true})

type backend struct {
	address netip.Addr
	probe   *probe
}

// probe checks one port of one node for every load balancer that relies on it.
type probe struct {
	target  netip.AddrPort
	verdict atomic.Int32
	users   int
	stop    context.CancelFunc
}

func (p *probe) health() health { return health(p.verdict.Load()) }

// probes keeps a probe running while a load balancer or a UDP session uses it.
type probes struct {
	interval time.Duration

	mu      sync.Mutex
	running map[netip.AddrPort]*probe
}

func newProbes(interval time.Duration) *probes {
	return &probes{interval: interval, running: map[netip.AddrPort]*probe{}}
}

// acquire shares the target's probe, or starts one with the given verdict.
func (ps *probes) acquire(target netip.AddrPort, verdict health) *probe {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.running[target]
	if p == nil {
		ctx, stop := context.WithCancel(context.Background())
		p = &probe{target: target, stop: stop}
		p.verdict.Store(int32(verdict))
		ps.running[target] = p
		go p.run(ctx, ps.interval)
	}
	p.users++
	return p
}

func (ps *probes) release(p *probe) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.users--; p.users == 0 {
		p.stop()
		delete(ps.running, p.target)
	}
}

func (ps *probes) verdicts() map[netip.AddrPort]health {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	verdicts := make(map[netip.AddrPort]health, len(ps.running))
	for target, p := range ps.running {
		verdicts[target] = p.health()
	}
	return verdicts
}

func (p *probe) run(ctx context.Context, interval time.Duration) {
	misses := 0
	for delay := firstProbeDelay; ; delay = min(2*delay, interval) {
		err := p.check(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			misses, delay = 0, interval
			p.record(healthy, nil)
		} else if misses++; misses >= missesToFail || errors.Is(err, errUnhealthy) {
			p.record(failing, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(delay, interval)):
		}
	}
}

func (p *probe) record(now health, cause error) {
	switch was := health(p.verdict.Swap(int32(now))); {
	case now == failing && was != failing:
		log.Printf("health check %s fails: %v", p.target, cause)
	case now == healthy && was == failing:
		log.Printf("health check %s passes", p.target)
	}
}

func (p *probe) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.target.String()+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return err
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errUnhealthy
	}
	return nil
}
