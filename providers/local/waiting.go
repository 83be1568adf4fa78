package local

import (
	"maps"
	"net/netip"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// waitingServices are those whose last ensure found no address for them.
type waitingServices struct {
	mu    sync.Mutex
	byUID map[types.UID]waitingService
}

type waitingService struct {
	name types.NamespacedName
	// address is the zero value if any will do.
	address netip.Addr
}

func (w *waitingServices) add(service *v1.Service, address netip.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byUID == nil {
		w.byUID = map[types.UID]waitingService{}
	}
	w.byUID[service.UID] = waitingService{types.NamespacedName{Namespace: service.Namespace, Name: service.Name}, address}
}

func (w *waitingServices) remove(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byUID, uid)
}

func (w *waitingServices) all() map[types.UID]waitingService {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.byUID)
}

// retryWaiting ends the backoff of each Service whose address is free now. It
// goes by the directory, because another controller or a person may free one.
func (b *balancers) retryWaiting() {
	waiting := b.waiting.all()
	if len(waiting) == 0 {
		return
	}
	addresses := b.newAllocator()
	anyIsFree := sync.OnceValue(func() bool {
		_, found := b.pool.free("", addresses.taken)
		return found
	})
	for uid, service := range waiting {
		if service.address.IsValid() && !addresses.taken(service.address) || !service.address.IsValid() && anyIsFree() {
			b.waiting.remove(uid)
			b.link.RetryNow(service.name)
		}
	}
}
