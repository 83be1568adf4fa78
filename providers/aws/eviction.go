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
	// probedPorts are those of the deleted target groups.
	probedPorts []int32
	// sources are a Classic Load Balancer's groups, mains those that may have
	// been its main one, and managed the one made for it.
	sources, mains []string
	managed        string

	// Each list is read at most once, and only if a rule may be shared.
	allTargetGroups *[]targetGroup
	allClassic      *[]elbtypes.LoadBalancerDescription
}

func (ev *eviction) surplus(ctx context.Context, e ruleEditor, group *securityGroup, needed rules) (rules, error) {
	claimed := e.claims[ev.names.balancer].needs[group.id]
	present := group.rules
	if len(claimed) > 0 {
		present = e.revocable(group.id)
	}
	surplus, released := rules{}, claimed.without(needed)
	for r, description := range present {
		if needed.has(r) || !ev.concerns(group, r, description, released) || e.claimedByOther(ev.names.balancer, group.id, r) {
			continue
		}
		inUse, err := ev.usedByUnknown(ctx, e, group.id, present, r)
		if err != nil {
			return nil, err
		}
		if !inUse {
			surplus[r] = description
		}
	}
	if len(surplus) > 0 || len(released) > 0 {
		maps.Copy(surplus, ev.idleMTURules(e, group.id, present.without(surplus), needed))
	}
	return surplus, nil
}

// concerns reports whether the rule is the load balancer's own, or one that it shared.
func (ev *eviction) concerns(group *securityGroup, r rule, description string, released rules) bool {
	if prefix, balancer := describedFor(description); prefix != "" {
		return balancer == ev.names.balancer || released.has(r) || (prefix == healthRulePrefix && slices.Contains(ev.probedPorts, r.from))
	}
	if r != groupRule(r.source) || r.source == group.id {
		return false
	}
	used := slices.Contains(ev.sources, r.source) || released.has(r)
	if owner, described := strings.CutPrefix(description, classicRulePrefix); described {
		// A deletion also finds what is left of a load balancer whose groups are no longer known.
		return owner == ev.host.Owner && (used || (ev.final && owner != ""))
	}
	// cloud-provider-aws describes no such rule, and treats the main group's in the cluster's groups as its own.
	return used && description == "" && slices.Contains(ev.mains, r.source) && ev.cluster.marks(group.tags)
}

// usedByUnknown reports whether a load balancer without a complete claim relies on r.
func (ev *eviction) usedByUnknown(ctx context.Context, e ruleEditor, group string, present rules, r rule) (bool, error) {
	unknown := func(balancer string) bool { return balancer != ev.names.balancer && !e.knows(balancer) }
	admitted := func(balancer string) bool {
		return slices.Contains(slices.Collect(maps.Values(present)), clientRulePrefix+balancer)
	}
	switch prefix, describer := describedFor(present[r]); {
	case prefix == "" && r.source == ev.managed:
		return false, nil
	case prefix == "":
		balancers, err := once(&ev.allClassic, func() ([]elbtypes.LoadBalancerDescription, error) { return ev.readClassic(ctx, nil) })
		return slices.ContainsFunc(balancers, func(b elbtypes.LoadBalancerDescription) bool {
			return unknown(aws.ToString(b.LoadBalancerName)) && slices.Contains(b.SecurityGroups, r.source)
		}), err
	case prefix == clientRulePrefix && describer == ev.names.balancer && (ev.final || ev.access.needed.covers(r.from)):
		return false, nil // a node port belongs to one Service at a time
	case prefix == clientRulePrefix:
		return ev.portReachedBy(ctx, unknown, group, r.from)
	case unknown(describer) && admitted(describer):
		return true, nil
	default:
		groups, err := ev.targetGroupsInVPC(ctx)
		return slices.ContainsFunc(groups, func(g targetGroup) bool {
			return g.probedPort() == r.from && slices.ContainsFunc(g.balancers, func(b string) bool { return unknown(b) && (b == describer || admitted(b)) })
		}), err
	}
}

func (ev *eviction) targetGroupsInVPC(ctx context.Context) ([]targetGroup, error) {
	return once(&ev.allTargetGroups, func() ([]targetGroup, error) { return ev.targetGroups.get(ctx, fresh) })
}

// portReachedBy reports whether a matching load balancer leads to this port of
// an instance in group. A node port that has passed to another Service keeps
// the rule, and the description, of the first.
func (ev *eviction) portReachedBy(ctx context.Context, match func(balancer string) bool, group string, port int32) (bool, error) {
	targetGroups, err := ev.targetGroupsInVPC(ctx)
	if err != nil {
		return false, err
	}
	var instances []string
	for _, g := range targetGroups {
		if !g.byInstance || g.port != port || !slices.ContainsFunc(g.balancers, match) {
			continue
		}
		p, err := ev.readPool(ctx, g)
		if err != nil {
			return false, err
		}
		for t := range p.members {
			instances = append(instances, t.instance)
		}
	}
	machines, err := ev.machines.lookUp(ctx, instances, aged)
	return slices.ContainsFunc(machines, func(m machine) bool { return slices.Contains(m.groups, group) }), err
}

// idleMTURules are those whose CIDR no remaining client rule has.
func (ev *eviction) idleMTURules(e ruleEditor, group string, remaining, needed rules) rules {
	idle := remaining.where(func(r rule, description string) bool {
		return description == mtuRuleDescription && !needed.has(r) && !e.claimedByOther(ev.names.balancer, group, r)
	})
	for r, description := range remaining {
		if prefix, _ := describedFor(description); prefix == clientRulePrefix {
			delete(idle, mtuRule(r.source))
		}
	}
	return idle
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
