package servicecontroller

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/internal/extension"
	"github.com/ballast/ballast/providers"
)

// markingProvider marks what it makes, as Ballast's own providers do.
type markingProvider struct {
	ableProvider
	link  extension.Link
	marks map[types.UID]extension.Marks
}

// marking returns the cloud's marks, which the cloud's lock guards.
func (w *world) marking() map[types.UID]extension.Marks {
	marks := map[types.UID]extension.Marks{}
	w.wrap = func(p plainProvider) cloudprovider.LoadBalancer {
		return &markingProvider{ableProvider: ableProvider{p}, marks: marks}
	}
	return marks
}

func (p *markingProvider) Attach(host providers.Host)              { p.link.Host = host }
func (p *markingProvider) Connect(controller extension.Controller) { p.link.Controller = controller }

func (p *markingProvider) EnsureLoadBalancer(ctx context.Context, cluster string, s *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	p.with(func() { p.marks[s.UID] = p.link.Marks() })
	return p.ableProvider.EnsureLoadBalancer(ctx, cluster, s, nodes)
}

func (p *markingProvider) DescribeOwned(ctx context.Context, cluster string) (listed []extension.LoadBalancer, err error) {
	all, err := p.ListLoadBalancers(ctx, cluster)
	p.with(func() {
		for _, owned := range all {
			if marks := p.marks[owned.UID]; marks.Owner == p.link.Marks().Owner {
				listed = append(listed, extension.LoadBalancer{Owned: owned, ClusterUID: marks.ClusterUID, CloudName: "lb-" + string(owned.UID), Address: addressOf(owned.UID)})
			}
		}
	})
	return listed, err
}

func TestMismatchIsDeletedUnlessAnotherClusterMadeIt(t *testing.T) {
	for _, c := range []struct {
		name, mark, ours string
		spared           bool
	}{
		{"another cluster's", "other", "cluster", true},
		{"ours", "cluster", "cluster", false},
		{"unmarked", "", "cluster", false},
		{"our own UID is unknown", "other", "", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			story(t, func(t *testing.T, w *world) {
				w.opts.ownerID, w.opts.orphans, w.api.clusterUID = "copied", deleteOrphans, c.ours
				marks := w.marking()
				for _, name := range []string{"web", "later", "none"} {
					w.cloud.balancers[types.UID(name)], marks[types.UID(name)] = balancer{name: name}, extension.Marks{Owner: "copied", ClusterUID: c.mark}
				}
				w.serving("web")
				w.api.create("later")
				w.pass(time.Hour)
				want(t, "reason", w.reason("web")+w.reason("later"), condition.Ready+condition.Ready)
				want(t, "deletions", len(w.cloud.callsOf("delete")) == 0, c.spared)
				if !c.spared {
					want(t, "load balancers", len(w.cloud.balancers), 2)
					return
				}
				want(t, "reports", len(w.messages("OrphanedLoadBalancer")), 3)
				want(t, "orphans", w.controller.census().Orphans, 3)
				wantParts(t, strings.Join(w.messages("OrphanedLoadBalancer"), "|"), "lb-web at web.lb.test", "another cluster")
			})
		})
	}
}

func TestOrphanIsNamed(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.cloud.balancers["earlier"], w.marking()["earlier"] = balancer{name: "web"}, extension.Marks{Owner: "cluster"}
		w.serving()
		w.wantOne(t, "OrphanedLoadBalancer", "load balancer lb-earlier at earlier.lb.test")
	})
}

func TestClusterUIDThatWasRefusedIsAskedForAgain(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		marks := w.marking()
		w.cloud.balancers["earlier"], marks["earlier"] = balancer{name: "gone"}, extension.Marks{Owner: "cluster"}
		w.api.clusterUID = ""
		w.serving("web")
		want(t, "reason", w.reason("web"), condition.Ready)
		w.pass(time.Hour)
		w.api.with(func() { w.api.clusterUID = "cluster" })
		w.pass(61 * time.Second)
		want(t, "marks", marks[w.api.get("web").UID], extension.Marks{Owner: "cluster", ClusterUID: "cluster"})
		w.wantOne(t, "OrphanedLoadBalancer")
	})
}

func TestOneRefusalAtStartUpCostsNoProviderItsOwner(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.marking()
		w.api.clusterUID = ""
		w.start()
		w.pass(time.Millisecond)
		w.api.with(func() { w.api.clusterUID = "cluster" })
		w.pass(time.Minute)
		want(t, "owner", w.controller.balancer.(*markingProvider).link.Host.Owner, "cluster")
	})
}

func TestDryRunShowsWhatTheSweepWouldDelete(t *testing.T) {
	for mode, summary := range map[orphanMode]string{reportOrphans: "3 would change", deleteOrphans: "4 would change"} {
		story(t, func(t *testing.T, w *world) {
			w.opts.orphans = mode
			marks := w.marking()
			w.api.create("replaced")
			w.api.create("unwanted", func(s *v1.Service) { s.Spec.Type, s.UID = v1.ServiceTypeClusterIP, "unwanted" })
			for name, cluster := range map[string]string{"replaced": "cluster", "unwanted": "", "orphan": "", "foreign": "other"} {
				w.cloud.balancers[types.UID(name)], marks[types.UID(name)] = balancer{name: name}, extension.Marks{Owner: "cluster", ClusterUID: cluster}
			}
			c := newController(w.opts, w.wrap(plainProvider{fakeCloud: w.cloud}), w.api, nil, "")
			defer c.stop()
			want(t, "attached", c.learnClusterUID(t.Context()) && c.attach(t.Context()), true)
			var out bytes.Buffer
			services := slices.Collect(maps.Values(w.api.services))
			c.previewAll(t.Context(), &out, services, c.previewSweep(t.Context(), &sweepPreview{}, services), nil)
			wantParts(t, out.String(), "default/replaced: remove load balancer lb-replaced", "default/unwanted: remove load balancer lb-unwanted",
				"default/foreign: warning: The load balancer lb-foreign", "lb-orphan", summary)
			want(t, "writes", w.writes(), 0)
		})
	}
}

func TestRetryNowEndsABackoff(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.cloud.failAll(denied, "ensure")
		w.serving("web")
		w.pass(time.Hour)
		w.cloud.failAll(noFault, "ensure")
		w.controller.RetryNow(keyOf(w.api.get("web")))
		w.pass(time.Second)
		want(t, "reason", w.reason("web"), condition.Ready)
	})
}
