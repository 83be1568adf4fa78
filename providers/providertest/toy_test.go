package providertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/providers"
)

// toyCloud maps each resource, named "UID/part", to its owner.
type toyCloud struct {
	flaw              flaw
	owners            map[string]string
	writes, untilFail int
	applied, struck   bool
}

func (c *toyCloud) NewProvider(*testing.T) cloudprovider.LoadBalancer { return &toy{toyCloud: c} }
func (c *toyCloud) Resources() []string                               { return slices.Sorted(maps.Keys(c.owners)) }
func (c *toyCloud) Writes() int                                       { return c.writes }
func (c *toyCloud) Settle()                                           {}

func (c *toyCloud) Nodes() (nodes []*v1.Node) {
	for _, name := range []string{"a", "b", "c"} {
		nodes = append(nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return nodes
}

func (c *toyCloud) FailCall(n int, applied bool) func() bool {
	c.untilFail, c.applied, c.struck = n, applied, false
	return func() bool { c.untilFail = 0; return c.struck }
}

func (c *toyCloud) write(change func()) error {
	c.writes++
	if c.untilFail--; c.untilFail != 0 {
		change()
		return nil
	}
	if c.struck = true; c.applied {
		change()
	}
	return errors.New("injected fault")
}

// toy is a sound provider, but for its cloud's flaw.
type toy struct {
	*toyCloud
	owner string
}

func (p *toy) Attach(host providers.Host) { p.owner = host.Owner }

func (p *toy) GetLoadBalancerName(context.Context, string, *v1.Service) string { return "toy" }

var toyStatus = &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: "toy.example"}}}

func (p *toy) GetLoadBalancer(_ context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	return toyStatus, len(p.observe(service)) > 0, nil
}

func (p *toy) observe(service *v1.Service) []string {
	return slices.DeleteFunc(p.Resources(), func(name string) bool { return !strings.HasPrefix(name, string(service.UID)) })
}

func (p *toy) foreign(service *v1.Service) bool {
	return p.flaw != ignoresOwners && slices.ContainsFunc(p.observe(service), func(name string) bool { return p.owners[name] != p.owner })
}

func root(service *v1.Service) string { return string(service.UID) + "/root" }

func (p *toy) plan(service *v1.Service, nodes []*v1.Node) (plan providers.Plan) {
	have, want := p.observe(service), []string{fmt.Sprintf("%s/port-%d", service.UID, service.Spec.Ports[0].Port), root(service)}
	for _, node := range nodes {
		want = append(want, string(service.UID)+"/"+node.Name)
	}
	for _, name := range want {
		if !slices.Contains(have, name) || p.flaw == rewrites {
			plan = append(plan, providers.Change{Action: providers.Add, Resource: name})
		}
	}
	if len(plan) == 0 && p.flaw == prunesOnlyWhenAdding {
		return nil
	}
	for _, name := range have {
		if !slices.Contains(want, name) {
			plan = append(plan, providers.Change{Action: providers.Remove, Resource: name})
		}
	}
	return plan
}

func (p *toy) apply(plan providers.Plan) error {
	for _, change := range plan {
		err := p.write(func() {
			if p.owners[change.Resource] = p.owner; change.Action == providers.Remove {
				delete(p.owners, change.Resource)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *toy) PlanLoadBalancer(_ context.Context, _ string, service *v1.Service, nodes []*v1.Node) (providers.Plan, error) {
	plan := p.plan(service, nodes)
	if p.flaw == plansByDoing {
		return plan, p.apply(plan)
	}
	return plan, nil
}

func (p *toy) EnsureLoadBalancer(_ context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if p.foreign(service) {
		return nil, errors.New("another owner's")
	}
	if p.flaw == trustsWhatExists && len(p.observe(service)) > 0 {
		return toyStatus, nil
	}
	return toyStatus, p.apply(p.plan(service, nodes))
}

func (p *toy) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	if p.flaw == ignoresNodes {
		return nil
	}
	_, err := p.EnsureLoadBalancer(ctx, "", service, nodes)
	return err
}

func (p *toy) EnsureLoadBalancerDeleted(_ context.Context, _ string, service *v1.Service) error {
	doomed := p.observe(service)
	switch {
	case p.foreign(service), p.flaw == findsPartsByRoot && !slices.Contains(doomed, root(service)):
		return nil
	case p.flaw == deletesEverything:
		doomed = p.Resources()
	case p.flaw == leavesAPart && len(doomed) > 0:
		doomed = doomed[1:]
	}
	var plan providers.Plan
	for _, name := range slices.Backward(doomed) { // the root first
		plan = append(plan, providers.Change{Action: providers.Remove, Resource: name})
	}
	return p.apply(plan)
}
