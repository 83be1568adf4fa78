package gce

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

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
