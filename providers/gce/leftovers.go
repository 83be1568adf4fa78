package gce

import (
	"context"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// interrupted says that an earlier sync, perhaps of another process, stopped
// before its last step. What it had let go of is no longer to be seen.
func (s *session) interrupted() bool {
	return s.marker != nil || s.holdsIP() || s.labelledLeaving() || s.rule == nil && s.hasServed()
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
		if len(s.tags.targets) > 0 {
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
	if found || check != nil || s.marker != nil && !s.hasServed() || s.ownAddress() != nil && schemeOf(s.address.AddressType) == other {
		if err := s.leaveAll(ctx, other); err != nil {
			return err
		}
		return s.planOwnCheckRemoval(ctx, other, check != nil)
	}
	return nil
}
