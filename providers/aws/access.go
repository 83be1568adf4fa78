package aws

import (
	"slices"
	"strings"

	"github.com/ballast/ballast/internal/spec/awsspec"
)

// The descriptions of node rules. The first three are those of cloud-provider-aws.
const (
	clientRulePrefix   = "kubernetes.io/rule/nlb/client="
	healthRulePrefix   = "kubernetes.io/rule/nlb/health="
	mtuRuleDescription = "kubernetes.io/rule/nlb/mtu"
	classicRulePrefix  = ownerTag + "="
)

// describedFor splits the description of an NLB's rule. Any other gives two empty strings.
func describedFor(description string) (prefix, balancer string) {
	for _, prefix := range []string{clientRulePrefix, healthRulePrefix} {
		if balancer, ok := strings.CutPrefix(description, prefix); ok {
			return prefix, balancer
		}
	}
	return "", ""
}

// access is what a load balancer needs of each of its nodes' security groups.
type access struct {
	needed rules
	// harmless rules may stay, but are never added.
	harmless rules
	// groups are a Classic Load Balancer's own. A rule for any of them admits it.
	groups []string
	// guessed says that the Service could not be read, so nothing may be revoked.
	guessed bool
}

// missingFrom returns the rules to add to a group that has present.
func (a access) missingFrom(present rules) rules {
	if slices.ContainsFunc(a.groups, func(group string) bool { return present.has(groupRule(group)) }) {
		return nil
	}
	return a.needed.without(present)
}

// kept returns all rules that the load balancer may be relying on.
func (a access) kept() rules {
	kept := a.needed.without(nil)
	for r := range a.harmless {
		kept[r] = ""
	}
	for _, group := range a.groups {
		kept[groupRule(group)] = ""
	}
	return kept
}

// classicAccess admits the first of groups. The rule for a group that outlives
// the load balancer bears the owner, since nothing else would lead back to it.
func (j *job) classicAccess(groups []string, firstIsManaged bool) access {
	if len(groups) == 0 {
		return access{guessed: true}
	}
	description := classicRulePrefix + j.marks.Owner
	if firstIsManaged {
		description = ""
	}
	return access{needed: rules{groupRule(groups[0]): description}, groups: groups}
}

// clientCIDRs returns the source ranges that a load balancer of this address type can see.
func (j *job) clientCIDRs(dualStack bool) []string {
	if len(j.spec.SourceRanges) == 0 && dualStack {
		return []string{everyoneV4, everyoneV6}
	} else if len(j.spec.SourceRanges) == 0 {
		return []string{everyoneV4}
	}
	var cidrs []string
	for _, prefix := range j.spec.SourceRanges {
		if prefix.Addr().Is4() || dualStack {
			cidrs = append(cidrs, prefix.String())
		}
	}
	return cidrs
}

// probesAreOpen reports whether the client rules admit all health checks anyway.
func (j *job) probesAreOpen() bool {
	return slices.Equal(j.clientCIDRs(false), []string{everyoneV4}) && !slices.ContainsFunc(j.spec.Listeners, func(l awsspec.Listener) bool {
		return l.Backend == awsspec.UDP || j.spec.Health.PortFor(l) != l.NodePort
	})
}

// networkAccess admits clients, whose addresses an NLB keeps, and health
// checks, which come from its subnets. So do IPv6 clients, if viaSubnets is set.
func (j *job) networkAccess(subnets []subnet, viaSubnets bool) access {
	clients, probes := j.clientCIDRs(false), rules{}
	viaSubnets = viaSubnets && !slices.Contains(clients, everyoneV4)
	for _, s := range subnets {
		if viaSubnets {
			clients = append(clients, s.cidr.String())
		}
		for _, listener := range j.spec.Listeners {
			probes[portRule("tcp", j.spec.Health.PortFor(listener), s.cidr.String())] = healthRulePrefix + j.names.balancer
		}
	}
	a := access{needed: probes}
	if j.probesAreOpen() {
		a = access{needed: rules{}, harmless: probes}
	}
	for _, cidr := range clients {
		a.needed[mtuRule(cidr)] = mtuRuleDescription
		for _, listener := range j.spec.Listeners {
			for _, transport := range listener.Backend.Transports() {
				a.needed[portRule(transport, listener.NodePort, cidr)] = clientRulePrefix + j.names.balancer
			}
		}
	}
	return a
}

// copiedAccess gives new node groups the rules that the NLB has in others.
func (j *job) copiedAccess(targetGroups []targetGroup) access {
	a := access{needed: rules{}, guessed: true}
	for _, group := range j.groups {
		for r, description := range group.rules {
			prefix, balancer := describedFor(description)
			probed := prefix == healthRulePrefix && slices.ContainsFunc(targetGroups, func(g targetGroup) bool { return g.probedPort() == r.from })
			if balancer == j.names.balancer || probed {
				a.needed[r] = prefix + j.names.balancer
			}
			if balancer == j.names.balancer && prefix == clientRulePrefix {
				a.needed[mtuRule(r.source)] = mtuRuleDescription
			}
		}
	}
	return a
}
