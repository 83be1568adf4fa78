package gce

import (
	"context"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// interrupted says that an earlier sync, perhaps of another process, stopped
// before its last step. What it had let go of is no longer to be seen.
func (s *session) interrupted() bool {
	if s.rule == nil {
		return s.livePlace() != nil || publishedIP(s.service) != ""
	}
	return s.labelledLeaving() || s.address != nil && s.marked(s.address.Labels) && s.secondRule == nil
}

// leavingLabel is on a rule while its backend service lets go of shared
// resources. An edit that keeps the rule has no other trace after a crash.
const leavingLabel = "ballast-leaving"

func (s *session) labelledLeaving() bool {
	return s.rule != nil && s.rule.Labels[leavingLabel] != "" && !s.ruleLabelsDenied.Load()
}

// planLeavingLabel returns whether the rule bears the label once the steps so far are made.
func (s *session) planLeavingLabel() bool {
	if len(s.record.leaving) == 0 || s.rulesChange || s.interrupted() || s.ruleLabelsDenied.Load() {
		return s.labelledLeaving()
	}
	s.planRelabel("set label "+leavingLabel, func(labels map[string]string) { labels[leavingLabel] = "true" })
	return true
}

func (s *session) planLeavingLabelRemoval() {
	s.planRelabel("remove label "+leavingLabel, func(labels map[string]string) { delete(labels, leavingLabel) })
}

// planLeftovers removes what the load balancer used before, users first.
func (s *session) planLeftovers(ctx context.Context) error {
	if s.rule == nil {
		if err := s.planOtherSchemeRemoval(ctx); err != nil {
			return err
		}
	}
	if s.scheme == gcespec.Internal {
		// Old versions of cloud-provider-gcp gave the traffic firewall this name.
		if len(s.tags) > 0 {
			if err := s.planFirewallRemoval(ctx, s.name); err != nil {
				return err
			}
		}
		if s.spec.ShareBackend {
			if _, err := s.planBackendRemoval(ctx); err != nil {
				return err
			}
		}
	}
	s.planLeaving()
	if s.spec.Local {
		return nil
	}
	check, err := s.getCheck(ctx, s.scheme, s.name)
	if err != nil || check == nil {
		return err
	}
	return s.planOwnCheckRemoval(ctx, s.scheme, true)
}

// planOtherSchemeRemoval clears a creation that failed before the Service
// changed its scheme.
func (s *session) planOtherSchemeRemoval(ctx context.Context) error {
	other, planBackendRemoval := gcespec.Internal, s.planBackendRemoval
	if s.scheme == gcespec.Internal {
		other, planBackendRemoval = gcespec.External, s.planPoolRemoval
	}
	found, err := planBackendRemoval(ctx)
	if err != nil {
		return err
	}
	check, err := s.getCheck(ctx, other, s.name)
	if err != nil {
		return err
	}
	if found || check != nil || s.ownAddress() != nil && schemeOf(s.address.AddressType) == other {
		if err := s.leaveAll(ctx, other); err != nil {
			return err
		}
		return s.planOwnCheckRemoval(ctx, other, check != nil)
	}
	return nil
}
