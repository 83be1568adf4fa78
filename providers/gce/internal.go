package gce

import (
	"context"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// planInternal orders the steps so that all that can be made while the old rule
// serves is made first.
func (s *session) planInternal(ctx context.Context) error {
	name := s.backendName()
	rules := s.compareRules([]*compute.ForwardingRule{s.internalRule(name)}, "")
	s.planGlobalAccess(rules.kept)
	if len(rules.missing) > 0 {
		s.planFinalizer()
		if err := s.planHold(ctx, rules.missing); err != nil {
			return err
		}
	}
	if err := s.planFirewall(ctx, s.wantedTrafficFirewall()); err != nil {
		return err
	}
	// The check goes before the groups, because deletion takes it as the sign of them.
	if err := s.planCheck(ctx); err != nil {
		return err
	}
	backend, previous, err := s.observeBackends(ctx, name)
	if err != nil {
		return err
	}
	groups, err := s.planGroups(ctx, append(groupsOfBackend(backend), groupsOfBackend(previous)...))
	if err != nil {
		return err
	}
	s.leaveInternal(name, backend, previous)
	// A backend service cannot change its protocol while a rule refers to it.
	if backend != nil && backend.Protocol != s.backendProtocol() {
		if err := s.checkSoleUser(ctx, "backendServices", name); err != nil {
			return err
		}
		s.planRuleRemovals(rules.stale)
		s.planBackend(name, backend, groups.attach)
	} else {
		s.planBackend(name, backend, groups.attach)
		s.planRuleRemovals(rules.stale)
	}
	s.planRuleAdditions(rules.missing)
	s.addFirewallSteps(afterRules)
	s.planRuleLabels(rules)
	s.require(s.checkGroupsServe)
	s.steps = append(s.steps, groups.emptying...)
	s.addFirewallSteps(afterMembers)
	if err := s.planLeftovers(ctx); err != nil {
		return err
	}
	s.planAnnotations("", name)
	return nil
}

// leaveInternal notes the shared resources that the steps stop using.
func (s *session) leaveInternal(name string, backend, previous *compute.BackendService) {
	for _, other := range s.sharedBackends() {
		if other != name && (previous != nil && previous.Name == other || s.interrupted()) {
			s.leave(shared{kind: sharedBackend, name: other})
		}
	}
	usesShared := func(b *compute.BackendService) bool { return b != nil && checkOfBackend(b) == s.sharedCheck() }
	if s.spec.Local && (s.interrupted() || slices.ContainsFunc([]*compute.BackendService{backend, previous}, usesShared)) {
		s.leave(shared{kind: sharedCheck, scheme: gcespec.Internal})
	}
}
