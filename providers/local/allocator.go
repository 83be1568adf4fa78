package local

import (
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/extension"
	"github.com/ballast/ballast/providers"
)

// allocator chooses addresses for one batch of edits, or one plan. An address
// that the batch gives up stays taken until it ends, since the edit may be undone.
type allocator struct {
	pool pool
	dir  directory
	link extension.Link
	// given has the entries of this batch, which are not in the directory yet.
	given map[netip.Addr]*entry
	// reserved is nil until it is needed.
	reserved map[netip.Addr]*v1.Service
}

// unavailableError says that a Service waits for an address, or for any if that is the zero value.
type unavailableError struct {
	address netip.Addr
	message string
}

func (e *unavailableError) Error() string { return e.message }

func (b *balancers) newAllocator() *allocator {
	return &allocator{pool: b.pool, dir: b.dir, link: b.link, given: map[netip.Addr]*entry{}}
}

func (a *allocator) holderOf(address netip.Addr) *entry {
	if lb := a.given[address]; lb != nil {
		return lb
	}
	return a.dir.At(address)
}

// reserverOf returns a Service that publishes the address. Its clients use that
// address even if its entry is lost or edited, so no other Service may have it.
func (a *allocator) reserverOf(address netip.Addr) *v1.Service {
	if a.reserved == nil {
		a.reserved = map[netip.Addr]*v1.Service{}
		a.reservePublished()
	}
	return a.reserved[address]
}

// reservePublished relies on NodesOf to show every Service, synced or not.
func (a *allocator) reservePublished() {
	if a.link.Host.NodesOf == nil {
		return
	}
	// A Service whose edit is rejected is shown again, as it was, with a status that may be out of date.
	seen := map[types.UID]bool{}
	a.link.Host.NodesOf(func(service *v1.Service) (wantsNodes bool) {
		if !seen[service.UID] {
			seen[service.UID] = true
			for _, address := range publishedBy(service) {
				a.reserved[address] = service
			}
		}
		return false
	})
}

func (a *allocator) taken(address netip.Addr) bool {
	return a.holderOf(address) != nil || a.reserverOf(address) != nil
}

// publishedAndFree returns the address that a Service gets back if its entry has lost it.
func (a *allocator) publishedAndFree(service *v1.Service) netip.Addr {
	for _, address := range publishedBy(service) {
		if a.pool.contains(address) && a.holderOf(address) == nil {
			return address
		}
	}
	return netip.Addr{}
}

func (a *allocator) choose(service *v1.Service, requested netip.Addr, current *entry) (netip.Addr, error) {
	if current != nil && (!requested.IsValid() || requested == current.Address) {
		return current.Address, nil // even if the pool has changed since
	}
	if published := a.publishedAndFree(service); published.IsValid() && (!requested.IsValid() || requested == published) {
		return published, nil
	}
	switch {
	case !requested.IsValid():
		if address, ok := a.pool.free(string(service.UID), a.taken); ok {
			return address, nil
		}
		return requested, a.poolIsFull()
	case !a.pool.contains(requested):
		return requested, providers.DoNotRetry(fmt.Errorf("loadBalancerIP %s is outside the pool (%s); choose an address inside it, or remove the field", requested, a.pool))
	case a.taken(requested):
		return requested, a.inUse(requested)
	}
	return requested, nil
}

func (a *allocator) inUse(address netip.Addr) error {
	inUseBy := func(holder string) error {
		return &unavailableError{address, fmt.Sprintf("loadBalancerIP %s is in use by Service %s", address, holder)}
	}
	const cure = "; choose another address, or free that one"
	holder := a.holderOf(address)
	if holder == nil {
		service := a.reserverOf(address)
		return inUseBy(service.Namespace + "/" + service.Name + cure)
	}
	name := holder.Namespace + "/" + holder.Name
	if other := a.otherOwnerOf(holder); other != "" {
		return providers.NeedsAdmin(inUseBy(fmt.Sprintf("%s of %s; choose another address or, if that cluster is gone, run `%s`",
			name, other, a.dir.ReleaseCommand(holder.UID))))
	}
	return inUseBy(name + cure)
}

func (a *allocator) poolIsFull() error {
	message := fmt.Sprintf("the address pool (%s) is full; delete a LoadBalancer Service, or widen pool in --cloud-config", a.pool)
	state, _ := a.dir.Load() // it only adds a hint
	for _, lb := range state.LoadBalancers {
		if other := a.otherOwnerOf(&lb); other != "" && a.pool.contains(lb.Address) {
			return providers.NeedsAdmin(&unavailableError{message: fmt.Sprintf("%s. Service %s/%s of %s holds %s; if that cluster is gone, run `%s`",
				message, lb.Namespace, lb.Name, other, lb.Address, a.dir.ReleaseCommand(lb.UID))})
		}
	}
	return &unavailableError{message: message}
}

// otherOwnerOf describes the owner of an entry, unless that is this controller.
func (a *allocator) otherOwnerOf(lb *entry) string {
	ours := a.link.Marks()
	switch {
	case lb.Owner == "" && ours.Owner != "":
		return "a controller with no owner ID"
	case lb.Owner != ours.Owner:
		return fmt.Sprintf("another owner, %q", lb.Owner)
	}
	if cluster, _ := a.dir.ClusterOf(lb.UID); cluster != "" && ours.ClusterUID != "" && cluster != ours.ClusterUID {
		return fmt.Sprintf("another cluster, %q, with the same owner ID", cluster)
	}
	return ""
}
