package gce

import (
	"cmp"
	"context"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/providers"
)

// A target pool has no update. Its health check can be swapped, and for any
// other edit a standby pool serves while the pool is made again under its name.

// pools is what a sync found, and what must change besides the members.
type pools struct {
	own, standby *compute.TargetPool
	// replace is the reason, if there is one, for which own must be made again.
	replace   string
	swapCheck bool
}

func (s *session) observePools(ctx context.Context) (p pools, err error) {
	if p.own, err = s.getPool(ctx, s.name); err != nil {
		return p, err
	}
	if p.own != nil {
		if err := s.comparePool(ctx, &p); err != nil {
			return p, err
		}
	}
	// If a quota forbade the marker, nothing in the cloud tells of an unfinished edit.
	if p.replace != "" || s.interrupted() || p.own != nil && !s.settled || len(rulesNotOn(s.rules(), s.name)) > 0 {
		p.standby, err = s.getPool(ctx, s.standbyPoolName())
	}
	return p, err
}

func (s *session) comparePool(ctx context.Context, p *pools) error {
	var d differences
	// Old pools report no affinity, whichever they have.
	d.compare("affinity", cmp.Or(p.own.SessionAffinity, s.affinity()), s.affinity())
	// They may also have no node check, or one named after an earlier cluster ID.
	// That serves policy Cluster, and is left as it is.
	check := checkOfPool(p.own)
	isNodeCheck := strings.HasPrefix(check, "k8s-") && strings.HasSuffix(check, "-node")
	p.swapCheck = check != s.wantedCheck().name && (s.spec.Local || check != "" && !isNodeCheck)
	if check == "" && !s.spec.Local {
		// The Service's own check remains if a swap stopped halfway.
		own, err := s.getCheck(ctx, s.scheme, s.name)
		if err != nil {
			return err
		}
		p.swapCheck = own != nil
	}
	if p.swapCheck && !s.mayEditInPlace(swapPoolChecks) {
		d.compare("health check", check, s.wantedCheck().name)
	}
	p.replace = d.String()
	return nil
}

// planCheckSwap removes before it adds, since a pool takes one check. A pool
// without one sends to all its VMs.
func (s *session) planCheckSwap(pool *compute.TargetPool) {
	var d differences
	d.compare("health check", checkOfPool(pool), s.wantedCheck().name)
	s.steps.Add(providers.Modify, poolResource(s.name), d.String(), func(ctx context.Context) error {
		for _, link := range pool.HealthChecks {
			request := &compute.TargetPoolsRemoveHealthCheckRequest{HealthChecks: []*compute.HealthCheckReference{{HealthCheck: link}}}
			if err := write(ctx, s, "targetPools.removeHealthCheck", s.api.TargetPools.RemoveHealthCheck(s.project, s.region, s.name, request)); err != nil {
				return s.orPlanAgain(swapPoolChecks, err)
			}
		}
		link := s.global("httpHealthChecks", s.wantedCheck().name)
		request := &compute.TargetPoolsAddHealthCheckRequest{HealthChecks: []*compute.HealthCheckReference{{HealthCheck: link}}}
		return s.orPlanAgain(swapPoolChecks, write(ctx, s, "targetPools.addHealthCheck", s.api.TargetPools.AddHealthCheck(s.project, s.region, s.name, request)))
	})
}

// planStandbyPool moves the rules that stay off the pool that must go.
func (s *session) planStandbyPool(p pools, kept []*compute.ForwardingRule) {
	name := s.standbyPoolName()
	moving := rulesNotOn(kept, name)
	if len(moving) == 0 {
		return
	}
	s.needsMarker = true
	if p.standby == nil {
		s.steps.Add(providers.Add, poolResource(name), "to serve meanwhile", func(ctx context.Context) error { return s.createPool(ctx, name) })
	} else {
		s.planPoolMembers(name, vmsOfLinks(p.standby.Instances))
	}
	s.require(s.checkPoolServes)
	s.planRetarget(moving, name)
}

func rulesNotOn(rules []*compute.ForwardingRule, pool string) []*compute.ForwardingRule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule *compute.ForwardingRule) bool { return lastPart(rule.Target) == pool })
}

func (s *session) planRetarget(rules []*compute.ForwardingRule, pool string) {
	for _, rule := range rules {
		s.steps.Add(providers.Modify, ruleResource(rule.Name), "point to "+poolResource(pool), func(ctx context.Context) error {
			target := &compute.TargetReference{Target: s.regional("targetPools", pool)}
			return s.orPlanAgain(retargetRules, write(ctx, s, "forwardingRules.setTarget", s.api.ForwardingRules.SetTarget(s.project, s.region, rule.Name, target)))
		})
	}
}
