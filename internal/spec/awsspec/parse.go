package awsspec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast/ballast/internal/annotation"
)

// DefaultIdleTimeout is that of a new Classic Load Balancer, in seconds.
const DefaultIdleTimeout = 60

// The classes of the AWS Load Balancer Controller and of EKS Auto Mode.
var classesElsewhere = []string{"service.k8s.aws/nlb", "eks.amazonaws.com/nlb"}

// Options is what parsing needs besides the Service.
type Options struct {
	// SharedProbe, if set, replaces the health check of traffic policy Cluster.
	SharedProbe *Probe
	// Existing is the kind of the Service's load balancer, if it has one. It
	// decides when KindOf is not sure.
	Existing Kind
}

// KindOf returns the kind that service asks for. It is not sure of a value
// such as "NLB", for which cloud-provider-aws makes a Classic Load Balancer.
func KindOf(service *v1.Service) (kind Kind, sure bool) {
	if class := service.Spec.LoadBalancerClass; class != nil && slices.Contains(classesElsewhere, *class) {
		return Elsewhere, true
	}
	raw := service.Annotations[typeKey.Name]
	switch clean := strings.ToLower(strings.TrimSpace(raw)); clean {
	case "nlb":
		return Network, clean == raw
	case "external", "nlb-ip":
		return Elsewhere, clean == raw
	}
	return Classic, true
}

// NodeSelector returns the selector of target-node-labels, or nil.
func NodeSelector(service *v1.Service) (labels.Selector, error) {
	raw, present := service.Annotations[nodeLabelsKey.Name]
	if kind, sure := KindOf(service); !present || (kind == Elsewhere && sure) {
		return nil, nil
	}
	r := Catalog.Read(map[string]string{nodeLabelsKey.Name: raw})
	selector := nodeLabelsKey.Or(r, nil)
	return selector, r.Err()
}

// Lint checks a manifest that the API server has not defaulted.
func Lint(service *v1.Service) (warnings []string, err error) {
	if kind, sure := KindOf(service); kind == Elsewhere && sure {
		return nil, nil
	}
	spec, err := Parse(withNodePorts(service), Options{})
	return spec.Warnings, err
}

// withNodePorts allocates as the API server does: one node port for each port number.
func withNodePorts(service *v1.Service) *v1.Service {
	service = service.DeepCopy()
	if allocate := service.Spec.AllocateLoadBalancerNodePorts; allocate != nil && !*allocate {
		return service
	}
	ports := service.Spec.Ports
	for i := range ports {
		if ports[i].NodePort != 0 {
			continue
		}
		ports[i].NodePort = ports[i].Port
		if twin := slices.IndexFunc(ports, func(p v1.ServicePort) bool { return p.Port == ports[i].Port && p.NodePort != p.Port && p.NodePort != 0 }); twin >= 0 {
			ports[i].NodePort = ports[twin].NodePort
		}
	}
	return service
}

type parser struct {
	*annotation.Reader
	service *v1.Service
	options Options
	spec    *Spec
}

func (p parser) faultf(format string, args ...any) { p.Fault(fmt.Errorf(format, args...)) }
func (p parser) warnf(format string, args ...any)  { p.Warn(fmt.Sprintf(format, args...)) }

// Parse reads all of service and reports all faults together, as one permanent
// error. With an error, the Spec holds what could be read.
func Parse(service *v1.Service, options Options) (*Spec, error) {
	p := parser{Catalog.Read(service.Annotations), service, options, &Spec{}}
	p.kind()
	p.scheme()
	p.unsupported()
	p.listeners()
	p.healthCheck()
	p.shared()
	if p.spec.Kind == Network {
		p.network()
		p.addressType()
	} else {
		p.classic()
	}
	p.spec.Warnings = p.Warnings()
	return p.spec, p.Err()
}

func (p parser) kind() {
	raw, _ := typeKey.Raw(p.Reader)
	clean := strings.ToLower(strings.TrimSpace(raw))
	kind, sure := KindOf(p.service)
	switch {
	case !sure && p.options.Existing != "":
		kind = p.options.Existing
		p.warnf("annotation %s: %.40q is not exactly %q, so the existing %s stays as it is", typeKey.Name, raw, clean, kind)
	case !sure && kind == Network:
		p.warnf("annotation %s: %.40q is read as \"nlb\", but cloud-provider-aws would not; write \"nlb\"", typeKey.Name, raw)
	case !sure:
		kind = Network
		p.faultf("annotation %s: %.40q is no value that the AWS Load Balancer Controller claims; write %q", typeKey.Name, raw, clean)
	case kind == Classic && !slices.Contains([]string{"", "classic", "clb", "elb"}, clean):
		p.warnf("annotation %s: %.40q is unknown and gives a %s; did you mean \"nlb\"?", typeKey.Name, raw, Classic)
	}
	p.spec.Kind = kind
}

func (p parser) scheme() {
	raw, _ := internalKey.Raw(p.Reader)
	p.spec.Internal = raw != "" && raw != "false"
	meansPublic := slices.Contains([]string{"", "false", "f", "0", "no", "n", "off"}, strings.ToLower(strings.TrimSpace(raw)))
	switch {
	case p.spec.Internal && meansPublic:
		p.spec.SchemeUnsure = true
		p.warnf("annotation %s: %.40q is not exactly \"false\", so a new load balancer is internal and an existing one stays as it is", internalKey.Name, raw)
	case !p.spec.Internal && strings.EqualFold(schemeKey.Or(p.Reader, ""), "internal"):
		p.spec.Internal, p.spec.SchemeUnsure = true, true
		p.warnf("annotation %s makes a new load balancer internal and leaves an existing one as it is; cloud-provider-aws reads only %s", schemeKey.Name, internalKey.Name)
	}
}

func (p parser) unsupported() {
	spec := &p.service.Spec
	if spec.SessionAffinity != "" && spec.SessionAffinity != v1.ServiceAffinityNone {
		p.Fault(errors.New("AWS load balancers have no sessionAffinity; set it to None"))
	}
	if spec.LoadBalancerIP != "" {
		p.faultf("AWS load balancers take no loadBalancerIP; remove it, and for fixed addresses use %s", elasticIPsKey.Name)
	}
	if slices.Equal(spec.IPFamilies, []v1.IPFamily{v1.IPv6Protocol}) && !p.mayBeDualStack() {
		p.Fault(errors.New("AWS load balancers reach nodes over IPv4; add IPv4 to ipFamilies"))
	}
}

// mayBeDualStack covers a manifest whose second family the API server has yet to add.
func (p parser) mayBeDualStack() bool {
	policy := p.service.Spec.IPFamilyPolicy
	return p.service.UID == "" && policy != nil && *policy != v1.IPFamilyPolicySingleStack
}

func (p parser) shared() {
	r, spec := p.Reader, p.spec
	spec.SourceRanges = sourceRanges.Get(r, p.service)
	spec.Subnets = subnetsKey.Or(r, nil)
	spec.SecurityGroups = securityGroupsKey.Or(r, nil)
	spec.Tags = tagsKey.Or(r, nil)
	nodeLabelsKey.Get(r)
	spec.Attributes.CrossZone = crossZoneKey.Or(r, false)
	if spec.Attributes.AccessLog = accessLogKey.Or(r, false); spec.Attributes.AccessLog {
		spec.Attributes.LogBucket, spec.Attributes.LogPrefix = logBucketKey.Or(r, ""), logPrefixKey.Or(r, "")
		if spec.Attributes.LogBucket == "" {
			p.faultf("access logs need a bucket; set %s", logBucketKey.Name)
		}
	}
}

func (p parser) classic() {
	r, attributes := p.Reader, &p.spec.Attributes
	p.spec.ExtraSecurityGroups = extraGroupsKey.Or(r, nil)
	if attributes.AccessLog {
		attributes.LogInterval = logIntervalKey.Or(r, 0)
	}
	if attributes.Draining = drainingKey.Or(r, false); attributes.Draining {
		attributes.DrainingTimeout = drainingTimeoutKey.Or(r, 0)
	}
	if attributes.IdleTimeout = idleTimeoutKey.Or(r, 0); attributes.IdleTimeout == 0 {
		attributes.IdleTimeout = DefaultIdleTimeout
	}
	proxy := proxyKey.Or(r, "")
	if p.spec.ProxyProtocol = proxy == "*"; proxy != "" && proxy != "*" {
		p.faultf("annotation %s: %.40q: want *", proxyKey.Name, proxy)
	}
	if p.isSet(targetAttributesKey.Name) {
		p.faultf("annotation %s needs a %s; remove it, or set %s to nlb", targetAttributesKey.Name, Network, typeKey.Name)
	}
	p.ignore(elasticIPsKey.Name, privateIPsKey.Name, addressTypeKey.Name, FollowSubnetsKey, NLBProxyKey)
}

func (p parser) network() {
	r, spec := p.Reader, p.spec
	spec.FollowSubnets = followSubnetsKey.Or(r, false)
	spec.ElasticIPs = elasticIPsKey.Or(r, nil)
	spec.PrivateIPs = privateIPsKey.Or(r, nil)
	p.targetAttributes()
	if p.isSet(extraGroupsKey.Name) {
		p.faultf("annotation %s is not for a %s; list the groups in %s", extraGroupsKey.Name, Network, securityGroupsKey.Name)
	}
	p.ignore(logIntervalKey.Name, drainingKey.Name, drainingTimeoutKey.Name, idleTimeoutKey.Name)
	if p.service.UID == "" {
		// A manifest is a load balancer to be made. One that exists is not refused for these.
		for _, fault := range spec.AddressFaults(len(spec.Subnets)) {
			p.Fault(errors.New(fault))
		}
	}
}

// AddressFaults says why a new load balancer in so many subnets (0 if not
// known) cannot have the Spec's fixed addresses.
func (s *Spec) AddressFaults(subnets int) []string {
	var faults []string
	check := func(key string, addresses int, suits bool, scheme string) {
		switch {
		case addresses > 0 && !suits:
			faults = append(faults, fmt.Sprintf("annotation %s is for %s load balancers; remove it, or change %s", key, scheme, internalKey.Name))
		case addresses > 0 && subnets > 0 && addresses != subnets:
			faults = append(faults, fmt.Sprintf("annotation %s lists %d addresses for %d subnets; give one for each, or name the subnets in %s", key, addresses, subnets, subnetsKey.Name))
		}
	}
	check(elasticIPsKey.Name, len(s.ElasticIPs), !s.Internal, "public")
	check(privateIPsKey.Name, len(s.PrivateIPs), s.Internal, "internal")
	return faults
}

func (p parser) targetAttributes() {
	attributes := targetAttributesKey.Or(p.Reader, map[string]string{})
	if enabled, ok := nlbProxyKey.Get(p.Reader); ok {
		if other, set := attributes[ProxyProtocolV2]; set && other != strconv.FormatBool(enabled) {
			p.faultf("annotations %s and %s disagree on PROXY protocol; remove one", NLBProxyKey, targetAttributesKey.Name)
		}
		attributes[ProxyProtocolV2] = strconv.FormatBool(enabled)
	}
	if _, decided := attributes[ProxyProtocolV2]; !decided && p.isSet(proxyKey.Name) {
		p.warnf("annotation %s has no effect on a %s; once the pods expect PROXY protocol version 2, set %s to \"true\"", proxyKey.Name, Network, NLBProxyKey)
	}
	if attributes[PreserveClientIP] == "false" && p.spec.HasUDP() {
		p.faultf("UDP always preserves the client's address; remove %s=false from %s", PreserveClientIP, targetAttributesKey.Name)
	}
	p.spec.TargetAttributes = attributes
}

func (p parser) addressType() {
	spec, policy := p.spec, p.service.Spec.IPFamilyPolicy
	spec.AddressType = addressTypeKey.Or(p.Reader, "")
	twoFamilies := len(p.service.Spec.IPFamilies) > 1 || (policy != nil && *policy == v1.IPFamilyPolicyRequireDualStack)
	spec.PrefersDualStack = spec.AddressType == "" && twoFamilies
	if spec.PrefersDualStack && spec.HasUDP() {
		spec.PrefersDualStack = false
		p.warnf("the load balancer is IPv4 only, since AWS cannot lead UDP from a dual-stack %s to IPv4 nodes", Network)
	}
	if spec.AddressType == DualStack && spec.HasUDP() && p.service.UID == "" {
		p.Fault(ErrDualStackUDP)
	}
}

// ErrDualStackUDP refuses what AWS offers for IPv6 targets only.
var ErrDualStackUDP = errors.New("AWS cannot lead UDP from a dual-stack " + string(Network) + " to IPv4 nodes; move the UDP ports to another Service, or set " + Prefix + "ip-address-type to ipv4")

func (p parser) isSet(key string) bool { return strings.TrimSpace(p.service.Annotations[key]) != "" }

func (p parser) ignore(keys ...string) {
	for _, key := range keys {
		if p.isSet(key) {
			p.warnf("annotation %s has no effect on a %s", key, p.spec.Kind)
		}
	}
}
