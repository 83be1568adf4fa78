package gce

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/errclass"
	"github.com/ballast/ballast/internal/spec/gcespec"
)

// updateFromMemory changes the backends without reading the load balancer. It is
// not done when nothing is remembered, or when firewalls or zones must change too.
func (s *session) updateFromMemory(ctx context.Context, nodes []*v1.Node) (done bool, err error) {
	last := s.record.applied
	if last == nil {
		return false, nil
	}
	s.record.applied = nil
	s.spec, s.scheme = last.spec, last.spec.Scheme
	if err := s.chooseSubnet(ctx); err != nil {
		return false, err
	}
	if err := s.resolveBackends(ctx, nodes); err != nil {
		return false, err
	}
	if !sets.New(last.tags...).HasAll(s.tags...) || len(last.tags) == 0 {
		return false, nil
	}
	if s.scheme == gcespec.Internal {
		done, err = s.updateGroups(ctx, last)
	} else {
		done, err = true, s.changePool(ctx, s.compareMembers(gcespec.External, last.members, s.vms))
	}
	if !done || err != nil {
		return false, err
	}
	s.warnOfRefusals(ctx)
	s.record.applied = &applied{spec: last.spec, tags: last.tags, members: s.members, zones: last.zones}
	return true, nil
}

func (s *session) updateGroups(ctx context.Context, last *applied) (done bool, err error) {
	if s.config.has(featureSkipGroups) {
		return false, nil
	}
	if s.cluster, err = s.readClusterID(ctx, false); err != nil {
		return false, err
	}
	wanted, err := s.wantedMembers(ctx)
	if err != nil || !slices.Equal(s.backendZones(ctx, wanted), last.zones) {
		return false, err
	}
	for _, zone := range last.zones {
		if err := s.refreshGroup(ctx, zone, wanted[zone]); err != nil {
			return false, err
		}
	}
	return true, nil
}

// ensureOrFollow keeps the backends current while the Service's edit is refused,
// which may last until every node that the load balancer knows is gone.
func (s *session) ensureOrFollow(ctx context.Context, nodes []*v1.Node) error {
	refusal := s.ensure(ctx, nodes)
	class := errclass.Of(refusal)
	lasting := class == errclass.Permanent || class == errclass.NeedsAdmin
	if !lasting || s.record.unfinished != nil || s.rule == nil || s.servedElsewhere() || s.checkOwner() != nil {
		return refusal
	}
	s.steps = nil
	if err := s.planBackendsAlone(ctx, nodes); err != nil {
		return err
	}
	return cmp.Or(s.apply(ctx), refusal)
}

// planBackendsAlone goes by the rule that there is, and not by the Service.
func (s *session) planBackendsAlone(ctx context.Context, nodes []*v1.Node) error {
	s.scheme = schemeOf(s.rule.LoadBalancingScheme)
	s.spec = gcespec.Spec{Scheme: s.scheme}
	if err := s.chooseSubnet(ctx); err != nil {
		return err
	}
	if err := s.resolveBackends(ctx, nodes); err != nil {
		return err
	}
	if s.scheme == gcespec.Internal {
		return s.planGroupsAlone(ctx, lastPart(s.rule.BackendService))
	}
	pool, err := s.getPool(ctx)
	if pool != nil {
		s.planPoolMembers(vmsOfLinks(pool.Instances))
	}
	return err
}
