package gce

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/providers/providertest"
)

type lawCloud struct{ *rig }

func (c lawCloud) NewProvider(*testing.T) cloudprovider.LoadBalancer { return c.newProvider() }
func (c lawCloud) Nodes() []*v1.Node                                 { return c.nodes }

func TestLaws(t *testing.T) {
	for name, test := range map[string]struct {
		service *v1.Service
		waits   int
	}{
		"external":                   {newService(1), 0},
		"external local mixed, slow": {newService(1, local, mixed), 1},
		"internal shared":            {newService(1, internal, shareBackend), 0},
		"internal local mixed, slow": {newService(1, internal, local, mixed), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providertest.Run(t, test.service, func(t *testing.T) providertest.Cloud {
				r := newQuickRig(t)
				r.SetSlow(test.waits)
				return lawCloud{r}
			})
		})
	}
}
