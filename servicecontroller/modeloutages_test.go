package servicecontroller

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/providers"
)

// outageWatch judges each list of nodes that the controller sends, by what the
// controller had been told of the nodes. The cloud's lock guards it.
type outageWatch struct {
	nodes map[string]*v1.Node
	// history has the nodes as they were before each change, since anything else last happened.
	history []pastNodes
	quietAt time.Time
	// served Services have had an address.
	served map[types.UID]bool
}

type pastNodes struct {
	nodes map[string]*v1.Node
	until time.Time
}

// forgetHistory is for the restarts and edits after which held nodes may leave early.
func (o *outageWatch) forgetHistory() { o.history, o.quietAt = nil, time.Now().Add(time.Second) }

func (m *model) watchForOutages() {
	o := &m.outages
	o.nodes, o.served = map[string]*v1.Node{}, map[types.UID]bool{}
	m.api.onNodeEvent = func(name string, node *v1.Node) {
		m.cloud.with(func() {
			if time.Now().After(o.quietAt) && !m.api.lagging {
				o.history = append(o.history, pastNodes{maps.Clone(o.nodes), time.Now()})
			}
			o.nodes[name] = node
		})
	}
	m.cloud.onBackends = func(s *v1.Service, nodes []*v1.Node) {
		// A rejected edit goes by an earlier version, and is refused in any case.
		if m.opts.onNoNodes != holdAddress || s.Annotations[badAnnotation] != "" {
			return
		}
		if outage := o.judge(s, strings.Split(nodeList(nodes), ",")); outage != "" {
			m.cloud.violations = append(m.cloud.violations, fmt.Sprintf("%s was sent %q: %s", s.Name, nodeList(nodes), outage))
		}
	}
}

func (o *outageWatch) judge(s *v1.Service, sent []string) string {
	onlyEdge, local := s.Annotations[providers.NodeSelectorAnnotation] != "", s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	sound, unready, cordoned := sortOut(o.nodes, onlyEdge, local)
	if sent[0] == "" && hasAddress(s) && o.served[s.UID] && len(sound) > 0 {
		return "no backends, although some are eligible"
	}
	if len(sound) == 0 && sent[0] == "" {
		return "" // whether it has a last resort depends on whether it ever served
	}
	for _, name := range unready {
		if slices.Contains(sent, name) {
			continue
		}
		if mostAreUnready(sound, unready) {
			return fmt.Sprintf("%s left although %d of %d are unready", name, len(unready), len(unready)+len(sound)+len(cordoned))
		}
		for _, past := range slices.Backward(o.history) {
			wereSound, wereUnready, _ := sortOut(past.nodes, onlyEdge, local)
			if !slices.Contains(wereUnready, name) || time.Since(past.until) >= 30*time.Second {
				break
			}
			if mostAreUnready(wereSound, wereUnready) {
				return name + " left while the held nodes were returning"
			}
		}
	}
	return ""
}

// sortOut restates the predicate, apart from the code under test. Every node of the model has been Ready.
func sortOut(nodes map[string]*v1.Node, onlyEdge, local bool) (sound, unready, cordoned []string) {
	for _, name := range modelNodes {
		switch node := nodes[name]; {
		case node == nil || onlyEdge && node.Labels["edge"] != "true":
		case node.Spec.Unschedulable && !local:
			cordoned = append(cordoned, name)
		case node.Status.Conditions[0].Status == v1.ConditionTrue:
			sound = append(sound, name)
		default:
			unready = append(unready, name)
		}
	}
	return sound, unready, cordoned
}

func mostAreUnready(sound, unready []string) bool {
	return len(unready) >= 5 && len(unready) > len(sound)
}

func joined(lists ...[]string) string {
	return strings.Join(slices.Sorted(slices.Values(slices.Concat(lists...))), ",")
}
