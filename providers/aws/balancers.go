package aws

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/internal/extension"
	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

// balancers is the provider's cloudprovider.LoadBalancer.
type balancers struct {
	*account
	link     extension.Link
	memories memories

	machines     *machines
	firewall     *firewall
	subnets      *shared[[]subnet]
	publicRoutes *shared[publicRoutes]
	targetGroups *shared[[]targetGroup]
}

var _ interface {
	cloudprovider.LoadBalancer
	providers.Attacher
	providers.Planner
	providers.Lister
	providers.NodeSelector
	extension.Connector
	extension.Lister
} = (*balancers)(nil)

func newBalancers(a *account) *balancers {
	return &balancers{
		account:      a,
		machines:     &machines{account: a, known: map[string]machine{}},
		firewall:     newFirewall(a),
		subnets:      newShared(a.now, a.readSubnets),
		publicRoutes: newShared(a.now, a.readPublicRoutes),
		targetGroups: newShared(a.now, func(ctx context.Context) ([]targetGroup, error) { return a.readTargetGroups(ctx, nil) }),
	}
}

func (b *balancers) Connect(controller extension.Controller) { b.link.Controller = controller }

func (b *balancers) Attach(host providers.Host) {
	b.link.Host = host
	b.readOnly.Store(host.DryRun)
}

func (*balancers) NodeSelector(service *v1.Service) (labels.Selector, error) {
	return awsspec.NodeSelector(service)
}

func (*balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b *balancers) GetLoadBalancer(ctx context.Context, clusterName string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	if isElsewhere(service) {
		return nil, false, nil
	}
	j := b.newJob(clusterName, service, &memory{})
	if err := j.find(ctx); err != nil || j.existing() == "" {
		return nil, false, explain(err)
	}
	return j.status(), true, nil
}

func (b *balancers) PlanLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) (providers.Plan, error) {
	if isElsewhere(service) {
		return nil, b.leaveElsewhere(ctx, clusterName, service)
	}
	j := b.newJob(clusterName, service, b.memories.peek(service.UID))
	if err := j.plan(ctx, nodes); err != nil {
		return nil, explain(err)
	}
	plan := j.changes()
	if len(plan) > 0 {
		j.memory.backends = nil
	}
	return plan, nil
}

func (b *balancers) EnsureLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if isElsewhere(service) {
		return nil, b.leaveElsewhere(ctx, clusterName, service)
	}
	j := b.newJob(clusterName, service, b.memories.of(service.UID))
	if err := j.reportOutage(j.ensure(ctx, nodes)); err != nil {
		return nil, err
	}
	status := j.status()
	if len(status.Ingress) == 0 {
		return nil, inProgress("load balancer %s has no address yet", j.names.balancer)
	}
	return status, nil
}

func (b *balancers) UpdateLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) error {
	if isElsewhere(service) {
		return cloudprovider.ImplementedElsewhere
	}
	j := b.newJob(clusterName, service, b.memories.of(service.UID))
	if err := j.planUpdate(ctx, nodes); err != nil {
		return j.withLastVerdict(explain(err))
	}
	return j.withLastVerdict(j.apply(ctx))
}

func (b *balancers) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *v1.Service) error {
	if service.UID == "" {
		return errors.New("a Service without a UID has no load balancer to find")
	}
	j := b.newJob(clusterName, service, b.memories.of(service.UID))
	j.memory.backends = nil
	if err := j.planDeletion(ctx); err != nil {
		return explain(err)
	}
	if err := j.apply(ctx); err != nil {
		return err
	}
	b.memories.forget(service.UID)
	return nil
}
