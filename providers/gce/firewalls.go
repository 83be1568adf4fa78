package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

// firewall is a wanted rule that allows traffic to the nodes.
type firewall struct {
	name    string
	ports   gcespec.Ports
	sources []string
	// toIP limits it to the load balancer's IP, and names that in the description.
	toIP        bool
	description string
	probes      bool
	shared      bool
	// follows is for one that is never made, and only follows the tags and the IP.
	follows bool
	// staleTags are target tags that no node needs any more.
	staleTags []string
}

func (s *session) wantedTrafficFirewall() firewall {
	return firewall{name: s.trafficFirewall(), ports: s.spec.Ports, sources: s.spec.SourceRanges, toIP: true}
}

func (s *session) wantedCheckFirewall(c check) firewall {
	f := firewall{ports: gcespec.Ports{v1.ProtocolTCP: {int32(c.port)}}, sources: s.config.HealthCheckRanges, probes: true}
	if s.spec.Local {
		f.name, f.toIP = s.ownCheckFirewall(s.scheme), s.scheme == gcespec.External
		return f
	}
	f.name, f.shared = s.sharedCheckFirewall(s.scheme), true
	if s.scheme == gcespec.External {
		f.description = s.describeCluster()
	}
	return f
}

// stage is a point in a sync at which firewalls change. They gain an IP or a
// tag before anything uses it, and lose one only when nothing does.
type stage int

const (
	beforeChanges stage = iota
	afterRules
	afterMembers
	stageCount
)

func (s *session) addFirewallSteps(at stage) { s.steps = append(s.steps, s.firewallSteps[at]...) }

// planFirewall adds the first stage's step at once, and keeps the others for addFirewallSteps.
func (s *session) planFirewall(ctx context.Context, want firewall) error {
	have, err := s.getFirewall(ctx, want.name)
	if err != nil {
		return err
	}
	if have == nil {
		return s.planNewFirewall(want)
	}
	if want.staleTags, err = s.staleTags(ctx, have, want.shared); err != nil {
		return err
	}
	for at := range stageCount {
		next := patched(have, s.firewallPatch(at, have, want))
		list := &s.firewallSteps[at]
		if at == beforeChanges {
			list = &s.steps
		}
		if d := firewallDifferences(have, next); len(d) > 0 {
			list.Add(providers.Modify, "firewall "+want.name, d.String(), func(ctx context.Context) error { return s.syncFirewall(ctx, at, want) })
		}
		have = next
	}
	if want.name == s.trafficFirewall() && s.rule != nil && s.rule.IPAddress != s.ip && !want.follows {
		s.require(s.checkFirewallAdmitsNewIP)
	}
	return nil
}

func (s *session) planNewFirewall(want firewall) error {
	list := &s.steps
	if s.scheme == gcespec.Internal && want.toIP && s.rulesChange {
		// If the rule cannot be made, its IP may go to another load balancer.
		list = &s.firewallSteps[afterRules]
	}
	switch {
	case want.follows:
	case len(s.tags.targets) > 0:
		list.Add(providers.Add, "firewall "+want.name, allowedText(allowed(want.ports))+" from "+someOf(want.sources), func(ctx context.Context) error {
			return s.syncFirewall(ctx, afterRules, want)
		})
	case len(s.vms) > 0:
		// A firewall without tags would open every VM of the network.
		return providers.NeedsAdmin(errors.New("no node has a network tag that begins its name, so the firewalls have no target: set node-tags in gce.conf"))
	}
	return nil
}

// checkFirewallAdmitsNewIP keeps a rule where it is until the administrator of
// a shared VPC has opened the way.
func (s *session) checkFirewallAdmitsNewIP() error {
	if open := s.firewalls[s.trafficFirewall()].DestinationRanges; len(open) > 0 && !within([]string{s.ip}, open) {
		return providers.NeedsAdmin(fmt.Errorf("the load balancer stays on %s until firewall %s admits %s", s.rule.IPAddress, s.trafficFirewall(), s.ip))
	}
	return nil
}

// firewallPatch holds only the fields that Ballast decides, so that logging and
// others set by hand stay.
func (s *session) firewallPatch(at stage, have *compute.Firewall, want firewall) *compute.Firewall {
	patch := &compute.Firewall{Name: want.name, Description: want.description, TargetTags: s.tagsAt(at, have, want)}
	rulesInPlace := at >= afterRules || !s.rulesChange
	// Older check firewalls have no destination, which serves as well.
	if want.toIP && (len(have.DestinationRanges) > 0 || !want.probes && !want.follows) {
		patch.Description, patch.DestinationRanges = s.describeFirewall(s.ip), []string{cmp.Or(s.ip, "the new IP")}
		if rules := s.rules(); !rulesInPlace && len(rules) > 0 && rules[0].IPAddress != s.ip {
			patch.DestinationRanges = append(patch.DestinationRanges, rules[0].IPAddress)
		}
	}
	if want.follows {
		return patch
	}
	// New ports wait for their rule, as portIsDark needs. New clients wait with them,
	// so that they never reach an old port.
	if rulesInPlace || want.probes || admitsOthers(have, want.sources) {
		patch.Allowed = allowed(want.ports)
		setSources(patch, have, want.sources)
	}
	if priority := s.priorityFor(have.Priority); priority != have.Priority {
		patch.Priority, patch.ForceSendFields = priority, append(patch.ForceSendFields, "Priority")
	}
	if have.Disabled {
		patch.ForceSendFields = append(patch.ForceSendFields, "Disabled")
	}
	return patch
}

const defaultPriority = 1000

// priorityFor keeps an allow ahead of the load balancer's deny firewall, which wins a tie.
func (s *session) priorityFor(priority int64) int64 {
	if s.deny != nil && s.deny.Priority > 0 {
		return min(priority, s.deny.Priority-1)
	}
	return priority
}

func (s *session) syncFirewall(ctx context.Context, at stage, want firewall) error {
	apply := func() error {
		have, err := s.getFirewall(ctx, want.name)
		switch {
		case err != nil || have == nil && want.follows:
			return err
		case have == nil:
			return s.insertFirewall(ctx, s.newFirewall(want))
		}
		if patch := s.firewallPatch(at, have, want); len(firewallDifferences(have, patched(have, patch))) > 0 {
			return s.patchFirewall(ctx, have, patch)
		}
		return nil
	}
	if !want.shared {
		return apply()
	}
	return s.sharing.exclusively(ctx, shared{kind: sharedCheck, scheme: s.scheme}, func() error {
		// Another Service may have got there first.
		delete(s.firewalls, want.name)
		return apply()
	})
}

func (s *session) newFirewall(want firewall) *compute.Firewall {
	f := &compute.Firewall{
		Name: want.name, Description: want.description, Network: s.network,
		Allowed: allowed(want.ports), SourceRanges: want.sources, TargetTags: s.tags.targets,
		Priority: s.priorityFor(defaultPriority), ForceSendFields: []string{"Priority"},
	}
	if want.toIP {
		f.Description, f.DestinationRanges = s.describeFirewall(s.ip), []string{s.ip}
	}
	return f
}

func (s *session) planFirewallRemoval(ctx context.Context, name string) error {
	found, err := s.getFirewall(ctx, name)
	if found != nil && !describesIngressGCE(found.Description) {
		s.steps.Add(providers.Remove, "firewall "+name, "", func(ctx context.Context) error { return s.removeFirewall(ctx, name) })
	}
	return err
}
