package gce

import (
	"context"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

const (
	maxVMsInNewPool     = 200
	maxVMsPerPoolChange = 1000
)

func poolResource(name string) string { return "target pool " + name }

func (s *session) getPool(ctx context.Context, name string) (*compute.TargetPool, error) {
	return find(ctx, s.client, "targetPools.get", s.api.TargetPools.Get(s.project, s.region, name))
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

// planNewPool takes the reason, if there is one, for which an old pool must go first.
func (s *session) planNewPool(replace string) {
	if replace != "" {
		s.planPoolRemovalByName(s.name, replace)
	}
	s.steps.Add(providers.Add, poolResource(s.name), summarise(s.vms), func(ctx context.Context) error { return s.createPool(ctx, s.name) })
	s.requireUnlessRestoring(s.checkPoolServes)
}

func (s *session) createPool(ctx context.Context, name string) error {
	insert := func(members []vm) error {
		pool := &compute.TargetPool{
			Name:            name,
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
	return s.changePool(ctx, name, s.compareMembers(gcespec.External, first, s.vms))
}

func (s *session) planPoolMembers(name string, have []vm) {
	change := s.compareMembers(gcespec.External, have, s.vms)
	s.members = change.target
	s.noBackends = s.noBackends || len(have) == 0 && len(s.vms) > 0 && s.rulesPointTo(name)
	if change.any() {
		s.steps.Add(providers.Modify, poolResource(name), change.String(), func(ctx context.Context) error { return s.changePool(ctx, name, change) })
	}
}

func (s *session) rulesPointTo(pool string) bool {
	return slices.ContainsFunc(s.liveRules, func(rule *compute.ForwardingRule) bool { return lastPart(rule.Target) == pool })
}

func (s *session) changePool(ctx context.Context, name string, change memberChange) error {
	err := s.changeMembers(change, memberCalls{
		scheme:   gcespec.External,
		batch:    maxVMsPerPoolChange,
		mayEmpty: len(s.vms) == 0,
		add: func(vms []*compute.InstanceReference) error {
			request := &compute.TargetPoolsAddInstanceRequest{Instances: vms}
			return write(ctx, s, "targetPools.addInstance", s.api.TargetPools.AddInstance(s.project, s.region, name, request))
		},
		remove: func(vms []*compute.InstanceReference) error {
			request := &compute.TargetPoolsRemoveInstanceRequest{Instances: vms}
			return write(ctx, s, "targetPools.removeInstance", s.api.TargetPools.RemoveInstance(s.project, s.region, name, request))
		},
	})
	if err != nil {
		return err
	}
	s.members = s.result(gcespec.External, change)
	// A pool that the rules wait for, or are on, is their only one.
	if len(s.vms) > 0 && (len(s.liveRules) == 0 || s.noBackends) {
		s.noBackends = len(s.members)+len(change.remove) == 0
	}
	return nil
}

// checkPoolServes fails if the call has nodes and none of them is in the pool.
func (s *session) checkPoolServes() error {
	if len(s.vms) > 0 && len(s.members) == 0 {
		return s.noneAccepted()
	}
	return nil
}

func (s *session) planPoolRemoval(ctx context.Context) (found bool, err error) {
	for _, name := range []string{s.name, s.standbyPoolName()} {
		pool, err := s.getPool(ctx, name)
		if err != nil {
			return false, err
		}
		if pool != nil {
			found = true
			s.planPoolRemovalByName(name, "")
		}
	}
	return found, nil
}

func (s *session) planPoolRemovalByName(name, why string) {
	s.steps.Add(providers.Remove, poolResource(name), why, func(ctx context.Context) error {
		return remove(ctx, s, "targetPools.delete", s.api.TargetPools.Delete(s.project, s.region, name))
	})
}
