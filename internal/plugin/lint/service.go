package lint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ballast/ballast/internal/spec/ballastspec"
	"github.com/ballast/ballast/internal/spec/unserved"
)

func (p place) service(service *v1.Service) {
	spec := &service.Spec
	switch {
	case !oneOf(p, "spec.type", spec.Type, v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeLoadBalancer, v1.ServiceTypeExternalName):
	case spec.Type != v1.ServiceTypeLoadBalancer:
		p.notLoadBalancer(service)
	case spec.LoadBalancerClass != nil && !slices.Contains(p.classes, *spec.LoadBalancerClass):
		p.say(Skipped, fmt.Sprintf("it has loadBalancerClass %.100q; if Ballast serves that class, pass it with --class", *spec.LoadBalancerClass))
	case p.leavesTo(service) != "":
		p.say(Skipped, "it is left to "+p.leavesTo(service))
	case p.admissible(service):
		p.report.Checked++
		p.verdict(p.lint(service))
		p.verdict(ballastspec.Lint(service))
		p.misplacedKeys(service)
	}
}

func (p place) verdict(warnings []string, err error) {
	if err != nil {
		p.say(Fault, err.Error())
	}
	for _, warning := range warnings {
		p.say(Warning, warning)
	}
}

// notLoadBalancer catches a forgotten type.
func (p place) notLoadBalancer(service *v1.Service) {
	var asked []string
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		if p.knows(key) || unserved.IsLoadBalancerKey(key) {
			asked = append(asked, fmt.Sprintf("annotation %.100s", key))
		}
	}
	spec := &service.Spec
	if spec.LoadBalancerIP != "" {
		asked = append(asked, "spec.loadBalancerIP")
	}
	cure := fmt.Sprintf("on a Service of type %s; set spec.type to LoadBalancer, or remove it", cmp.Or(spec.Type, v1.ServiceTypeClusterIP))
	switch {
	case len(spec.LoadBalancerSourceRanges) > 0:
		p.say(Fault, "the API server refuses spec.loadBalancerSourceRanges "+cure)
	case spec.LoadBalancerClass != nil:
		p.say(Fault, "the API server refuses spec.loadBalancerClass "+cure)
	case len(asked) > 0:
		p.say(Warning, asked[0]+" has no effect "+cure)
	}
}

// misplacedKeys catches annotations that were typed under labels.
func (p place) misplacedKeys(service *v1.Service) {
	for _, key := range slices.Sorted(maps.Keys(service.Labels)) {
		if _, annotated := service.Annotations[key]; !annotated && p.knows(key) {
			p.say(Warning, fmt.Sprintf("%s has no effect as a label; move it to metadata.annotations", key))
		}
	}
}

func (p place) knows(key string) bool { return ballastspec.Catalog.Has(key) || p.catalog.Has(key) }

// admissible checks what the parsers trust the API server to have refused.
func (p place) admissible(service *v1.Service) bool {
	before, spec := len(p.report.Findings), &service.Spec
	if len(spec.Ports) > maxPorts {
		p.say(Fault, fmt.Sprintf("it has more than %d ports; split it", maxPorts))
		return false
	}
	for _, err := range apivalidation.ValidateAnnotations(service.Annotations, field.NewPath("metadata", "annotations")) {
		p.say(Fault, fmt.Sprintf("%.300s", err))
	}
	oneOf(p, "spec.externalTrafficPolicy", spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal)
	oneOf(p, "spec.sessionAffinity", spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP)
	if policy := spec.IPFamilyPolicy; policy != nil {
		oneOf(p, "spec.ipFamilyPolicy", *policy, v1.IPFamilyPolicySingleStack, v1.IPFamilyPolicyPreferDualStack, v1.IPFamilyPolicyRequireDualStack)
	}
	for i, family := range spec.IPFamilies {
		oneOf(p, fmt.Sprintf("spec.ipFamilies[%d]", i), family, v1.IPv4Protocol, v1.IPv6Protocol)
	}
	p.ports(spec.Ports)
	return len(p.report.Findings) == before
}

func (p place) ports(ports []v1.ServicePort) {
	seen := map[string]bool{}
	for i, port := range ports {
		oneOf(p, fmt.Sprintf("spec.ports[%d].protocol", i), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP)
		name := fmt.Sprintf("%d/%.20s", port.Port, cmp.Or(port.Protocol, v1.ProtocolTCP))
		if port.Port < 1 || port.Port > 65535 {
			p.say(Fault, fmt.Sprintf("spec.ports[%d].port: %d: want a number from 1 to 65535", i, port.Port))
		} else if seen[name] {
			p.say(Fault, fmt.Sprintf("spec.ports[%d]: port %s is listed twice; remove one", i, name))
		}
		seen[name] = true
	}
}

// oneOf accepts an empty value, which the API server defaults.
func oneOf[T ~string](p place, fieldPath string, value T, choices ...T) bool {
	if value == "" || slices.Contains(choices, value) {
		return true
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	p.say(Fault, fmt.Sprintf("%s: %.40q: the API server wants exactly one of %s", fieldPath, value, strings.Join(names, ", ")))
	return false
}
