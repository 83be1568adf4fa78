package gce

import (
	"context"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// planExternal orders the steps so that all that can be made while the old rules
// serve is made first.
func (s *session) planExternal(ctx context.Context) error {
	pool, err := s.getPool(ctx)
	if err != nil {
		return err
	}
	if s.deny, err = s.getFirewall(ctx, s.denyFirewall()); err != nil {
		return err
	}
	replacePool := s.poolDifferences(pool).String()
	rules := s.compareRules(s.externalRules(), replacePool)
	s.planRuleLabels(rules.kept)
	if len(rules.missing) > 0 {
		if err := s.planHold(ctx, rules.missing); err != nil {
			return err
		}
	}
	if err := s.planFirewall(ctx, s.wantedTrafficFirewall()); err != nil {
		return err
	}
	if pool == nil || replacePool != "" || checkOfPool(pool) == s.wantedCheck().name {
		if err := s.planCheck(ctx); err != nil {
			return err
		}
	}
	s.planRuleRemovals(rules.stale)
	if pool == nil || replacePool != "" {
		s.planNewPool(replacePool)
	}
	s.planRuleAdditions(rules.missing)
	s.planDenyFirewall()
	// Not sooner, or traffic would wait for it.
	if pool != nil && replacePool == "" {
		s.planPoolMembers(vmsOfLinks(pool.Instances))
	}

	if s.spec.Local && (pool != nil && checkOfPool(pool) == s.sharedCheck() || s.interrupted()) {
		s.leave(shared{kind: sharedCheck, scheme: gcespec.External})
	}
	if err := s.planLeftovers(ctx); err != nil {
		return err
	}
	s.planRelease()
	s.planAnnotations(s.name, "")
	return nil
}
