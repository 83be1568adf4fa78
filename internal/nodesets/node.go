package nodesets

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/nodefilter"
)

// tracked is one Node. Sets read its atomic fields; the rest needs the Tracker's lock.
type tracked struct {
	name    string
	object  atomic.Pointer[v1.Node]
	deleted atomic.Bool

	identity uint64
	// hasServed tells a node that returns from one that joins.
	hasServed bool
	// beforeSpell is the Node as it was before it turned unready, while the grace lasts.
	beforeSpell *v1.Node
	graceTimer  *time.Timer
}

// absent is the verdict on a node that does not exist.
const absent nodefilter.Reason = "deleted"

func (n *tracked) verdict(criteria nodefilter.Criteria) nodefilter.Reason {
	node := n.object.Load()
	if node == nil || n.deleted.Load() {
		return absent
	}
	inGrace := n.beforeSpell != nil && criteria.Exclude(n.beforeSpell, false) == nodefilter.Eligible
	return criteria.Exclude(node, inGrace)
}

func (n *tracked) whyOut(criteria nodefilter.Criteria) string {
	if n.deleted.Load() {
		return string(absent)
	}
	if reason := criteria.Exclude(n.object.Load(), false); reason != nodefilter.Eligible {
		return string(reason)
	}
	return "was not eligible"
}

func (n *tracked) endGrace() {
	if n.graceTimer != nil {
		n.graceTimer.Stop()
	}
	n.beforeSpell, n.graceTimer = nil, nil
}

var seed = maphash.MakeSeed()

// identityOf hashes what a provider uses to reach a node. Addresses are summed,
// so their order does not count.
func identityOf(node *v1.Node) uint64 {
	type identity struct {
		name, uid, providerID, zone string
		addresses                   uint64
	}
	id := identity{name: node.Name, uid: string(node.UID), providerID: node.Spec.ProviderID, zone: node.Labels[v1.LabelTopologyZone]}
	for _, address := range node.Status.Addresses {
		id.addresses += maphash.Comparable(seed, address)
	}
	return maphash.Comparable(seed, id)
}

// sameToPredicate lets a heartbeat through without asking any criteria.
func sameToPredicate(a, b *v1.Node) bool {
	return nodefilter.Ready(a) == nodefilter.Ready(b) &&
		a.Spec.Unschedulable == b.Spec.Unschedulable &&
		(a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil) &&
		maps.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(x, y v1.Taint) bool {
			return x.MatchTaint(&y) && x.Value == y.Value
		})
}
