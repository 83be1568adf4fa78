package diagnosis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast/ballast/internal/condition"
	"github.com/ballast/ballast/nodefilter"
	"github.com/ballast/ballast/providers"
)

// Node is the predicate's verdict on one node.
type Node struct {
	Name string `json:"name"`
	// Verdict is "eligible" or a nodefilter.Reason.
	Verdict string `json:"verdict"`
	Detail  string `json:"detail,omitempty"`
}

// judge repeats the controller's choice of nodes for one Service.
type judge struct {
	rules    condition.Rules
	criteria nodefilter.Criteria
	// selectors are the criteria's, as they were written.
	selectors []string
	// unlearnt is why rules are merely the defaults.
	unlearnt error
	// badSelector is why the criteria lack the Service's own selector.
	badSelector error
}

func judgeFor(service *v1.Service) judge {
	var j judge
	var extra labels.Selector
	j.rules, extra, j.unlearnt = learnRules(service)
	j.criteria, j.badSelector = j.rules.For(service, extra)
	if own := strings.TrimSpace(service.Annotations[providers.NodeSelectorAnnotation]); own != "" && j.badSelector == nil {
		j.selectors = append(j.selectors, own)
	}
	if j.rules.ProviderSelector != "" {
		j.selectors = append(j.selectors, j.rules.ProviderSelector)
	}
	return j
}

var (
	errNoCondition = errors.New("they come with the " + condition.Type + " condition, and the Service has none")
	errUnreadable  = errors.New("this plugin does not understand the condition's node rules; use the plugin of the controller's version")
)

func learnRules(service *v1.Service) (condition.Rules, labels.Selector, error) {
	c := condition.Of(service)
	if c == nil {
		return condition.Rules{}, nil, errNoCondition
	}
	text, rules, err := condition.Split(c.Message)
	// A setting from a newer controller does not survive the way back.
	if err != nil || condition.Message(text, rules) != c.Message || rules.Policy != "" && rules.Policy != nodefilter.Stable {
		return condition.Rules{}, nil, errUnreadable
	}
	extra, err := labels.Parse(rules.ProviderSelector)
	if err != nil {
		return condition.Rules{}, nil, errUnreadable
	}
	return rules, extra, nil
}

// settings spells the rules as the flags that gave them.
func (j judge) settings() string {
	var flags []string
	if j.rules.Policy != "" {
		flags = append(flags, "--lb-node-policy="+string(j.rules.Policy))
	}
	for _, toleration := range j.rules.Tolerate {
		flags = append(flags, "--lb-tolerate-taints="+toleration.String())
	}
	if j.rules.IncludeControlPlane {
		flags = append(flags, "--lb-include-control-plane")
	}
	if j.rules.SameNodes {
		flags = append(flags, "--lb-same-nodes")
	}
	return cmp.Or(strings.Join(flags, " "), "the defaults")
}

// key is equal for judges that pick the same nodes.
func (j judge) key() string { return j.settings() + "\n" + j.criteria.Key() }

func (j judge) exclude(node *v1.Node) nodefilter.Reason { return j.criteria.Exclude(node, false) }

func (j judge) mayBeInGrace(node *v1.Node) bool {
	return j.exclude(node) != nodefilter.Eligible && j.criteria.Exclude(node, true) == nodefilter.Eligible
}

func (j judge) count(nodes []*v1.Node) *NodeCount {
	count := &NodeCount{Total: len(nodes)}
	for _, node := range nodes {
		if j.exclude(node) == nodefilter.Eligible {
			count.Eligible++
		}
	}
	return count
}

func (j judge) verdicts(nodes []*v1.Node) []Node {
	verdicts := make([]Node, len(nodes))
	for i, node := range nodes {
		reason := j.exclude(node)
		verdicts[i] = Node{node.Name, cmp.Or(string(reason), "eligible"), j.detail(node, reason)}
	}
	slices.SortFunc(verdicts, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return verdicts
}

func (j judge) detail(node *v1.Node, reason nodefilter.Reason) string {
	switch reason {
	case nodefilter.NotReady:
		return unreadiness(node)
	case nodefilter.Tainted:
		return strings.Join(j.excludingTaints(node), ", ")
	case nodefilter.NotSelected:
		return "does not match " + strings.Join(j.selectors, ",")
	case nodefilter.ExcludedByLabel:
		return v1.LabelNodeExcludeBalancers + "=" + node.Labels[v1.LabelNodeExcludeBalancers]
	default:
		return ""
	}
}

func unreadiness(node *v1.Node) string {
	i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })
	if i < 0 {
		return "has no Ready condition"
	}
	ready := node.Status.Conditions[i]
	text := fmt.Sprintf("Ready is %.20s", ready.Status)
	if !ready.LastTransitionTime.IsZero() {
		text += " since " + ready.LastTransitionTime.UTC().Format(time.RFC3339)
	}
	if ready.Message != "" {
		text += fmt.Sprintf(": %.200s", ready.Message)
	}
	return text
}

// excludingTaints asks the predicate about each taint alone, so that which ones
// count is decided in one place.
func (j judge) excludingTaints(node *v1.Node) []string {
	var taints []string
	probe := *node
	for _, taint := range node.Spec.Taints {
		probe.Spec.Taints = []v1.Taint{taint}
		if j.exclude(&probe) == nodefilter.Tainted {
			taints = append(taints, taint.ToString())
		}
	}
	return taints
}
