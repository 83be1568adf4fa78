package servicecontroller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ballast/ballast/providers"
)

type fault string

const (
	noFault    fault = ""
	refused    fault = "refused"
	answerLost fault = "answer lost"
	throttled  fault = "throttled"
	inProgress fault = "in progress"
	hangs      fault = "hangs, then applies"
	panics     fault = "panics"
	// forbidden is permanent, and no part of the model: a cloud that says so means it.
	forbidden fault = "forbidden"
	denied    fault = "denied"
)

func nextFault(faults *[]fault) (f fault) {
	if len(*faults) > 0 {
		f, *faults = (*faults)[0], (*faults)[1:]
	}
	return f
}

const (
	callLatency     = 200 * time.Millisecond
	inProgressDelay = 7 * time.Second
	hangTime        = 3 * time.Minute
	badAnnotation   = "test/bad"
	// keepAnnotation fails a deletion: with "yes" always, else while there is something to delete.
	keepAnnotation = "test/keep"
)

type balancer struct {
	name  string
	port  int32
	nodes string
}

type cloudCall struct {
	operation, name string
	at              time.Time
	port            int32
	nodes           string
}

// fakeCloud outlives controllers. It notes a violation whenever a promise to providers is broken.
type fakeCloud struct {
	mu          sync.Mutex
	balancers   map[types.UID]balancer
	faults      []fault
	undeletable types.UID
	calls       []cloudCall
	busy        map[string]bool
	mostAtOnce  int
	violations  []string
	// standing are faults that strike every call of an operation.
	standing map[string]fault
	// onBackends sees each ensure and update as it starts, under the lock.
	onBackends func(service *v1.Service, nodes []*v1.Node)
}

func addressOf(uid types.UID) string { return string(uid) + ".lb.test" }

func statusOf(uid types.UID) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: addressOf(uid)}}}
}

func nodeList(nodes []*v1.Node) string {
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return strings.Join(names, ",")
}

func (c *fakeCloud) with(use func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use()
}

func (c *fakeCloud) inject(faults ...fault) { c.with(func() { c.faults = faults }) }

// failAll makes every call of the operations end in f, which may be noFault.
func (c *fakeCloud) failAll(f fault, operations ...string) {
	c.with(func() {
		for _, operation := range operations {
			c.standing[operation] = f
		}
	})
}

func (c *fakeCloud) nodesOf(service *v1.Service) (nodes string) {
	c.with(func() { nodes = c.balancers[service.UID].nodes })
	return nodes
}

// callsOf returns the calls so far with one of the operations.
func (c *fakeCloud) callsOf(operations ...string) (calls []cloudCall) {
	c.with(func() {
		calls = slices.DeleteFunc(slices.Clone(c.calls), func(call cloudCall) bool { return !slices.Contains(operations, call.operation) })
	})
	return calls
}

// plainProvider is one process's connection to the cloud.
type plainProvider struct {
	*fakeCloud
	killed <-chan struct{}
	// deposed is closed when another replica has taken the lease.
	deposed <-chan struct{}
}

func (p plainProvider) do(operation string, service *v1.Service, nodes []*v1.Node, apply func() error) error {
	var f fault
	p.with(func() {
		select {
		case <-p.deposed:
			p.violations = append(p.violations, "a deposed leader called "+operation)
		default:
		}
		if p.onBackends != nil && (operation == "ensure" || operation == "update") {
			p.onBackends(service, nodes)
		}
		if p.busy[service.Name] {
			p.violations = append(p.violations, "two calls at once for "+service.Name)
		}
		call := cloudCall{operation: operation, name: service.Name, at: time.Now(), nodes: nodeList(nodes)}
		if len(service.Spec.Ports) > 0 {
			call.port = service.Spec.Ports[0].Port
		}
		p.busy[service.Name], p.calls, f = true, append(p.calls, call), cmp.Or(nextFault(&p.faults), p.standing[operation])
		p.mostAtOnce = max(p.mostAtOnce, len(p.busy))
	})
	defer p.with(func() { delete(p.busy, service.Name) })

	latency := callLatency
	if f == hangs {
		latency = hangTime
	}
	select {
	case <-p.killed: // the request is on its way, and may land
	case <-p.deposed:
	case <-time.After(latency):
	}
	switch f {
	case refused:
		return errors.New("the cloud is down")
	case forbidden:
		return fmt.Errorf("wrapped: %w", providers.DoNotRetry(errors.New("forbidden")))
	case denied:
		return providers.NeedsAdmin(errors.New("access denied"))
	case throttled:
		return providers.Throttled(errors.New("slow down"))
	case inProgress:
		return api.NewRetryError("not yet", inProgressDelay)
	case panics:
		panic("provider bug")
	}
	var err error
	p.with(func() { err = apply() })
	if f == answerLost {
		return errors.New("the connection was reset")
	}
	return err
}

func (p plainProvider) EnsureLoadBalancer(_ context.Context, _ string, s *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	return statusOf(s.UID), p.do("ensure", s, nodes, func() error {
		if len(s.Finalizers) == 0 && !hasAddress(s) {
			p.violations = append(p.violations, "an ensure before the finalizer for "+s.Name)
		}
		if s.Annotations[badAnnotation] != "" {
			return providers.DoNotRetry(errors.New("bad annotation"))
		}
		p.balancers[s.UID] = balancer{s.Name, s.Spec.Ports[0].Port, nodeList(nodes)}
		return nil
	})
}

func (p plainProvider) UpdateLoadBalancer(_ context.Context, _ string, s *v1.Service, nodes []*v1.Node) error {
	return p.do("update", s, nodes, func() error {
		lb, exists := p.balancers[s.UID]
		if !exists {
			return errors.New("no such load balancer")
		}
		lb.nodes = nodeList(nodes)
		p.balancers[s.UID] = lb
		return nil
	})
}

func (p plainProvider) EnsureLoadBalancerDeleted(_ context.Context, _ string, s *v1.Service) error {
	return p.do("delete", s, nil, func() error {
		_, exists := p.balancers[s.UID]
		if keep := s.Annotations[keepAnnotation]; s.UID == p.undeletable || keep == "yes" || keep != "" && exists {
			return errors.New("deletion protection is on")
		}
		delete(p.balancers, s.UID)
		return nil
	})
}

func (p plainProvider) GetLoadBalancer(_ context.Context, _ string, s *v1.Service) (status *v1.LoadBalancerStatus, exists bool, err error) {
	err = p.do("get", s, nil, func() error {
		_, exists = p.balancers[s.UID]
		return nil
	})
	return statusOf(s.UID), exists, err
}

func (plainProvider) GetLoadBalancerName(_ context.Context, _ string, s *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(s)
}

// ableProvider can also plan and list, as Ballast's own providers do.
type ableProvider struct{ plainProvider }

func (p ableProvider) PlanLoadBalancer(_ context.Context, _ string, s *v1.Service, nodes []*v1.Node) (plan providers.Plan, err error) {
	err = p.do("plan", s, nodes, func() error {
		if p.balancers[s.UID] != (balancer{s.Name, s.Spec.Ports[0].Port, nodeList(nodes)}) {
			plan = providers.Plan{{Action: providers.Modify, Resource: "load balancer"}}
		}
		return nil
	})
	return plan, err
}

func (p ableProvider) ListLoadBalancers(context.Context, string) (owned []providers.Owned, err error) {
	err = p.do("list", &v1.Service{}, nil, func() error {
		for uid, lb := range p.balancers {
			owned = append(owned, providers.Owned{Namespace: "default", Name: lb.name, UID: uid})
		}
		return nil
	})
	return owned, err
}
