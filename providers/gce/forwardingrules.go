package gce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

const (
	maxRulePorts = 5
	// anyProtocol carries TCP and UDP on one internal rule. Two rules would need
	// an address of a special purpose, which a live IP cannot be given.
	anyProtocol = "L3_DEFAULT"
)

func ruleResource(name string) string { return "forwarding rule " + name }

func (s *session) getRule(ctx context.Context, name string) (*compute.ForwardingRule, error) {
	return find(ctx, s.client, "forwardingRules.get", s.api.ForwardingRules.Get(s.project, s.region, name))
}

func (s *session) rules() []*compute.ForwardingRule {
	return slices.DeleteFunc([]*compute.ForwardingRule{s.rule, s.secondRule}, func(rule *compute.ForwardingRule) bool { return rule == nil })
}

// externalRules gives each protocol a rule, and leaves a protocol on the rule it has.
func (s *session) externalRules() (rules []*compute.ForwardingRule) {
	protocols := s.spec.Ports.Protocols()
	if s.rule != nil && s.rule.IPProtocol == "UDP" || s.rule == nil && s.secondRule != nil && s.secondRule.IPProtocol == "TCP" {
		slices.Reverse(protocols)
	}
	for i, protocol := range protocols {
		rules = append(rules, &compute.ForwardingRule{
			Name:                []string{s.name, s.secondRuleName()}[i],
			Description:         describe(s.serviceName),
			LoadBalancingScheme: string(gcespec.External),
			IPProtocol:          string(protocol),
			PortRange:           s.spec.Ports.Span(protocol),
			Target:              s.regional("targetPools", s.name),
			NetworkTier:         s.tier,
		})
	}
	return rules
}

func (s *session) internalRule(backend string) *compute.ForwardingRule {
	protocol := s.spec.Ports.Protocols()[0]
	rule := &compute.ForwardingRule{
		Name:                s.name,
		Description:         describe(s.serviceName),
		LoadBalancingScheme: string(gcespec.Internal),
		IPProtocol:          string(protocol),
		Ports:               s.spec.Ports.Each(protocol),
		BackendService:      s.regional("backendServices", backend),
		Network:             s.network,
		Subnetwork:          s.subnet,
		AllowGlobalAccess:   s.spec.GlobalAccess,
	}
	if s.spec.Ports.Mixed() {
		rule.IPProtocol = anyProtocol
	}
	if s.spec.Ports.Mixed() || len(rule.Ports) > maxRulePorts {
		rule.Ports, rule.AllPorts = nil, true
	}
	return rule
}

func rulePorts(rule *compute.ForwardingRule) string {
	if rule.AllPorts {
		return "all"
	}
	return cmp.Or(rule.PortRange, strings.Join(sets.List(sets.New(rule.Ports...)), ","))
}

// checkPortsFree finds a clash on a shared address while the old rule still serves.
func (s *session) checkPortsFree(ctx context.Context, address *compute.Address, wanted []*compute.ForwardingRule) error {
	for _, user := range address.Users {
		name := partAfter(user, "forwardingRules")
		if name == "" || name == s.name || name == s.secondRuleName() {
			continue
		}
		other, err := s.getRule(ctx, name)
		if err != nil {
			return err
		}
		if other != nil && slices.ContainsFunc(wanted, func(rule *compute.ForwardingRule) bool { return overlap(rule, other) }) {
			return providers.NeedsAdmin(fmt.Errorf("%s has %s ports %s of %s: free them, or choose other ports or another address",
				ruleResource(name), other.IPProtocol, rulePorts(other), s.ip))
		}
	}
	return nil
}

func overlap(a, b *compute.ForwardingRule) bool {
	if a.IPProtocol != b.IPProtocol {
		return false
	}
	for run := range strings.SplitSeq(rulePorts(a), ",") {
		first, last := parseRun(run)
		for other := range strings.SplitSeq(rulePorts(b), ",") {
			if otherFirst, otherLast := parseRun(other); first <= otherLast && otherFirst <= last {
				return true
			}
		}
	}
	return false
}

// parseRun reads "80" or "80-82", as Compute Engine returns them. Anything else is every port.
func parseRun(run string) (first, last int32) {
	low, high, _ := strings.Cut(run, "-")
	if _, err := fmt.Sscan(low+" "+cmp.Or(high, low), &first, &last); err != nil {
		return 1, math.MaxUint16
	}
	return first, last
}

// differences collects the reasons for a change.
type differences []string

func (d *differences) compare(what, have, want string) {
	if have != want {
		*d = append(*d, fmt.Sprintf("%s %s -> %s", what, cmp.Or(have, "none"), cmp.Or(want, "none")))
	}
}

func (d differences) String() string { return strings.Join(d, ", ") }

func (s *session) ruleDifferences(have, want *compute.ForwardingRule) (d differences) {
	d.compare("IP", have.IPAddress, s.ip)
	d.compare("protocol", have.IPProtocol, want.IPProtocol)
	// Some versions of cloud-provider-gcp list an external rule's ports.
	listed := have.Target != "" && sets.New(have.Ports...).Equal(sets.New(s.spec.Ports.Each(v1.Protocol(want.IPProtocol))...))
	if !listed {
		d.compare("ports", rulePorts(have), rulePorts(want))
	}
	d.compare("backend", lastPart(have.Target+have.BackendService), lastPart(want.Target+want.BackendService))
	d.compare("global access", fmt.Sprint(have.AllowGlobalAccess), fmt.Sprint(want.AllowGlobalAccess))
	return d
}

// ruleChanges sorts the rules by what happens to them. None can be edited in place.
type ruleChanges struct {
	stale   []staleRule
	missing []*compute.ForwardingRule
	kept    []*compute.ForwardingRule
}

type staleRule struct{ name, why string }

// compareRules takes the reason, if there is one, for which all rules must go.
func (s *session) compareRules(wanted []*compute.ForwardingRule, forced string) (c ruleChanges) {
	c.missing = slices.Clone(wanted)
	for _, have := range s.rules() {
		why := "its protocol is not served any more"
		i := slices.IndexFunc(c.missing, func(want *compute.ForwardingRule) bool { return want.Name == have.Name })
		if i >= 0 {
			why = cmp.Or(s.ruleDifferences(have, c.missing[i]).String(), forced)
		}
		if why != "" {
			c.stale = append(c.stale, staleRule{have.Name, why})
			continue
		}
		c.kept, c.missing = append(c.kept, have), slices.Delete(c.missing, i, i+1)
	}
	s.rulesChange = len(c.stale)+len(c.missing) > 0
	return c
}

func (s *session) planRuleRemovals(stale []staleRule) {
	for _, rule := range stale {
		s.steps.Add(providers.Remove, ruleResource(rule.name), rule.why, func(ctx context.Context) error {
			return remove(ctx, s, "forwardingRules.delete", s.api.ForwardingRules.Delete(s.project, s.region, rule.name))
		})
	}
}

func (s *session) planRuleAdditions(missing []*compute.ForwardingRule) {
	for _, rule := range missing {
		s.steps.Add(providers.Add, ruleResource(rule.Name), rule.IPProtocol+" "+rulePorts(rule), func(ctx context.Context) error {
			rule.IPAddress = cmp.Or(s.ip, s.lostIP)
			if err := write(ctx, s, "forwardingRules.insert", s.api.ForwardingRules.Insert(s.project, s.region, rule)); err != nil {
				return err
			}
			return s.labelRule(ctx, rule.Name)
		})
	}
}

func (s *session) planRuleLabels(kept []*compute.ForwardingRule) {
	for _, rule := range kept {
		if s.needsLabels(&s.ruleLabelsDenied, rule.Labels) {
			s.steps.Add(providers.Modify, ruleResource(rule.Name), "ownership labels", func(ctx context.Context) error {
				return s.labelRule(ctx, rule.Name)
			})
		}
	}
}

// labelRule also learns the IP, which on a legacy network only the rule has.
func (s *session) labelRule(ctx context.Context, name string) error {
	l := labelling{
		resource: ruleResource(name),
		denied:   &s.ruleLabelsDenied,
		get: func() (map[string]string, string, error) {
			rule, err := read(ctx, s.client, "forwardingRules.get", s.api.ForwardingRules.Get(s.project, s.region, name))
			if err != nil {
				return nil, "", err
			}
			s.ip = rule.IPAddress
			return rule.Labels, rule.LabelFingerprint, nil
		},
		set: func(request *compute.RegionSetLabelsRequest) error {
			return write(ctx, s, "forwardingRules.setLabels", s.api.ForwardingRules.SetLabels(s.project, s.region, name, request))
		},
	}
	if s.rule != nil {
		l.inherited = s.rule.Labels
	}
	return s.label(l)
}

func (s *session) planRelabel(detail string, edit func(labels map[string]string)) {
	s.steps.Add(providers.Modify, ruleResource(s.name), detail, func(ctx context.Context) error {
		return untilFresh(func() error {
			rule, err := s.getRule(ctx, s.name)
			if rule == nil {
				return err
			}
			request := &compute.RegionSetLabelsRequest{Labels: map[string]string{}, LabelFingerprint: rule.LabelFingerprint}
			maps.Copy(request.Labels, rule.Labels)
			edit(request.Labels)
			err = write(ctx, s, "forwardingRules.setLabels", s.api.ForwardingRules.SetLabels(s.project, s.region, s.name, request))
			return orWithoutLabels(&s.ruleLabelsDenied, err)
		})
	})
}
