package gce

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/utils/ptr"

	"github.com/ballast/ballast/internal/extension"
	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

const providerName = "gce"

func init() {
	cloudprovider.RegisterCloudProvider(providerName, func(config io.Reader) (cloudprovider.Interface, error) {
		return newProvider(config)
	})
}

type provider struct {
	config  config
	link    extension.Link
	builder cloudprovider.ControllerClientBuilder

	// firstPause is the shortest wait before a resend; now is the clock.
	firstPause time.Duration
	now        func() time.Time
	// transport is nil for the default one.
	transport http.RoundTripper

	env       lazy[*environment]
	kube      lazy[kubernetes.Interface]
	clusterID lazy[string]

	memory  memory
	sharing sharing
	vmIndex vmIndex
	denials denials
}

var _ interface {
	cloudprovider.Interface
	cloudprovider.LoadBalancer
	cloudprovider.InstancesV2
	providers.Attacher
	providers.Planner
	providers.Lister
	providers.NodeSelector
	providers.Successor
	extension.Connector
	extension.Lister
} = (*provider)(nil)

// newProvider makes no call: what must be looked up is, on first use.
func newProvider(file io.Reader) (*provider, error) {
	config, err := readConfig(file)
	if err != nil {
		return nil, err
	}
	return &provider{config: config, firstPause: 500 * time.Millisecond, now: time.Now}, nil
}

func (p *provider) Initialize(builder cloudprovider.ControllerClientBuilder, _ <-chan struct{}) {
	p.builder = builder
}

func (p *provider) Attach(host providers.Host) { p.link.Host = host }

func (p *provider) Connect(controller extension.Controller) { p.link.Controller = controller }

func (p *provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p, true }
func (p *provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return p, true }
func (*provider) Instances() (cloudprovider.Instances, bool)         { return nil, false }
func (*provider) Zones() (cloudprovider.Zones, bool)                 { return nil, false }
func (*provider) Clusters() (cloudprovider.Clusters, bool)           { return nil, false }
func (*provider) Routes() (cloudprovider.Routes, bool)               { return nil, false }
func (*provider) ProviderName() string                               { return providerName }
func (*provider) HasClusterID() bool                                 { return true }

func (*provider) InheritedClasses() []string {
	return []string{gcespec.ExternalClass, gcespec.InternalClass}
}

func (*provider) InheritedFinalizers() []string {
	return []string{gcespec.ExternalFinalizer, gcespec.InternalFinalizer}
}

// NodeSelector refuses where the Service alone decides. Where it depends on what
// is in the cloud, the sync refuses.
func (p *provider) NodeSelector(service *v1.Service) (labels.Selector, error) {
	scheme, exact := gcespec.SchemeOf(service)
	if !exact || p.leftToIngressGCE(service, scheme) {
		return nil, nil
	}
	return nil, gcespec.CheckNodeSelector(service, scheme)
}

func (*provider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return nameForUID(service.UID)
}

func (p *provider) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	s, err := p.newSession(ctx, service)
	if err != nil {
		return nil, false, err
	}
	rule, err := s.getRule(ctx, s.name)
	switch {
	case err != nil:
		return nil, false, err
	case rule == nil && gcespec.HasFinalizer(service):
		// An interrupted deletion may have left the other parts.
		return &v1.LoadBalancerStatus{}, true, nil
	case rule == nil:
		marker, err := s.getMarker(ctx)
		if marker == nil || s.foreign(marker.labels) {
			return nil, false, err
		}
		return &v1.LoadBalancerStatus{}, true, nil
	case s.madeByIngressGCE(rule) || s.foreign(rule.Labels):
		return nil, false, nil
	}
	return statusOf(rule.IPAddress), true, nil
}

func statusOf(ip string) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: ip, IPMode: ptr.To(v1.LoadBalancerIPModeVIP)}}}
}

func (p *provider) PlanLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (providers.Plan, error) {
	s, err := p.newSession(ctx, service)
	if err != nil {
		return nil, err
	}
	if err := s.plan(ctx, nodes); err != nil {
		return nil, s.withTrafficState(err)
	}
	return s.changes(), nil
}

func (p *provider) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	s, err := p.beginWriting(ctx, service)
	if err != nil {
		return nil, err
	}
	defer s.end(ctx)
	if err := s.withTrafficState(s.ensure(ctx, nodes)); err != nil {
		return nil, err
	}
	return statusOf(s.ip), nil
}

func (p *provider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	s, err := p.beginWriting(ctx, service)
	if err != nil {
		return err
	}
	defer s.end(ctx)
	if done, err := s.updateFromMemory(ctx, nodes); done || err != nil {
		return s.withTrafficState(err)
	}
	return s.withTrafficState(s.ensureOrFollow(ctx, nodes))
}

func (p *provider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	s, err := p.beginWriting(ctx, service)
	if err != nil {
		return err
	}
	defer s.end(ctx)
	if err := s.planDeletion(ctx); err != nil {
		return err
	}
	if err := s.steps.Apply(ctx); err != nil {
		return fmt.Errorf("deleting load balancer %s: %w", s.name, err)
	}
	s.record = record{}
	s.memory.setZones(service.UID, nil)
	return nil
}
