package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
)

// eviction decides which node rules go. A rule stays while another load
// balancer needs it: one that has said so in this process, or one that has not
// synced yet and that the cloud shows using it.
type eviction struct {
	*job
	// final says that the load balancer is being deleted.
	final bool
	// claimedOnly says that only the nodes have changed since the last eviction,
	// so only the groups that they have left need a look.
	claimedOnly bool
	// nodePorts and probedPorts are those of a Network Load Balancer's target
	// groups, whose rules may bear the name of the Service that had the port before.
	nodePorts, probedPorts []int32
	// sources are a Classic Load Balancer's groups. The rules for those in
	// undescribed are its own even without a description.
	sources, undescribed []string

	// Each list is read at most once, and only if a rule may be shared.
	allTargetGroups *[]targetGroup
	allClassic      *[]elbtypes.LoadBalancerDescription
}

func (ev *eviction) surplus(ctx context.Context, group *securityGroup, needed, claimed rules) (rules, error) {
	present := group.rules
	if len(claimed) > 0 {
		present = ev.firewall.revocable(group.id)
	}
	surplus, released := rules{}, claimed.without(needed)
	for r, description := range present {
		if needed.has(r) || !ev.concerns(group, r, description, released) {
			continue
		}
		inUse, err := ev.usedByOther(ctx, group.id, present, r)
		if err != nil {
			return nil, err
		}
		if !inUse {
			surplus[r] = description
		}
	}
	if len(surplus) > 0 || len(released) > 0 {
		maps.Copy(surplus, ev.idleMTURules(group.id, present.without(surplus), needed))
	}
	return surplus, nil
}

// concerns reports whether the rule is the load balancer's own, or one that it shared.
func (ev *eviction) concerns(group *securityGroup, r rule, description string, released rules) bool {
	if prefix, balancer := describedFor(description); prefix != "" {
		ports := ev.nodePorts
		if prefix == healthRulePrefix {
			ports = ev.probedPorts
		}
		return balancer == ev.names.balancer || released.has(r) || slices.Contains(ports, r.from)
	}
	if r != groupRule(r.source) || r.source == group.id {
		return false
	}
	if owner, described := strings.CutPrefix(description, classicRulePrefix); described {
		used := slices.Contains(ev.sources, r.source) || released.has(r)
		if owner == "" {
			return used // it was made before the owner was known
		}
		// A deletion, and the first sync after a restart, also find the rules for groups that were detached earlier.
		return owner == ev.marks.Owner && (used || ev.final || (ev.classic != nil && ev.memory.served == nil))
	}
	return description == "" && slices.Contains(ev.undescribed, r.source) && ev.cluster.marks(group.tags)
}

// usedByOther reports whether another load balancer relies on r, one of the rules present in group.
func (ev *eviction) usedByOther(ctx context.Context, group string, present rules, r rule) (bool, error) {
	if ev.firewall.claimedByOther(ev.names.balancer, group, r) {
		return true, nil
	}
	switch prefix, describer := describedFor(present[r]); {
	case prefix == "":
		return ev.attachedToUnsynced(ctx, r.source)
	case prefix == healthRulePrefix:
		return ev.probedByUnsynced(ctx, group, present, r)
	case describer == ev.names.balancer && ev.hasNodePort(r.from):
		return false, nil // a node port belongs to one Service at a time
	default:
		// A node port that has passed to another Service keeps the rule, and the description, of the first.
		return ev.reachedByUnsynced(ctx, group, func(g targetGroup) bool { return g.port == r.from })
	}
}

func (ev *eviction) isUnsynced(balancer string) bool {
	return balancer != ev.names.balancer && !ev.firewall.knows(balancer)
}

func (ev *eviction) attachedToUnsynced(ctx context.Context, group string) (bool, error) {
	balancers, err := once(&ev.allClassic, func() ([]elbtypes.LoadBalancerDescription, error) { return ev.readClassic(ctx, nil) })
	return slices.ContainsFunc(balancers, func(b elbtypes.LoadBalancerDescription) bool {
		return slices.Contains(b.SecurityGroups, group) && ev.isUnsynced(aws.ToString(b.LoadBalancerName))
	}), err
}

// probedByUnsynced goes by the descriptions of the group's rules where it can, since they cost no call.
func (ev *eviction) probedByUnsynced(ctx context.Context, group string, present rules, r rule) (bool, error) {
	_, describer := describedFor(present[r])
	descriptions := slices.Collect(maps.Values(present))
	admitted := func(balancer string) bool { return slices.Contains(descriptions, clientRulePrefix+balancer) }
	if ev.isUnsynced(describer) && admitted(describer) {
		return true, nil
	}
	probes := func(g targetGroup) bool { return g.probedPort() == r.from }
	targetGroups, err := ev.targetGroupsInVPC(ctx)
	if err != nil || slices.ContainsFunc(targetGroups, func(g targetGroup) bool {
		return probes(g) && slices.ContainsFunc(g.balancers, func(b string) bool { return ev.isUnsynced(b) && (b == describer || admitted(b)) })
	}) {
		return true, err
	}
	return ev.reachedByUnsynced(ctx, group, probes)
}

func (ev *eviction) targetGroupsInVPC(ctx context.Context) ([]targetGroup, error) {
	return once(&ev.allTargetGroups, func() ([]targetGroup, error) { return ev.targetGroups.get(ctx, fresh) })
}

// reachedByUnsynced reports whether a matching target group of such a load balancer has an instance in group.
func (ev *eviction) reachedByUnsynced(ctx context.Context, group string, match func(targetGroup) bool) (bool, error) {
	targetGroups, err := ev.targetGroupsInVPC(ctx)
	if err != nil {
		return false, err
	}
	for _, g := range targetGroups {
		if !g.byInstance || !match(g) || !slices.ContainsFunc(g.balancers, ev.isUnsynced) {
			continue
		}
		p, err := ev.readPool(ctx, g)
		if hasCode(err, "TargetGroupNotFound") {
			continue
		} else if err != nil {
			return false, err
		}
		machines, err := ev.machines.lookUp(ctx, instancesOf(p.members.UnsortedList()), aged)
		if err != nil || slices.ContainsFunc(machines, func(m machine) bool { return slices.Contains(m.groups, group) }) {
			return true, err
		}
	}
	return false, nil
}

// idleMTURules are those whose CIDR no remaining client rule has.
func (ev *eviction) idleMTURules(group string, remaining, needed rules) rules {
	idle := remaining.where(func(r rule, description string) bool { return description == mtuRuleDescription && !needed.has(r) })
	for r, description := range remaining {
		if prefix, _ := describedFor(description); prefix == clientRulePrefix {
			delete(idle, mtuRule(r.source))
		}
	}
	return idle.where(func(r rule, _ string) bool { return !ev.firewall.claimedByOther(ev.names.balancer, group, r) })
}

func once[T any](kept **T, read func() (T, error)) (T, error) {
	if *kept != nil {
		return **kept, nil
	}
	value, err := read()
	if err == nil {
		*kept = &value
	}
	return value, err
}
