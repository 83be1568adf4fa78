package localproxy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"sync/atomic"
	"syscall"
	"time"
)

// limits are fixed in the product; tests shrink them.
type limits struct {
	probeInterval time.Duration
	udpIdle       time.Duration
	udpDrain      time.Duration
	udpPerPort    int
	udpInAll      int64
}

func defaultLimits() limits {
	l := limits{probeInterval: 2 * time.Second, udpIdle: time.Minute, udpDrain: 30 * time.Second, udpPerPort: 4096, udpInAll: 16384}
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		l.udpInAll = int64(min(uint64(l.udpInAll), files.Cur/2)) // a session is a descriptor; TCP keeps the other half
	}
	return l
}

// proxy serves a State. Calls to apply must not overlap.
type proxy struct {
	limits      limits
	probes      *probes
	balancers   map[string]*balancer
	udpSessions atomic.Int64
}

// balancer is one load balancer as it is being served.
type balancer struct {
	spec      LoadBalancer
	backends  []backend
	affinity  *affinity
	listeners map[socket]listener
}

// listener is a bound socket. It takes no traffic until it has a route.
type listener interface {
	setRoute(*route)
	close()
}

func newProxy(l limits) *proxy {
	return &proxy{limits: l, probes: newProbes(l.probeInterval), balancers: map[string]*balancer{}}
}

func (p *proxy) apply(state State) map[string]Failure {
	gone := maps.Clone(p.balancers)
	for _, lb := range state.LoadBalancers {
		delete(gone, lb.UID)
	}
	for uid, b := range gone {
		p.serve(b, LoadBalancer{}, nil)
		delete(p.balancers, uid)
	}
	failures := map[string]Failure{}
	for _, lb := range state.LoadBalancers {
		if failure := p.applyOne(lb); failure != nil {
			failures[lb.UID] = *failure
		}
	}
	return failures
}

// applyOne makes an edit whole or not at all, though backends always follow.
// A load balancer that had nothing to lose serves the ports that it can get.
func (p *proxy) applyOne(lb LoadBalancer) *Failure {
	b, known := p.balancers[lb.UID]
	if !known {
		b = &balancer{affinity: newAffinity(), listeners: map[socket]listener{}}
		p.balancers[lb.UID] = b
	} else if len(b.listeners) == len(lb.Ports) && reflect.DeepEqual(b.spec, lb) {
		return nil
	}
	opened, failure := p.bindMissing(b, lb)
	if failure != nil && known && lb.NeedsSocketsBeyond(b.spec) {
		for _, l := range opened {
			l.close()
		}
		backends := lb.Backends
		lb, opened = b.spec, nil
		lb.Backends = backends
	}
	p.serve(b, lb, opened)
	return failure
}

func (p *proxy) bindMissing(b *balancer, lb LoadBalancer) (opened map[socket]listener, first *Failure) {
	opened = map[socket]listener{}
	for _, port := range lb.Ports {
		s := lb.socketOf(port)
		if b.listeners[s] != nil {
			continue
		}
		if l, err := p.listen(s); err == nil {
			opened[s] = l
		} else if first == nil {
			first = explain(s, err)
		}
	}
	return opened, first
}

func (p *proxy) listen(s socket) (listener, error) {
	if s.protocol == UDP {
		return listenUDP(s.address, p.limits, &p.udpSessions)
	}
	return listenTCP(s.address)
}

func (p *proxy) serve(b *balancer, lb LoadBalancer, opened map[socket]listener) {
	// Acquired before the old are released, so that a node that stays keeps its verdict.
	backends := p.probes.acquire(lb)
	p.probes.release(b.backends)
	b.spec, b.backends = lb, backends
	maps.Copy(b.listeners, opened)
	for s, l := range b.listeners {
		if !lb.occupies(s) {
			l.close()
			delete(b.listeners, s)
		}
	}
	for _, port := range lb.Ports {
		if l := b.listeners[lb.socketOf(port)]; l != nil {
			l.setRoute(newRoute(b, port))
		}
	}
}

func explain(s socket, err error) *Failure {
	failure := func(needsAdmin bool, cause string) *Failure {
		return &Failure{Message: fmt.Sprintf("cannot listen on %s: %s", s, cause), NeedsAdmin: needsAdmin}
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return failure(false, "the port is in use; stop the program that holds it, or change the Service's port")
	case errors.Is(err, os.ErrPermission) && s.address.Port() < 1024:
		return failure(true, fmt.Sprintf("the port is privileged; use one from 1024 up, or run: sudo sysctl net.ipv4.ip_unprivileged_port_start=%d", s.address.Port()))
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return failure(true, "this machine does not have that address; add it to an interface, or change the pool")
	}
	return failure(false, err.Error())
}
