package gce

import (
	"cmp"
	"context"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

const (
	maxVMsInNewPool     = 200
	maxVMsPerPoolChange = 1000
)

func (s *session) poolResource() string { return "target pool " + s.name }

func (s *session) getPool(ctx context.Context) (*compute.TargetPool, error) {
	return find(ctx, s.client, "targetPools.get", s.api.TargetPools.Get(s.project, s.region, s.name))
}

func checkOfPool(pool *compute.TargetPool) string {
	return lastPart(strings.Join(pool.HealthChecks, ""))
}

func (s *session) affinity() string {
	if s.spec.ClientIP {
		return "CLIENT_IP"
	}
	return "NONE"
}

// poolDifferences gives the reasons to replace the pool, which cannot be edited.
func (s *session) poolDifferences(pool *compute.TargetPool) (d differences) {
	if pool == nil {
		return nil
	}
	// Old pools report no affinity, whichever they have.
	d.compare("affinity", cmp.Or(pool.SessionAffinity, s.affinity()), s.affinity())
	// They may also have no node check, or one named after an earlier cluster ID.
	// That serves policy Cluster, and is not worth an outage.
	check := checkOfPool(pool)
	isNodeCheck := strings.HasPrefix(check, "k8s-") && strings.HasSuffix(check, "-node")
	if s.spec.Local || check != "" && !isNodeCheck {
		d.compare("health check", check, s.wantedCheck().name)
	}
	return d
}

// planNewPool takes the reason, if there is one, for which an old pool must go first.
func (s *session) planNewPool(replace string) {
	if replace != "" {
		s.steps.Add(providers.Remove, s.poolResource(), replace, s.removePool)
	}
	s.steps.Add(providers.Add, s.poolResource(), summarise(s.vms), s.createPool)
}

func (s *session) createPool(ctx context.Context) error {
	insert := func(members []vm) error {
		pool := &compute.TargetPool{
			Name:            s.name,
			Description:     describe(s.serviceName),
			SessionAffinity: s.affinity(),
			HealthChecks:    []string{s.global("httpHealthChecks", s.wantedCheck().name)},
		}
		for _, reference := range s.references(members) {
			pool.Instances = append(pool.Instances, reference.Instance)
		}
		return write(ctx, s, "targetPools.insert", s.api.TargetPools.Insert(s.project, s.region, pool))
	}
	accepted := s.accepted(gcespec.External, s.vms)
	first := accepted[:min(len(accepted), maxVMsInNewPool)]
	err := insert(first)
	if blamesVM(err) {
		first, err = nil, insert(nil)
	}
	if err != nil {
		return err
	}
	return s.changePool(ctx, s.compareMembers(gcespec.External, first, s.vms))
}

func (s *session) planPoolMembers(have []vm) {
	change := s.compareMembers(gcespec.External, have, s.vms)
	s.members = change.result(nil)
	if change.any() {
		s.steps.Add(providers.Modify, s.poolResource(), change.String(), func(ctx context.Context) error { return s.changePool(ctx, change) })
	}
}

func (s *session) changePool(ctx context.Context, change memberChange) error {
	err := s.changeMembers(change, memberCalls{
		scheme: gcespec.External,
		batch:  maxVMsPerPoolChange,
		add: func(vms []*compute.InstanceReference) error {
			request := &compute.TargetPoolsAddInstanceRequest{Instances: vms}
			return write(ctx, s, "targetPools.addInstance", s.api.TargetPools.AddInstance(s.project, s.region, s.name, request))
		},
		remove: func(vms []*compute.InstanceReference) error {
			request := &compute.TargetPoolsRemoveInstanceRequest{Instances: vms}
			return write(ctx, s, "targetPools.removeInstance", s.api.TargetPools.RemoveInstance(s.project, s.region, s.name, request))
		},
	})
	s.members = change.result(s.memory.refused(gcespec.External, s.now()))
	return err
}

func (s *session) planPoolRemoval(ctx context.Context) (found bool, err error) {
	pool, err := s.getPool(ctx)
	if pool != nil {
		s.steps.Add(providers.Remove, s.poolResource(), "", s.removePool)
	}
	return pool != nil, err
}

func (s *session) removePool(ctx context.Context) error {
	return remove(ctx, s, "targetPools.delete", s.api.TargetPools.Delete(s.project, s.region, s.name))
}
