package local

import (
	"context"
	"errors"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/providers"
)

// entry is one load balancer in the state file.
type entry = localproxy.LoadBalancer

// directory is *localproxy.Dir, which tests wrap to inject faults.
type directory interface {
	Lock(context.Context) (unlock func(), err error)
	Load() (localproxy.State, error)
	Save(localproxy.State) error
	Running() (bool, error)
	Start(context.Context) (localproxy.Report, error)
	Reload(context.Context) (localproxy.Report, error)
	Status(context.Context) (localproxy.Report, error)
}

type balancers struct {
	pool       pool
	dir        directory
	writer     writer
	host       providers.Host
	stop       <-chan struct{}
	supervised sync.Once
}

var _ interface {
	cloudprovider.LoadBalancer
	providers.Attacher
	providers.Planner
	providers.Lister
} = (*balancers)(nil)

var errDryRun = errors.New("a dry run changes nothing")

func newBalancers(addresses pool, dir directory) *balancers {
	return &balancers{pool: addresses, dir: dir, writer: writer{dir: dir}}
}

// Attach implements providers.Attacher.
func (b *balancers) Attach(host providers.Host) {
	b.host = host
	if !host.DryRun {
		b.startSupervising()
	}
}

func (b *balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b *balancers) GetLoadBalancer(_ context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	state, err := b.dir.Load()
	if err != nil {
		return nil, false, err
	}
	current := find(state, service)
	if err := b.checkOwner(current); current == nil || errors.Is(err, ownership.ErrForeign) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	return statusOf(current), true, nil
}

func (b *balancers) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	served, err := b.write(ctx, service, func(current *entry, held holders) (*entry, error) {
		return b.desire(ctx, service, nodes, current, held)
	})
	if err != nil {
		return nil, err
	}
	return statusOf(served), nil
}

// UpdateLoadBalancer leaves the Service unparsed, so that a load balancer
// follows the nodes even while its Service is rejected.
func (b *balancers) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	_, err := b.write(ctx, service, func(current *entry, held holders) (*entry, error) {
		if current == nil {
			return b.desire(ctx, service, nodes, nil, held)
		}
		updated := *current
		updated.Backends = backendsOf(ctx, nodes)
		return &updated, nil
	})
	return err
}

func (b *balancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	if unused, err := b.unused(); unused || err != nil {
		return err
	}
	_, err := b.write(ctx, service, func(*entry, holders) (*entry, error) { return nil, nil })
	if errors.Is(err, ownership.ErrForeign) {
		return nil
	}
	return err
}

// unused spares a deletion from making the directory only to find it empty.
func (b *balancers) unused() (bool, error) {
	state, err := b.dir.Load()
	if err != nil || len(state.LoadBalancers) > 0 {
		return false, err
	}
	running, err := b.dir.Running()
	return !running, err
}

// ListLoadBalancers implements providers.Lister.
func (b *balancers) ListLoadBalancers(context.Context, string) ([]providers.Owned, error) {
	if b.host.Owner == "" {
		return nil, fmt.Errorf("listing load balancers without an owner ID: %w", errors.ErrUnsupported)
	}
	state, err := b.dir.Load()
	var owned []providers.Owned
	for _, lb := range state.LoadBalancers {
		if lb.Owner == b.host.Owner {
			owned = append(owned, providers.Owned{Namespace: lb.Namespace, Name: lb.Name, UID: types.UID(lb.UID)})
		}
	}
	return owned, err
}

func (b *balancers) write(ctx context.Context, service *v1.Service, decide decision) (*entry, error) {
	if b.host.DryRun {
		return nil, errDryRun
	}
	b.startSupervising() // the stock controller never calls Attach
	return b.writer.submit(ctx, service, func(current *entry, held holders) (*entry, error) {
		if err := b.checkOwner(current); err != nil {
			return nil, err
		}
		desired, err := decide(current, held)
		if err != nil || desired == nil {
			return nil, err
		}
		return desired, validate(desired)
	})
}

func (b *balancers) checkOwner(current *entry) error {
	if current == nil {
		return nil
	}
	return ownership.Check("the load balancer at "+current.Address.String(), current.Owner, b.host.Owner)
}

// validate keeps one Service's fault from failing the write that it shares.
func validate(lb *entry) error {
	if err := lb.Validate(); err != nil {
		return fmt.Errorf("the load balancer cannot be served: %w", err)
	}
	return nil
}

func find(state localproxy.State, service *v1.Service) *entry {
	if lb, ok := state.Find(string(service.UID)); ok {
		return &lb
	}
	return nil
}

func statusOf(lb *entry) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: lb.Address.String(), IPMode: new(v1.LoadBalancerIPModeProxy)}}}
}
