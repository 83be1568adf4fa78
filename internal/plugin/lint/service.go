package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ballast/ballast/internal/spec/ballastspec"
)

// maxPorts is far above any cloud's limit. Parsers compare ports in pairs.
const maxPorts = 5000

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
		own, ownErr := ballastspec.Lint(service, p.catalog)
		warnings, err := p.lint(service)
		p.verdict(warnings, err)
		p.verdict(slices.DeleteFunc(own, func(warning string) bool { return slices.Contains(warnings, warning) }), ownErr)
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
	for _, doc := range slices.Concat(ballastspec.Catalog.Docs(), p.catalog.Docs()) {
		if _, present := service.Annotations[doc.Key]; present {
			p.say(Warning, fmt.Sprintf("annotation %s has no effect on a Service of type %s; set spec.type to LoadBalancer, or remove it",
				doc.Key, cmp.Or(service.Spec.Type, v1.ServiceTypeClusterIP)))
			return
		}
	}
}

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
