package servicecontroller

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/providers"
)

// TestMain seeds the property tests. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	jitter = func(below time.Duration) time.Duration {
		return time.Duration(time.Now().UnixNano()/1000*7919&math.MaxInt64) % below
	}
	os.Exit(m.Run())
}

var (
	modelServices = []string{"s1", "s2", "s3"}
	modelNodes    = []string{"n1", "n2", "n3"}
)

const otherFinalizer = "example.com/other"

// model is a world, and what its history excuses.
type model struct {
	*world
	// stripped Services lost their finalizer. If the controller is down then or
	// later, only a provider that lists can save their load balancers.
	stripped, unsavable map[types.UID]bool
	tampered            map[types.UID]bool
}

// TestModel plays random histories, then stops the faults and checks that the
// cloud is what the Services ask for and that nothing more is written.
func TestModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{newWorld(), map[types.UID]bool{}, map[types.UID]bool{}, map[types.UID]bool{}}
			defer m.kill()
			defer m.logCalls(t)
			m.setUp(t)
			moves := m.moves()
			names := slices.Sorted(maps.Keys(moves))
			for range rapid.IntRange(10, 60).Draw(t, "length") {
				moves[pick(t, "move", names...)](t)
				if m.controller == nil {
					maps.Copy(m.unsavable, m.stripped)
				}
				m.pass(pick(t, "pause", 0, 3*time.Millisecond, 100*time.Millisecond, time.Second, 15*time.Second, 2*time.Minute))
			}
			m.calmDown()
			m.checkConverged(t)
			writes := m.writes()
			if m.pass(time.Hour); m.writes() != writes {
				t.Fatalf("a settled hour cost %d writes; the last events: %q", m.writes()-writes, m.messages()[max(0, len(m.messages())-3):])
			}
			if len(m.cloud.violations) > 0 {
				t.Fatal(m.cloud.violations)
			}
		})
	})
}

func (m *model) logCalls(t *rapid.T) {
	for _, call := range m.cloud.callsOf("ensure", "update", "delete") {
		t.Logf("%s %s %s port %d nodes %s", call.at.Format("15:04:05.0"), call.operation, call.name, call.port, call.nodes)
	}
}

// pick is uniform, where rapid's own sampling favours the first choices.
func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.Custom(func(t *rapid.T) T {
		var bits int
		for range 10 {
			if bits *= 2; rapid.Bool().Draw(t, "") {
				bits++
			}
		}
		return choices[bits%len(choices)]
	}).Draw(t, label)
}

func (m *model) setUp(t *rapid.T) {
	m.able = pick(t, "the provider plans and lists", false, true)
	m.opts.workers = pick(t, "workers", 1, 2, 4)
	m.opts.onNoNodes = pick(t, "on no nodes", holdAddress, emptyBackends, withdrawAddress)
	m.opts.orphans = deleteOrphans
	m.api.onWrite = func(s *v1.Service) {
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			if ingress.Hostname != addressOf(s.UID) {
				m.cloud.with(func() { m.cloud.violations = append(m.cloud.violations, string(s.UID)+" got "+ingress.Hostname) })
			}
		}
	}
	m.api.editNode("n1")
	m.api.editNode("n2")
	m.api.create("s1")
	m.api.create("s2")
	m.start()
}

func (m *model) moves() map[string]func(*rapid.T) {
	service := func(t *rapid.T) string { return pick(t, "service", modelServices...) }
	node := func(t *rapid.T) string { return pick(t, "node", modelNodes...) }
	coin := func(t *rapid.T) bool { return pick(t, "on", false, true) }
	strip := func(s *v1.Service) { s.Finalizers, m.stripped[s.UID] = nil, true }
	tamper := func(t *rapid.T, change func(types.UID)) {
		if s := m.api.get(service(t)); s != nil {
			m.tampered[s.UID] = true
			m.cloud.with(func() { change(s.UID) })
		}
	}
	return map[string]func(*rapid.T){
		"create": func(t *rapid.T) { m.api.create(service(t)) },
		"delete": func(t *rapid.T) { m.api.delete(service(t)) },
		"replace": func(t *rapid.T) {
			name := service(t)
			m.api.edit(name, strip)
			m.api.delete(name)
			m.api.create(name)
		},
		"edit port":  func(t *rapid.T) { m.api.edit(service(t), onPort(pick[int32](t, "port", 80, 81, 82))) },
		"edit badly": func(t *rapid.T) { m.api.edit(service(t), annotated(badAnnotation, pick(t, "bad", "", "yes"))) },
		"edit selector": func(t *rapid.T) {
			m.api.edit(service(t), annotated(providers.NodeSelectorAnnotation, pick(t, "selector", "", "edge=true")))
		},
		"edit policy": func(t *rapid.T) {
			policy := pick(t, "policy", v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal)
			m.api.edit(service(t), func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = policy })
		},
		"edit type": func(t *rapid.T) {
			kind := pick(t, "type", v1.ServiceTypeClusterIP, v1.ServiceTypeLoadBalancer)
			m.api.edit(service(t), func(s *v1.Service) { s.Spec.Type = kind })
		},
		"hand over": func(t *rapid.T) {
			name := service(t)
			m.api.edit(name, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
			m.api.edit(name, func(s *v1.Service) {
				s.Spec.Type, s.Spec.LoadBalancerClass = v1.ServiceTypeLoadBalancer, new("example.com/other")
			})
		},
		"strip finalizer": func(t *rapid.T) { m.api.edit(service(t), strip) },
		"other finalizer": func(t *rapid.T) {
			m.api.edit(service(t), func(s *v1.Service) {
				if s.DeletionTimestamp == nil && !slices.Contains(s.Finalizers, otherFinalizer) {
					s.Finalizers = append(s.Finalizers, otherFinalizer)
				}
			})
		},
		"wipe address": func(t *rapid.T) { m.api.edit(service(t), func(s *v1.Service) { s.Status.LoadBalancer.Ingress = nil }) },
		"node ready":   func(t *rapid.T) { m.api.editNode(node(t), ready(coin(t))) },
		"node cordon":  func(t *rapid.T) { m.api.editNode(node(t), cordoned(coin(t))) },
		"node label": func(t *rapid.T) {
			edge := fmt.Sprint(coin(t))
			m.api.editNode(node(t), func(n *v1.Node) { n.Labels["edge"] = edge })
		},
		"node delete":    func(t *rapid.T) { m.api.deleteNode(node(t)) },
		"console delete": func(t *rapid.T) { tamper(t, func(uid types.UID) { delete(m.cloud.balancers, uid) }) },
		"console edit": func(t *rapid.T) {
			tamper(t, func(uid types.UID) {
				if lb, exists := m.cloud.balancers[uid]; exists && m.able {
					lb.port = 1
					m.cloud.balancers[uid] = lb
				}
			})
		},
		"cloud faults": func(t *rapid.T) {
			m.cloud.inject(slices.Repeat([]fault{pick(t, "fault", refused, throttled, inProgress, hangs, panics)}, pick(t, "count", 1, 3, 8))...)
		},
		"lost answers": func(t *rapid.T) { m.cloud.inject(slices.Repeat([]fault{answerLost}, pick(t, "count", 1, 3, 8))...) },
		"API faults": func(t *rapid.T) {
			m.api.inject(slices.Repeat([]fault{pick(t, "fault", refused, answerLost)}, pick(t, "count", 1, 4))...)
		},
		"lag":      func(*rapid.T) { m.api.lag() },
		"catch up": func(*rapid.T) { m.api.catchUp() },
		"relist":   func(*rapid.T) { m.api.relist(modelNodes) },
		"start":    func(*rapid.T) { m.start() },
		"restart": func(t *rapid.T) {
			m.kill()
			maps.Copy(m.unsavable, m.stripped)
			if !pick(t, "stays down", false, false, true) {
				m.start()
			}
		},
	}
}

func (m *model) calmDown() {
	m.cloud.inject()
	m.api.inject()
	m.api.catchUp()
	for _, name := range modelServices {
		// A rejected Service is not checked for drift, so its owner must act.
		if s := m.api.get(name); s != nil && m.tampered[s.UID] {
			m.api.edit(name, annotated(badAnnotation, ""))
		}
	}
	m.start()
	m.pass(time.Hour)
}

func (m *model) checkConverged(t *rapid.T) {
	left := maps.Clone(m.cloud.balancers)
	for _, name := range modelServices {
		s := m.api.get(name)
		if s == nil {
			continue
		}
		if !m.controller.scope.wants(s) {
			m.checkReleased(t, s)
			continue
		}
		lb, exists := left[s.UID]
		delete(left, s.UID)
		switch {
		case !m.controller.scope.holds(s):
			t.Fatalf("%s has no finalizer", name)
		case s.Annotations[badAnnotation] != "":
			m.checkRejected(t, s, lb)
		case !exists || lb.port != s.Spec.Ports[0].Port:
			t.Fatalf("%s asks for port %d and has %+v", name, s.Spec.Ports[0].Port, lb)
		default:
			m.checkServed(t, s, lb)
		}
	}
	for uid := range left {
		if !m.unsavable[uid] || m.able {
			t.Fatalf("the load balancer of %s leaked", uid)
		}
	}
	if open := len(m.controller.entries.byName); open > len(m.api.services) {
		t.Fatalf("the controller remembers %d names for %d Services", open, len(m.api.services))
	}
}

func (m *model) checkReleased(t *rapid.T, s *v1.Service) {
	if m.controller.scope.holds(s) {
		t.Fatalf("%s wants no load balancer but keeps the finalizer", s.Name)
	}
	if !m.controller.scope.foreign(s) && (condition.Of(s) != nil || hasAddress(s)) {
		t.Fatalf("%s wants no load balancer but has status %+v", s.Name, s.Status)
	}
}

// expectedNodes restates the rules, apart from the code under test.
func (m *model) expectedNodes(onlyEdge, local bool) (eligible, lastResort string) {
	var in, out []string
	for _, name := range modelNodes {
		switch node := m.api.nodes[name]; {
		case node == nil || onlyEdge && node.Labels["edge"] != "true":
		case node.Status.Conditions[0].Status == v1.ConditionTrue && (local || !node.Spec.Unschedulable):
			in = append(in, name)
		case m.opts.onNoNodes == holdAddress:
			out = append(out, name)
		}
	}
	return strings.Join(in, ","), strings.Join(out, ",")
}

func (m *model) checkServed(t *rapid.T, s *v1.Service, lb balancer) {
	eligible, lastResort := m.expectedNodes(s.Annotations[providers.NodeSelectorAnnotation] != "", s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal)
	want, reason := statusOf(s.UID).Ingress, condition.Ready
	if eligible == "" {
		want[0].Ports = []v1.PortStatus{{Port: lb.port, Protocol: v1.ProtocolTCP, Error: new(condition.PortError)}}
		if reason = condition.NoEligibleNodes; m.opts.onNoNodes == withdrawAddress {
			want = nil
		}
	}
	if lb.nodes != eligible && (eligible != "" || lb.nodes != lastResort) {
		t.Fatalf("%s has nodes %q; eligible %q, last resort %q", s.Name, lb.nodes, eligible, lastResort)
	}
	if condition.ReasonOf(s) != reason || !sameIngress(s.Status.LoadBalancer.Ingress, want) {
		t.Fatalf("%s has status %+v, want %s and %+v", s.Name, s.Status, reason, want)
	}
}

// checkRejected allows the nodes of any version that the Service may have had.
func (m *model) checkRejected(t *rapid.T, s *v1.Service, lb balancer) {
	if reason := condition.ReasonOf(s); reason != condition.Rejected && reason != condition.NoEligibleNodes {
		t.Fatalf("%s is bad but %s", s.Name, reason)
	}
	if !hasAddress(s) {
		return
	}
	for _, rule := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		if eligible, lastResort := m.expectedNodes(rule[0], rule[1]); lb.nodes == eligible || eligible == "" && lb.nodes == lastResort {
			return
		}
	}
	t.Fatalf("the rejected %s is frozen on nodes %q", s.Name, lb.nodes)
}
