package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/errclass"
	"github.com/ballast/ballast/internal/spec/awsspec"
)

// planUpdate changes targets and node rules only. After a sync that succeeded
// it reads nothing of the load balancer; the periodic plan catches what that misses.
func (j *job) planUpdate(ctx context.Context, nodes []*v1.Node) error {
	known := j.memory.backends
	if known == nil {
		if err := j.observeBackends(ctx, nodes); err != nil {
			return err
		}
	} else {
		j.pools, j.access = known.pools, known.access
		if err := j.observeNodes(ctx, nodes, aged); err != nil {
			return err
		}
	}
	rulesHold := known != nil && slices.Equal(known.nodeGroups, j.nodes.groups)
	if known != nil && !rulesHold {
		if err := j.observeNodes(ctx, nodes, recent); err != nil {
			return err
		}
	}
	if !rulesHold {
		j.quietly(func(ctx context.Context) error { return j.goOnWithoutRules(j.admit(ctx)) })
	}
	j.planRegistration()
	j.planDeregistration()
	if rulesHold {
		return nil
	}
	return j.planEviction(ctx, j.classicEviction(j.managedGroup(awsspec.Classic)))
}

// goOnWithoutRules lets new nodes in while rules are refused for long, as by a
// full quota: those in a group that has the earlier rules can serve at once.
func (j *job) goOnWithoutRules(err error) error {
	if errclass.Of(err) != errclass.NeedsAdmin {
		return err
	}
	j.nodes.holdOld, j.unfinished = true, err
	return nil
}

// observeBackends works from the load balancer as it is, so that it keeps
// following the nodes even while its Service is rejected.
func (j *job) observeBackends(ctx context.Context, nodes []*v1.Node) error {
	if err := j.find(ctx); err != nil {
		return err
	}
	if j.existing() == "" {
		return fmt.Errorf("%s does not exist", j.resource())
	}
	if err := j.observeNodes(ctx, nodes, fresh); err != nil {
		return err
	}
	if err := j.checkManagedGroup(); err != nil {
		return err
	}
	// No part of a rejected edit, such as wider source ranges, may take effect.
	var err error
	if j.spec, err = j.readSpec(); err != nil || j.refuseReplacement() != nil {
		j.spec = nil
	}
	if j.network != nil {
		return j.observeNetworkBackends(ctx)
	}
	if _, err := j.checkClassic(ctx); err != nil {
		return err
	}
	j.pools, j.access = []*pool{j.classicPool()}, j.attachedAccess()
	return nil
}

// attachedAccess picks the main one of the Classic Load Balancer's groups as a full sync would.
func (j *job) attachedAccess() access {
	var managed, main string
	if group := j.managedGroup(awsspec.Classic); group != nil {
		managed = group.id
	}
	if j.spec != nil {
		main = j.mainGroup(j.spec)
	}
	groups := slices.Clone(j.classic.SecurityGroups)
	if i := slices.Index(groups, cmp.Or(main, managed)); i > 0 {
		groups[0], groups[i] = groups[i], groups[0]
	}
	return j.classicAccess(groups, slices.Index(groups, managed) == 0)
}

func (j *job) observeNetworkBackends(ctx context.Context) error {
	groups, err := j.readTargetGroups(ctx, j.network.LoadBalancerArn)
	if err != nil {
		return err
	}
	arns := []string{aws.ToString(j.network.LoadBalancerArn)}
	for _, g := range groups {
		arns = append(arns, g.arn)
	}
	byARN, err := j.readV2Tags(ctx, arns)
	if err != nil {
		return err
	}
	if err := j.checkV2Balancer(byARN); err != nil {
		return err
	}
	for _, g := range groups {
		if !g.byInstance || j.checkOwner(g.resource(), byARN[g.arn]) != nil {
			continue
		}
		p, err := j.readPool(ctx, g)
		if err != nil {
			return err
		}
		j.pools = append(j.pools, p)
	}
	if !j.specDescribes(groups) {
		j.access = j.copiedAccess(groups)
		return nil
	}
	subnets, err := j.networkSubnets(ctx)
	j.access = j.networkAccess(subnets, j.isDualStack() && j.asksForIPv6() && len(j.network.SecurityGroups) > 0)
	return err
}

// specDescribes reports whether the Service's ports are those that the target groups use.
func (j *job) specDescribes(groups []targetGroup) bool {
	return j.spec != nil && len(groups) == len(j.spec.Listeners) && !slices.ContainsFunc(j.spec.Listeners, func(l awsspec.Listener) bool {
		return !slices.ContainsFunc(groups, func(g targetGroup) bool {
			return g.port == l.NodePort && slices.Equal(g.protocol.Transports(), l.Backend.Transports()) && g.probedPort() == j.spec.Health.PortFor(l)
		})
	})
}
