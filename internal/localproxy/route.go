package localproxy

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// route is where one port's traffic goes. An edit makes a new one, so that the
// data path takes no lock that apply holds.
type route struct {
	nodePort        uint16
	healthCheckPort uint16
	backends        []backend
	sourceRanges    []netip.Prefix
	affinity        *affinity
	affinityTimeout time.Duration
	turn            atomic.Uint64
}

func newRoute(b *balancer, port Port) *route {
	return &route{
		nodePort:        port.NodePort,
		healthCheckPort: b.spec.HealthCheckPort,
		backends:        b.backends,
		sourceRanges:    b.spec.SourceRanges,
		affinity:        b.affinity,
		affinityTimeout: time.Duration(b.spec.AffinitySeconds) * time.Second,
	}
}

func (r *route) allows(client netip.Addr) bool {
	return len(r.sourceRanges) == 0 ||
		slices.ContainsFunc(r.sourceRanges, func(p netip.Prefix) bool { return p.Contains(client) })
}

// candidates returns the backends in the best health. When all are failing
// that is all of them: they may still answer, and no backend never does.
func (r *route) candidates() []netip.Addr {
	best, found := failing, make([]netip.Addr, 0, len(r.backends))
	for _, b := range r.backends {
		h := b.probe.health()
		if h > best {
			best, found = h, found[:0]
		}
		if h == best {
			found = append(found, b.address)
		}
	}
	return found
}

// hasWorkingBackend says whether some backend is not known to fail.
func (r *route) hasWorkingBackend() bool {
	return slices.ContainsFunc(r.backends, func(b backend) bool { return b.probe.health() != failing })
}

// pick chooses a backend for a new connection, other than those that refused it.
func (r *route) pick(client netip.Addr, refused []netip.Addr) (netip.AddrPort, bool) {
	candidates := slices.DeleteFunc(r.candidates(), func(a netip.Addr) bool { return slices.Contains(refused, a) })
	if len(candidates) == 0 {
		return netip.AddrPort{}, false
	}
	if r.affinityTimeout > 0 {
		return netip.AddrPortFrom(r.affinity.pick(client, candidates, r.affinityTimeout, time.Now()), r.nodePort), true
	}
	return netip.AddrPortFrom(candidates[r.turn.Add(1)%uint64(len(candidates))], r.nodePort), true
}
