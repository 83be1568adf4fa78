package aws

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/fakeaws"
	"github.com/ballast/ballast/providers/providertest"
)

func TestLaws(t *testing.T) {
	for name, c := range map[string]struct {
		service *v1.Service
		global  []string
	}{
		"network with a managed group and the shared probe": {
			withUDP(nlb(1, "cross-zone-load-balancing-enabled=true")),
			[]string{"NLBSecurityGroupMode = Managed", "ClusterServiceLoadBalancerHealthProbeMode = Shared"},
		},
		"classic with TLS and PROXY protocol": {
			service: service(1, "ssl-cert="+certificate, "ssl-ports=https", "ssl-negotiation-policy=ELBSecurityPolicy-1", "proxy-protocol=*"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providertest.Run(t, c.service, func(t *testing.T) providertest.Cloud { return newWorld(t, c.global...) })
		})
	}
}

func TestLawsWithASharedClassicGroup(t *testing.T) {
	t.Parallel()
	providertest.Run(t, service(1), func(t *testing.T) providertest.Cloud {
		w := newWorld(t, "ElbSecurityGroup = sg-shared")
		w.PutGroup("sg-shared", nil)
		return w
	})
}

func TestEveryListIsPaged(t *testing.T) {
	w := newWorld(t, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	w.SetLimits(func(l *fakeaws.Limits) { l.PageSize = 1 })
	services := []*v1.Service{nlb(1), nlb(2), service(3), service(4)}
	for _, s := range services {
		w.ensure(s)
	}
	w.want(nameOf(services[1])+" subnet subnet-publicb", "targetgroup TCP/30005 target i-2")
	w.restart(owner)
	if owned, err := w.balancers.ListLoadBalancers(w.ctx(), clusterName); err != nil || len(owned) != len(services) {
		t.Errorf("listed %v, %v", owned, err)
	}
	for _, s := range services {
		w.wantSettled(s)
		w.delete(orphan(s))
	}
	w.wantResources(w.empty)
}
