package servicecontroller

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/condition"
)

// withNodes replaces the story's nodes by that many others, and serves "web" on them.
func (w *world) withNodes(count int) []string {
	w.api.deleteNode("a")
	w.api.deleteNode("b")
	names := numbered("node", count)
	w.editNodes(names, ready(true))
	w.serving("web")
	return names
}

func (w *world) editNodes(names []string, edit func(*v1.Node)) {
	for _, name := range names {
		w.api.editNode(name, edit)
	}
}

func count(nodeList string) int {
	return len(strings.FieldsFunc(nodeList, func(r rune) bool { return r == ',' }))
}

func (w *world) fewestBackendsSent() int {
	calls := w.cloud.callsOf("ensure", "update")
	fewest := count(calls[0].nodes)
	for _, call := range calls {
		fewest = min(fewest, count(call.nodes))
	}
	return fewest
}

func TestUnreadyBackendsStayOnlyWhenTheyAreManyAndMost(t *testing.T) {
	for _, c := range []struct {
		nodes, unready, left int
		change               func(*options)
	}{
		{nodes: 20, unready: 19, left: 20},
		{nodes: 20, unready: 11, left: 20},
		{nodes: 9, unready: 5, left: 9},
		{nodes: 20, unready: 10, left: 10},
		{nodes: 20, unready: 4, left: 16},
		{nodes: 5, unready: 4, left: 1},
		{nodes: 3, unready: 2, left: 1},
		{20, 5, 20, func(o *options) { o.massUnready = 20 }},
		{20, 19, 1, func(o *options) { o.massUnready = 100 }},
		{20, 19, 1, func(o *options) { o.onNoNodes = emptyBackends }},
	} {
		t.Run(fmt.Sprintf("%d of %d", c.unready, c.nodes), func(t *testing.T) {
			story(t, func(t *testing.T, w *world) {
				if c.change != nil {
					c.change(w.opts)
				}
				w.editNodes(w.withNodes(c.nodes)[:c.unready], unreachable)
				w.pass(time.Hour)
				want(t, "backends", count(w.backends("web")), c.left)
				want(t, "fewest backends", w.fewestBackendsSent(), c.left)
				want(t, "reason", w.reason("web"), condition.Ready)
				if counts := fmt.Sprintf("%d of %d backends are not ready", c.unready, c.nodes); c.left == c.nodes {
					w.wantOne(t, "HoldingUnreadyNodes", counts)
					wantParts(t, w.message("web"), counts)
				} else {
					want(t, "warnings", len(w.messages("HoldingUnreadyNodes")), 0)
				}
				w.restartsSilently(t)
				want(t, "fewest backends after a restart", w.fewestBackendsSent(), c.left)
			})
		})
	}
}

func TestNodesThatWereNeverReadyAreNotHeld(t *testing.T) {
	neverReported := func(n *v1.Node) {
		n.Status.Conditions = readyCondition(v1.ConditionUnknown, "NodeStatusNeverUpdated", time.Now())
	}
	for _, born := range []func(*v1.Node){starting, neverReported} {
		story(t, func(t *testing.T, w *world) {
			w.serving("web")
			w.editNodes(numbered("new", 30), born)
			w.pass(time.Minute)
			want(t, "backends", w.backends("web"), "a,b")
			w.restartsSilently(t)
			want(t, "backends after a restart", w.backends("web"), "a,b")
		})
	}
}

func readyButStillTainted(n *v1.Node) {
	starting(n)
	n.Status.Conditions = readyCondition(v1.ConditionTrue, "KubeletReady", time.Now())
}

func TestTaintThatTrailsReadinessHoldsBackendsButAdmitsNoNewNode(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		nodes := w.withNodes(10)
		w.editNodes(nodes[1:], ready(false))
		w.pass(time.Minute)
		w.editNodes(nodes[1:], readyButStillTainted)
		w.pass(time.Minute)
		w.restartsSilently(t)
		want(t, "fewest backends", w.fewestBackendsSent(), 10)

		w.editNodes(nodes, ready(true))
		w.editNodes(numbered("new", 30), starting)
		w.editNodes(numbered("new", 30), readyButStillTainted)
		w.pass(time.Minute)
		want(t, "backends", count(w.backends("web")), 10)
	})
}

func TestHeldNodeLeavesForAnyOtherReason(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		nodes := w.withNodes(20)
		w.editNodes(nodes[1:], unreachable)
		w.pass(time.Minute)
		w.api.editNode(nodes[1], cordoned(true))
		w.api.deleteNode(nodes[2])
		w.pass(2 * time.Second)
		want(t, "backends", count(w.backends("web")), 18)
	})
}

func TestRecoveryNeverShrinksTheBackends(t *testing.T) {
	for _, nodes := range []int{3, 20} {
		for _, outage := range []time.Duration{3 * time.Second, time.Minute} {
			for _, gap := range []time.Duration{500 * time.Millisecond, 25 * time.Second} {
				if nodes == 3 && outage < time.Minute {
					continue // never held: these leave when their grace ends
				}
				t.Run(fmt.Sprint(nodes, outage, gap), func(t *testing.T) {
					story(t, func(t *testing.T, w *world) {
						names := w.withNodes(nodes)
						w.editNodes(names, unreachable)
						w.pass(outage)
						for _, name := range names {
							w.api.editNode(name, ready(true))
							w.pass(gap)
							want(t, "reason", w.reason("web"), condition.Ready)
						}
						w.pass(time.Hour)
						want(t, "fewest backends", w.fewestBackendsSent(), nodes)
						want(t, "message", w.message("web"), readyMessage)
					})
				})
			}
		}
	}
}

func TestHeldNodesLeaveThirtySecondsAfterTheLastReturn(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		nodes := w.withNodes(4)
		w.editNodes(nodes, unreachable)
		w.pass(time.Minute)
		w.api.editNode(nodes[0], ready(true))
		w.pass(20 * time.Second)
		w.api.editNode(nodes[1], ready(true))
		w.api.create("new")
		w.api.edit("web", func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal })
		w.pass(29 * time.Second)
		want(t, "backends", count(w.backends("web")), 4)
		want(t, "backends of a Service that held none", count(w.backends("new")), 2)
		w.pass(2 * time.Second)
		want(t, "backends", count(w.backends("web")), 2)
	})
}

func TestMassUnreadyShareAsPeopleTypeIt(t *testing.T) {
	for text, share := range map[string]string{"50%": "50%", " 75 % ": "75%", "30": "30%", "0%": "0%", "OFF": "off", "100%": "off"} {
		var p percent
		if err := p.Set(text); err != nil || p.String() != share {
			t.Errorf("%q gives %s, %v", text, &p, err)
		}
	}
	for _, text := range []string{"", "0", "1", "0.5", "101%", "-5%", "half"} {
		if p := percent(50); p.Set(text) == nil || p != 50 {
			t.Errorf("%q is accepted", text)
		}
	}
}
