package aws

import (
	"context"
	"maps"
	"time"
)

// claim is the rules that one load balancer needs, by node group. EC2 keeps a
// single copy of a rule that several need, with the first one's description.
type claim struct {
	needs map[string]rules
	// released rules are no longer needed, and may still have to be revoked.
	released map[string]rules
	// complete is false while the load balancer may still rely on rules from before this process.
	complete bool
	at       time.Time
}

// joined returns the rules of both, by group.
func joined(a, b map[string]rules) map[string]rules {
	both := map[string]rules{}
	maps.Copy(both, a)
	for id, more := range b {
		both[id] = both[id].with(more)
	}
	return both
}

// claimRules adds to a load balancer's claim. It waits for any call that is
// revoking one of these very rules, which then has to be granted again.
func (f *firewall) claimRules(ctx context.Context, balancer, group string, needed rules) error {
	var inTheWay []chan struct{}
	f.groups.locked(func() {
		c := f.claims[balancer]
		c.needs, c.at = joined(c.needs, map[string]rules{group: needed}), f.now()
		f.claims[balancer] = c
		for _, call := range f.revocations {
			if call.group == group && len(call.rules.without(needed)) < len(call.rules) {
				inTheWay = append(inTheWay, call.done)
			}
		}
	})
	for _, done := range inTheWay {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// reduceClaim says that a load balancer needs these rules and no others. It
// comes before the decision to revoke, so that of two load balancers that give
// up a shared rule at once, at least one finds it unclaimed.
func (f *firewall) reduceClaim(balancer string, needs map[string]rules) {
	f.groups.locked(func() {
		old := f.claims[balancer]
		f.claims[balancer] = claim{needs: needs, released: joined(old.released, old.needs), complete: true, at: f.now()}
	})
}

func (f *firewall) forgetReleased(balancer string) {
	f.groups.locked(func() {
		c := f.claims[balancer]
		c.released = nil
		f.claims[balancer] = c
	})
}

// claimedBy returns the rules that a load balancer needs or has released, by group.
func (f *firewall) claimedBy(balancer string) (claimed map[string]rules) {
	f.groups.locked(func() { claimed = joined(f.claims[balancer].released, f.claims[balancer].needs) })
	return claimed
}

// claimedByOther reports whether a load balancer besides this one needs r in group.
func (f *firewall) claimedByOther(balancer, group string, r rule) (claimed bool) {
	f.groups.locked(func() { claimed = f.hasOtherClaim(balancer, group, r) })
	return claimed
}

// hasOtherClaim needs the lock.
func (f *firewall) hasOtherClaim(balancer, group string, r rule) bool {
	for other, c := range f.claims {
		if other != balancer && c.needs[group].has(r) {
			return true
		}
	}
	return false
}

// knows reports whether the claims tell all that balancer needs.
func (f *firewall) knows(balancer string) (complete bool) {
	f.groups.locked(func() { complete = f.claims[balancer].complete })
	return complete
}

// forgetOldClaims needs the lock. An empty claim outlives its load balancer for as long as a list may show that.
func (f *firewall) forgetOldClaims(now time.Time) {
	maps.DeleteFunc(f.claims, func(_ string, c claim) bool { return len(c.needs)+len(c.released) == 0 && now.Sub(c.at) > aged })
}
