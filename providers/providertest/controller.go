package providertest

import (
	"slices"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/extension"
)

// controller is the extension.Controller of a cluster with the rig's one Service.
type controller struct {
	rig   *rig
	marks atomic.Pointer[extension.Marks]
}

func (c *controller) learn(marks extension.Marks) { c.marks.Store(&marks) }

func (c *controller) Marks() extension.Marks { return *c.marks.Load() }

// RetryNow has nothing to do, because the rig retries without a pause.
func (c *controller) RetryNow(types.NamespacedName) {}

func (c *controller) PoolNodes(pool *extension.Pool, except types.UID) []*v1.Node {
	return sortedByName(c.nodesOf(func(service *v1.Service) bool { return service.UID != except && pool.UsedBy(service) }))
}

func (c *controller) AllNodes() []*v1.Node {
	return sortedByName(slices.Concat(c.rig.cloud.Nodes(), c.rig.nodes))
}

func (c *controller) nodesOf(match func(*v1.Service) bool) []*v1.Node {
	if match(c.rig.service) {
		return c.rig.nodes
	}
	return nil
}

func sortedByName(nodes []*v1.Node) []*v1.Node {
	sorted := slices.SortedFunc(slices.Values(nodes), func(a, b *v1.Node) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(sorted, func(a, b *v1.Node) bool { return a.Name == b.Name })
}
