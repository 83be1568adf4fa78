package gce

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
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
			Description:         s.describeRule(),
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
		Description:         s.describeRule(),
		LoadBalancingScheme: string(gcespec.Internal),
		IPProtocol:          string(protocol),
		Ports:               s.spec.Ports.Each(protocol),
		BackendService:      s.regional("backendServices", backend),
		Network:             s.network,
		Subnetwork:          s.subnet,
		AllowGlobalAccess:   s.spec.GlobalAccess,
		// Otherwise it is the project's default tier, which may be Standard.
		NetworkTier: premiumTier,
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

func carries(rule *compute.ForwardingRule, protocol v1.Protocol, port int32) bool {
	return (rule.IPProtocol == anyProtocol || rule.IPProtocol == string(protocol)) && inRuns(strings.Split(rulePorts(rule), ","), port)
}

func inRuns(runs []string, port int32) bool {
	return slices.ContainsFunc(runs, func(run string) bool {
		first, last := parseRun(run)
		return first <= port && port <= last
	})
}

// parseRun reads "80" or "80-82", as Compute Engine returns them. Anything else is every port.
func parseRun(run string) (first, last int32) {
	low, high, _ := strings.Cut(run, "-")
	from, lowErr := strconv.ParseUint(low, 10, 16)
	to, highErr := strconv.ParseUint(cmp.Or(high, low), 10, 16)
	if lowErr != nil || highErr != nil {
		return 1, math.MaxUint16
	}
	return int32(from), int32(to)
}

// differences collects the reasons for a change.
type differences []string

func (d *differences) compare(what, have, want string) {
	if have != want {
		*d = append(*d, fmt.Sprintf("%s %s -> %s", what, cmp.Or(have, "none"), cmp.Or(want, "none")))
	}
}

func (d differences) String() string { return strings.Join(d, ", ") }

// backendOfRule gives a pool or backend service as "collection/name".
func backendOfRule(rule *compute.ForwardingRule) string {
	link := rule.Target + rule.BackendService
	return path.Base(path.Dir(link)) + "/" + lastPart(link)
}

// ruleDifferences gives the reasons to recreate a rule. It leaves out what can be edited in place.
func (s *session) ruleDifferences(have, want *compute.ForwardingRule) (d differences) {
	d.compare("IP", have.IPAddress, s.ip)
	d.compare("protocol", have.IPProtocol, want.IPProtocol)
	// Some versions of cloud-provider-gcp list an external rule's ports.
	listed := have.Target != "" && sets.New(have.Ports...).Equal(sets.New(s.spec.Ports.Each(v1.Protocol(want.IPProtocol))...))
	if !listed {
		d.compare("ports", rulePorts(have), rulePorts(want))
	}
	if isInternalRule(have) || !s.mayEditInPlace(retargetRules) {
		d.compare("backend", backendOfRule(have), backendOfRule(want))
	}
	if !s.mayEditInPlace(patchRules) {
		d.compare("global access", fmt.Sprint(have.AllowGlobalAccess), fmt.Sprint(want.AllowGlobalAccess))
	}
	return d
}
