package gce

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

var updateGolden = flag.Bool("update", false, "rewrite the files in testdata")

// TestGoldenPlans follows a Service through its edits, and ends with what it is made of.
func TestGoldenPlans(t *testing.T) {
	type step struct {
		name string
		edit edit
	}
	manyPorts := func(s *v1.Service) {
		s.Spec.Ports = nil
		for _, port := range []int32{443, 80, 81, 82, 8080, 9090} {
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Protocol: v1.ProtocolTCP, Port: port})
		}
	}
	common := []step{
		{"source ranges", func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.7/24"} }},
		{"six ports", manyPorts}, {"affinity", clientIP}, {"policy Local", local}, {"TCP and UDP", mixed}, {"UDP alone", udp}, {"policy Cluster", cluster},
	}
	for name, story := range map[string][]step{
		"external": append([]step{{"create", annotate(tierKey, "Standard")}}, common...),
		"internal": append(append([]step{{"create", internal}}, common...), step{"global access", annotate(globalKey, "true")}, step{"share", shareBackend}),
	} {
		t.Run(name, func(t *testing.T) {
			r, service := newRig(t), newService(1)
			var got strings.Builder
			for _, step := range story {
				step.edit(service)
				fmt.Fprintf(&got, "# %s\n%s\n\n", step.name, r.plan(service))
				r.must(r.ensure(service))
				r.wantSettled(service)
			}
			r.want(service, []*v1.Node{r.nodes[0], r.AddVM("us-central1-c", "node-4")})
			fmt.Fprintf(&got, "# other nodes\n%s\n\n", r.plan(service))
			r.must(r.update(service))
			r.wantSettled(service)
			fmt.Fprintf(&got, "# resources\n%s\n", strings.Join(r.Resources(), "\n"))

			path, text := "testdata/"+name+".golden", strings.ReplaceAll(got.String(), webName, "LB")
			if *updateGolden {
				r.must(os.WriteFile(path, []byte(text), 0o644))
			}
			want, err := os.ReadFile(path)
			r.must(err)
			same(t, path, text, string(want))
		})
	}
}
