package gce

import (
	"context"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// planExternal orders the steps so that all that can be made while the old rules
// serve is made first.
func (s *session) planExternal(ctx context.Context) error {
	pools, err := s.observePools(ctx)
	if err != nil {
		return err
	}
	if s.deny, err = s.getFirewall(ctx, s.denyFirewall()); err != nil {
		return err
	}
	forced := ""
	if !s.mayEditInPlace(retargetRules) {
		forced = pools.replace
	}
	rules := s.compareRules(s.externalRules(), forced)
	if len(rules.missing) > 0 {
		if err := s.planHold(ctx, rules.missing); err != nil {
			return err
		}
	}
	if err := s.planFirewall(ctx, s.wantedTrafficFirewall()); err != nil {
		return err
	}
	if pools.own == nil || pools.replace != "" || pools.swapCheck || checkOfPool(pools.own) == s.wantedCheck().name {
		if err := s.planCheck(ctx); err != nil {
			return err
		}
	}
	if err := s.planFirewall(ctx, firewall{name: s.denyFirewall(), follows: true, toIP: true}); err != nil {
		return err
	}
	if err := s.planPoolAndRules(ctx, pools, rules); err != nil {
		return err
	}
	s.addFirewallSteps(afterMembers)

	if s.spec.Local && (pools.own != nil && checkOfPool(pools.own) == s.sharedCheck() || s.interrupted()) {
		s.leave(shared{kind: sharedCheck, scheme: gcespec.External})
	}
	if err := s.planLeftovers(ctx); err != nil {
		return err
	}
	s.planAnnotations(s.name, "")
	return nil
}

func (s *session) planPoolAndRules(ctx context.Context, pools pools, rules ruleChanges) error {
	keepsPool := pools.own != nil && pools.replace == ""
	if pools.replace != "" {
		if err := s.checkSoleUser(ctx, "targetPools", s.name); err != nil {
			return err
		}
		s.planStandbyPool(pools, rules.kept)
	}
	if keepsPool && pools.swapCheck {
		s.planCheckSwap(pools.own)
	}
	// A rule that comes back from elsewhere needs the members first. Otherwise
	// they come last, or traffic would wait for them.
	membersFirst := keepsPool && len(rulesNotOn(s.rules(), s.name)) > 0
	if membersFirst {
		s.planPoolMembers(s.name, vmsOfLinks(pools.own.Instances))
		s.require(s.checkPoolServes)
	}
	s.planRuleRemovals(rules.stale)
	if !keepsPool {
		s.planNewPool(pools.replace)
	}
	returning := rules.kept
	if pools.replace == "" {
		returning = rulesNotOn(rules.kept, s.name)
	}
	s.planRetarget(returning, s.name)
	s.planRuleAdditions(rules.missing)
	s.addFirewallSteps(afterRules)
	s.planRuleLabels(rules)
	if keepsPool && !membersFirst {
		s.planPoolMembers(s.name, vmsOfLinks(pools.own.Instances))
	}
	s.require(s.checkPoolServes)
	if pools.standby != nil || pools.replace != "" && len(rules.kept) > 0 {
		s.planPoolRemovalByName(s.standbyPoolName(), "")
	}
	return nil
}
