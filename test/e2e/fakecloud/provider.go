package fakecloud

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ballast/ballast/providers"
)

// RetryAfter is the delay that the InProgress fault asks for.
const RetryAfter = 100 * time.Millisecond

// Provider has cloudprovider.LoadBalancer and none of Ballast's optional interfaces.
type Provider struct {
	url   string
	stock bool

	mu      sync.Mutex
	running int
	byName  map[string]int
}

// NewProvider forwards every call to the Cloud at url.
func NewProvider(url string, stock bool) cloudprovider.Interface {
	return &Provider{url: url, stock: stock, byName: map[string]int{}}
}

func (p *Provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (p *Provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return p, true }
func (p *Provider) Instances() (cloudprovider.Instances, bool)       { return nil, false }
func (p *Provider) InstancesV2() (cloudprovider.InstancesV2, bool)   { return nil, false }
func (p *Provider) Zones() (cloudprovider.Zones, bool)               { return nil, false }
func (p *Provider) Clusters() (cloudprovider.Clusters, bool)         { return nil, false }
func (p *Provider) Routes() (cloudprovider.Routes, bool)             { return nil, false }
func (p *Provider) ProviderName() string                             { return "fake" }
func (p *Provider) HasClusterID() bool                               { return true }

func (p *Provider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (p *Provider) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	status, err := p.forward(ctx, Call{Operation: Get, Service: service})
	return status, status != nil, err
}

func (p *Provider) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	return p.forward(ctx, Call{Operation: Ensure, Service: service, Nodes: nodes})
}

func (p *Provider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	_, err := p.forward(ctx, Call{Operation: Update, Service: service, Nodes: nodes})
	return err
}

func (p *Provider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	_, err := p.forward(ctx, Call{Operation: Delete, Service: service})
	return err
}

// count is kept here because the Cloud learns late that a call was given up.
func (p *Provider) count(name string, change int) (running, forName int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running += change
	p.byName[name] += change
	return p.running, p.byName[name]
}

func (p *Provider) forward(ctx context.Context, call Call) (*v1.LoadBalancerStatus, error) {
	call.ByStock = p.stock
	call.Running, call.RunningForName = p.count(call.Service.Name, 1)
	defer p.count(call.Service.Name, -1)
	if _, deaf := call.Service.Annotations[DeafAnnotation]; deaf {
		ctx = context.WithoutCancel(ctx)
	}
	body, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer reply
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	return answer.Status, answer.act()
}

// ownPermanentError is how a provider that does not import Ballast refuses a Service.
type ownPermanentError struct{ error }

func (ownPermanentError) DoNotRetry() bool { return true }

func (r reply) act() error {
	cause := errors.New(r.Cause)
	switch r.Fault {
	case Fail, LostAnswer:
		return cause
	case Reject:
		return fmt.Errorf("fake cloud: %w", providers.DoNotRetry(cause))
	case RejectByMethod:
		return errors.Join(errors.New("fake cloud"), fmt.Errorf("checking: %w", ownPermanentError{cause}))
	case InProgress:
		return fmt.Errorf("fake cloud: %w", api.NewRetryError(r.Cause, RetryAfter))
	case Throttle:
		return providers.Throttled(cause)
	case Elsewhere:
		return cloudprovider.ImplementedElsewhere
	case WrappedElsewhere:
		return fmt.Errorf("fake cloud: %w", cloudprovider.ImplementedElsewhere)
	case Panic:
		panic(r.Cause)
	default:
		return nil
	}
}
