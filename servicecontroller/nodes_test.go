package servicecontroller

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/condition"
)

func TestFlapCostsNoCall(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving("web")
		writes := w.writes()
		taint := func(taints ...v1.Taint) { w.api.editNode("a", func(n *v1.Node) { n.Spec.Taints = taints }) }
		w.api.editNode("a", ready(false))
		w.pass(5 * time.Second)
		taint(v1.Taint{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute})
		w.pass(4 * time.Second)
		w.api.editNode("a", ready(true))
		w.pass(5 * time.Second) // the taint trails the condition, past the first ten seconds
		taint()
		w.pass(time.Minute)
		want(t, "writes", w.writes(), writes)

		w.api.editNode("a", ready(false))
		w.pass(12 * time.Second)
		want(t, "event", strings.Join(w.messages("UpdatedLoadBalancer"), "|"), "Updated load balancer: removed a: not ready (1/2 nodes: 1 not ready)")
	})
}

func TestFirstNodeEndsAnyBackoff(t *testing.T) {
	for _, refusal := range []fault{refused, forbidden} {
		story(t, func(t *testing.T, w *world) {
			w.api.editNode("a", cordoned(true))
			w.api.editNode("b", ready(false))
			w.cloud.inject(refusal)
			w.serving("web")
			want(t, "ensures", len(w.cloud.callsOf("ensure")), 1)
			want(t, "reason", w.reason("web"), condition.NoEligibleNodes)
			want(t, "failure events", len(w.messages("SyncLoadBalancerFailed")), 0)
			w.api.editNode("b", ready(true))
			w.pass(2 * callLatency)
			want(t, "reason", w.reason("web"), condition.Ready)
		})
	}
}

func TestBurstOfNodesCostsOnePass(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving(numbered("web", 20)...)
		for _, name := range numbered("node", 50) {
			w.api.editNode(name)
			w.pass(100 * time.Millisecond)
		}
		w.pass(time.Minute)
		want(t, "updates", len(w.cloud.callsOf("update")), 20)
	})
}

func TestTrickleOfNodesCostsFewUpdates(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving("web")
		for _, name := range numbered("node", 100) {
			w.api.editNode(name)
			w.pass(3 * time.Second)
		}
		w.pass(time.Minute)
		updates := w.cloud.callsOf("update")
		if len(updates) > 25 {
			t.Fatalf("100 nodes cost %d updates", len(updates))
		}
		for i := 1; i < len(updates); i++ {
			if !strings.HasPrefix(updates[i].nodes, updates[i-1].nodes) {
				t.Fatalf("update %d undid the one before", i)
			}
		}
		want(t, "nodes", strings.Count(updates[len(updates)-1].nodes, ",")+1, 102)

		// A node that leaves or returns is not paced.
		for i, cordon := range []bool{true, false} {
			w.api.editNode("a", cordoned(cordon))
			w.pass(2 * time.Second)
			want(t, "updates", len(w.cloud.callsOf("update")), len(updates)+i+1)
		}
	})
}

func TestMisspeltSelectorGetsOneHint(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.api.create("web", annotated("ballast.dev/nodeselector", "pool=edge"))
		w.serving()
		w.kill()
		w.serving()
		want(t, "warnings", strings.Join(w.messages("LoadBalancerWarning"), "|"),
			"annotation ballast.dev/nodeselector is unknown and has no effect; did you mean ballast.dev/node-selector?")
	})
}
