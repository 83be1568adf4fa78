package servicecontroller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/providers"
)

// These stories are about time and order, which a real API server cannot pin down.

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s%03d", prefix, i))
	}
	return names
}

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

func TestBackoffGrowsToItsLimit(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.opts.maxRetryDelay = time.Minute
		w.cloud.inject(slices.Repeat([]fault{refused}, 12)...)
		w.serving("web")
		want(t, "reason", w.reason("web"), condition.ProviderError)
		w.pass(10 * time.Minute)
		calls := w.cloud.callsOf("ensure")
		want(t, "attempts", len(calls), 13)
		gap := func(i int) time.Duration { return calls[i+1].at.Sub(calls[i].at) - callLatency }
		if gap(0) >= time.Second || gap(11) < 30*time.Second || gap(11) > time.Minute {
			t.Fatalf("the first wait was %s and the last %s", gap(0), gap(11))
		}
		want(t, "reason", w.reason("web"), condition.Ready)
	})
}

func TestRetryErrorIsHonouredOnEveryCall(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.opts.verifyPeriod = 0
		w.start()
		for _, c := range []struct {
			operation string
			cause     func()
		}{
			{"ensure", func() { w.api.create("web") }},
			{"update", func() { w.api.editNode("c") }},
			{"delete", func() { w.api.delete("web") }},
		} {
			w.cloud.inject(inProgress)
			c.cause()
			w.pass(time.Minute)
			calls := w.cloud.callsOf(c.operation)
			want(t, c.operation+" calls", len(calls), 2)
			want(t, c.operation+" gap", calls[1].at.Sub(calls[0].at), callLatency+inProgressDelay)
		}
		want(t, "warnings", len(w.messages("SyncLoadBalancerFailed", "UpdateLoadBalancerFailed", "DeleteLoadBalancerFailed")), 0)
	})
}

func TestRejectedEditFollowsNodesByTheAppliedService(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving("web")
		w.api.edit("web", func(s *v1.Service) {
			annotated(badAnnotation, "yes")(s)
			annotated(providers.NodeSelectorAnnotation, "kubernetes.io/os!=windows,!gpu")(s)
			onPort(81)(s)
		})
		w.pass(time.Minute)
		w.api.editNode("c", func(n *v1.Node) { n.Labels["gpu"] = "yes" })
		w.pass(time.Hour)
		want(t, "ensures", len(w.cloud.callsOf("ensure")), 2)
		want(t, "warnings", len(w.messages("SyncLoadBalancerFailed")), 1)
		updates := w.cloud.callsOf("update")
		want(t, "updates", len(updates), 1)
		want(t, "update", fmt.Sprint(updates[0].port, updates[0].nodes), "80a,b,c")
		want(t, "reason", w.reason("web"), condition.Rejected)
	})
}

func TestPermanentUpdateErrorHoldsForItsNodesOnly(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.opts.verifyPeriod = 0
		w.serving("web")
		w.cloud.inject(forbidden)
		w.api.editNode("c")
		w.pass(time.Hour)
		want(t, "updates", len(w.cloud.callsOf("update")), 1)
		want(t, "reason", w.reason("web"), condition.Rejected)
		w.api.deleteNode("c") // back to the old nodes, but the cloud's state is unknown
		w.pass(time.Minute)
		want(t, "updates", len(w.cloud.callsOf("update")), 2)
		want(t, "reason", w.reason("web"), condition.Ready)
	})
}

func TestFailingEnsureDoesNotFreezeBackends(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving("web")
		w.cloud.inject(slices.Repeat([]fault{refused}, 100)...)
		w.api.edit("web", onPort(81))
		w.pass(20 * time.Minute)
		w.api.editNode("c")
		w.pass(2 * time.Second)
		want(t, "nodes of the update", w.cloud.callsOf("update")[0].nodes, "a,b,c")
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

func TestNewWorkGoesAheadOfARestartsBacklog(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.opts.workers, w.opts.verifyPeriod = 2, 0
		w.serving(numbered("old", 200)...)
		w.kill()
		writes := w.writes()
		w.start()
		w.pass(3 * time.Second)
		want(t, "writes besides ensures", w.writes()-len(w.cloud.callsOf("ensure")), writes-200)
		w.api.create("new")
		w.pass(callLatency * 3 / 2)
		want(t, "reason", w.reason("new"), condition.Ready)
		w.pass(time.Minute)
		want(t, "ensures", len(w.cloud.callsOf("ensure")), 401)
		want(t, "calls at once", w.cloud.mostAtOnce, 2)
	})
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

func TestHungCall(t *testing.T) {
	for workers, othersGoOn := range map[int]bool{1: false, 2: true} {
		story(t, func(t *testing.T, w *world) {
			w.opts.workers = workers
			w.cloud.inject(hangs)
			w.serving("stuck")
			w.api.create("other")
			w.pass(30 * time.Second)
			want(t, "the stuck Service", w.reason("stuck"), condition.ProviderError)
			want(t, "the other Service is ready", w.reason("other") == condition.Ready, othersGoOn)
			want(t, "healthy", w.controller.Check(nil) == nil, othersGoOn)
			w.pass(hangTime)
			want(t, "reasons", w.reason("stuck")+w.reason("other"), "ReadyReady")
			want(t, "health", w.controller.Check(nil), nil)
			want(t, "calls at once", w.cloud.mostAtOnce, workers)
		})
	}
}

func TestChecksAreSpreadOverThePeriod(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving(numbered("web", 300)...)
		w.pass(time.Hour)
		perMinute := map[int]int{}
		for _, call := range w.cloud.callsOf("get") {
			perMinute[call.at.Minute()]++
		}
		for minute := 2; minute < 60; minute++ {
			if count := perMinute[minute]; count < 15 || count > 45 {
				t.Fatalf("minute %d had %d checks, where 30 is even", minute, count)
			}
		}
	})
}

func TestOrphans(t *testing.T) {
	for mode, left := range map[orphanMode]int{reportOrphans: 2, deleteOrphans: 1} {
		story(t, func(t *testing.T, w *world) {
			w.able, w.opts.orphans = true, mode
			w.serving("gone", "replaced")
			w.kill()
			for _, name := range []string{"gone", "replaced"} {
				w.api.edit(name, func(s *v1.Service) { s.Finalizers = nil })
				w.api.delete(name)
			}
			w.serving("replaced")
			calls := w.cloud.callsOf("ensure", "delete")[2:]
			want(t, "calls", fmt.Sprint(len(calls), calls[0].operation, calls[0].name), "2deletereplaced")
			want(t, "orphans", w.controller.census().Orphans, 1)
			w.pass(time.Hour)
			want(t, "load balancers", len(w.cloud.balancers), left)
			want(t, "reports", len(w.messages("OrphanedLoadBalancer")), 1)
		})
	}
}

func TestSweepDoesNotTrustALaggingCache(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.able, w.opts.orphans, w.opts.orphanGrace = true, deleteOrphans, 0
		w.serving()
		w.api.lag()
		w.api.create("unseen")
		w.cloud.with(func() { w.cloud.balancers[w.api.get("unseen").UID] = balancer{name: "unseen"} })
		w.pass(time.Hour)
		want(t, "writes", w.writes(), 0)
	})
}

func TestFightOverTheStatusIsPaced(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.serving("web")
		patches := w.api.patchCount()
		for range 100 {
			w.api.edit("web", func(s *v1.Service) { s.Status.LoadBalancer.Ingress = nil })
			w.pass(50 * time.Millisecond)
		}
		w.pass(time.Second)
		if rewrites := w.api.patchCount() - patches; rewrites > 7 || !hasAddress(w.api.get("web")) {
			t.Fatalf("%d rewrites in six seconds left %+v", rewrites, w.api.get("web").Status)
		}
		want(t, "ensures", len(w.cloud.callsOf("ensure")), 1)
	})
}

func TestUndeletableOrphanDoesNotFreezeItsSuccessor(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.able = true
		w.serving("web")
		w.cloud.with(func() { w.cloud.balancers["earlier"], w.cloud.undeletable = balancer{name: "web"}, "earlier" })
		w.pass(time.Hour)
		w.api.editNode("c")
		w.pass(2 * time.Second)
		want(t, "deletion is being retried", len(w.messages("DeleteLoadBalancerFailed")) > 1, true)
		want(t, "updates", len(w.cloud.callsOf("update")), 1)
		want(t, "reason", w.reason("web"), condition.Ready)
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
