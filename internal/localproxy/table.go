package localproxy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Change replaces the entry of one Service, or removes it if Entry is nil.
type Change struct {
	UID   string        `json:"uid"`
	Entry *LoadBalancer `json:"entry,omitempty"`
}

// table is a State whose entries can be found and changed in constant time.
type table struct {
	byUID     map[string]LoadBalancer
	byAddress map[netip.Addr]string
}

func tableOf(state State) table {
	t := table{map[string]LoadBalancer{}, map[netip.Addr]string{}}
	for _, lb := range state.LoadBalancers {
		t.apply(Change{lb.UID, &lb})
	}
	return t
}

func (t table) clone() table { return table{maps.Clone(t.byUID), maps.Clone(t.byAddress)} }

func (t table) find(uid string) *LoadBalancer {
	if lb, found := t.byUID[uid]; found {
		return &lb
	}
	return nil
}

// apply changes nothing, and returns false, if another entry has the address.
func (t table) apply(change Change) bool {
	if change.Entry != nil {
		if holder, held := t.byAddress[change.Entry.Address]; held && holder != change.UID {
			return false
		}
	}
	delete(t.byAddress, t.byUID[change.UID].Address)
	delete(t.byUID, change.UID)
	if change.Entry != nil {
		t.byUID[change.UID], t.byAddress[change.Entry.Address] = *change.Entry, change.UID
	}
	return true
}

func (t table) state() State {
	return State{slices.SortedFunc(maps.Values(t.byUID), func(a, b LoadBalancer) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})}
}
