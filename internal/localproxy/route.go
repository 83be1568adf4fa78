package localproxy

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/lru"
)

// route is where one port's traffic goes. An edit makes a new one, so that the
// data path takes no lock that apply holds.
type route struct {
	nodePort        uint16
	backends        []backend
	sourceRanges    []netip.Prefix
	affinity        *affinity
	affinityTimeout time.Duration
	turn            atomic.Uint64
}

func newRoute(b *balancer, port Port) *route {
	return &route{
		nodePort:        port.NodePort,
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

const maxAffinityClients = 65536

// affinity remembers each client's node for all ports of a load balancer.
type affinity struct {
	mu      sync.Mutex
	clients *lru.Cache
	turn    uint64
}

type binding struct {
	node netip.Addr
	used time.Time
}

func newAffinity() *affinity { return &affinity{clients: lru.New(maxAffinityClients)} }

func (a *affinity) pick(client netip.Addr, candidates []netip.Addr, timeout time.Duration, now time.Time) netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	entry, _ := a.clients.Get(client)
	bound, known := entry.(binding)
	if !known || now.Sub(bound.used) > timeout || !slices.Contains(candidates, bound.node) {
		a.turn++
		bound.node = candidates[a.turn%uint64(len(candidates))]
	}
	a.clients.Add(client, binding{bound.node, now})
	return bound.node
}
