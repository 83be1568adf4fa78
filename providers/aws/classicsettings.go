package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

const (
	proxyPolicy     = "k8s-proxyprotocol-enabled"
	tlsPolicyPrefix = "k8s-SSLNegotiationPolicy-"
)

func (s *classicSync) planPolicies() {
	s.planProxyProtocol()
	if s.spec.TLSPolicy == "" {
		return
	}
	// A listener that is made again loses its policies, and one with a new certificate may be.
	name := tlsPolicyPrefix + s.spec.TLSPolicy
	bare := slices.DeleteFunc(slices.Clone(s.spec.Listeners), func(l awsspec.Listener) bool {
		return !l.Secure() || (s.isCurrent(l) && slices.Contains(s.descriptionAt(l.Port).PolicyNames, name))
	})
	if len(bare) > 0 {
		s.planPolicy(name, "SSLNegotiationPolicyType", "Reference-Security-Policy", s.spec.TLSPolicy)
	}
	for _, l := range bare {
		s.step(providers.Modify, "policy of "+listenerResource(l.Protocol, l.Port), s.spec.TLSPolicy, func(ctx context.Context) error {
			return s.setListenerPolicies(ctx, l.Port, []string{name})
		})
	}
}

func (s *classicSync) setListenerPolicies(ctx context.Context, port int32, policies []string) error {
	_, err := s.elb.SetLoadBalancerPoliciesOfListener(ctx, &elb.SetLoadBalancerPoliciesOfListenerInput{LoadBalancerName: &s.names.balancer, LoadBalancerPort: port, PolicyNames: policies})
	return err
}

func (s *classicSync) planPolicy(name, kind, attribute, value string) {
	if s.have.Policies != nil && slices.Contains(s.have.Policies.OtherPolicies, name) {
		return
	}
	s.step(providers.Add, "policy "+name, "", func(ctx context.Context) error {
		_, err := s.elb.CreateLoadBalancerPolicy(ctx, &elb.CreateLoadBalancerPolicyInput{
			LoadBalancerName: &s.names.balancer, PolicyName: &name, PolicyTypeName: &kind,
			PolicyAttributes: []elbtypes.PolicyAttribute{{AttributeName: &attribute, AttributeValue: &value}},
		})
		return ignoring(err, "DuplicatePolicyName")
	})
}

// planProxyProtocol leaves a node port's other policies in place.
func (s *classicSync) planProxyProtocol() {
	policies := map[int32][]string{}
	for _, l := range s.spec.Listeners {
		policies[l.NodePort] = nil
	}
	for _, backend := range s.have.BackendServerDescriptions {
		policies[aws.ToInt32(backend.InstancePort)] = backend.PolicyNames
	}
	planned := false
	for _, port := range slices.Sorted(maps.Keys(policies)) {
		want := s.spec.ProxyProtocol && slices.ContainsFunc(s.spec.Listeners, func(l awsspec.Listener) bool { return l.NodePort == port })
		if want == slices.Contains(policies[port], proxyPolicy) {
			continue
		}
		// Not nil: an empty list is how the API is told to remove all.
		action, names := providers.Remove, slices.DeleteFunc(append([]string{}, policies[port]...), func(name string) bool { return name == proxyPolicy })
		if want {
			action, names = providers.Add, append(names, proxyPolicy)
		}
		if want && !planned {
			s.planPolicy(proxyPolicy, "ProxyProtocolPolicyType", "ProxyProtocol", "true")
			planned = true
		}
		s.step(action, fmt.Sprintf("PROXY protocol on node port %d", port), "", func(ctx context.Context) error {
			_, err := s.elb.SetLoadBalancerPoliciesForBackendServer(ctx, &elb.SetLoadBalancerPoliciesForBackendServerInput{
				LoadBalancerName: &s.names.balancer, InstancePort: &port, PolicyNames: names,
			})
			return err
		})
	}
}

func (s *classicSync) planHealthCheck() {
	want, target := s.spec.Health, probe(s.spec.Health)
	changed := differences{target}
	if have := s.have.HealthCheck; have != nil {
		changed = nil
		protocol, rest, _ := strings.Cut(aws.ToString(have.Target), ":")
		differ(&changed, "probe", strings.ToUpper(protocol)+":"+rest, target)
		differ(&changed, "interval", aws.ToInt32(have.Interval), want.Interval)
		differ(&changed, "timeout", aws.ToInt32(have.Timeout), want.Timeout)
		differ(&changed, "healthy threshold", aws.ToInt32(have.HealthyThreshold), want.Healthy)
		differ(&changed, "unhealthy threshold", aws.ToInt32(have.UnhealthyThreshold), want.Unhealthy)
	}
	if len(changed) == 0 {
		return
	}
	s.step(providers.Modify, "health check of "+s.resource(), changed.String(), func(ctx context.Context) error {
		_, err := s.elb.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &s.names.balancer, HealthCheck: &elbtypes.HealthCheck{
			Target: &target, Interval: &want.Interval, Timeout: &want.Timeout, HealthyThreshold: &want.Healthy, UnhealthyThreshold: &want.Unhealthy,
		}})
		return err
	})
}

func (s *classicSync) readAttributes(ctx context.Context) (have awsspec.Attributes, err error) {
	out, err := s.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &s.names.balancer})
	if err != nil || out.LoadBalancerAttributes == nil {
		return have, err
	}
	a := out.LoadBalancerAttributes
	have.CrossZone = a.CrossZoneLoadBalancing != nil && a.CrossZoneLoadBalancing.Enabled
	if log := a.AccessLog; log != nil {
		have.AccessLog, have.LogInterval = log.Enabled, aws.ToInt32(log.EmitInterval)
		have.LogBucket, have.LogPrefix = aws.ToString(log.S3BucketName), aws.ToString(log.S3BucketPrefix)
	}
	if draining := a.ConnectionDraining; draining != nil {
		have.Draining, have.DrainingTimeout = draining.Enabled, aws.ToInt32(draining.Timeout)
	}
	if a.ConnectionSettings != nil {
		have.IdleTimeout = aws.ToInt32(a.ConnectionSettings.IdleTimeout)
	}
	return have, nil
}

func (s *classicSync) planAttributes() {
	have, want := s.attributes, s.spec.Attributes
	var changed differences
	differ(&changed, "cross-zone", have.CrossZone, want.CrossZone)
	differ(&changed, "idle timeout", have.IdleTimeout, want.IdleTimeout)
	differ(&changed, "draining", have.Draining, want.Draining)
	if want.DrainingTimeout != 0 {
		differ(&changed, "draining timeout", have.DrainingTimeout, want.DrainingTimeout)
	}
	differ(&changed, "access log", have.AccessLog, want.AccessLog)
	log := &elbtypes.AccessLog{Enabled: want.AccessLog, EmitInterval: unlessZero(want.LogInterval)}
	if want.AccessLog {
		differ(&changed, "log folder", have.LogBucket+"/"+have.LogPrefix, want.LogBucket+"/"+want.LogPrefix)
		log.S3BucketName, log.S3BucketPrefix = &want.LogBucket, &want.LogPrefix
	}
	if want.LogInterval != 0 {
		differ(&changed, "log interval", have.LogInterval, want.LogInterval)
	}
	if len(changed) == 0 {
		return
	}
	s.step(providers.Modify, "attributes of "+s.resource(), changed.String(), func(ctx context.Context) error {
		_, err := s.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
			LoadBalancerName: &s.names.balancer,
			LoadBalancerAttributes: &elbtypes.LoadBalancerAttributes{
				AccessLog:              log,
				ConnectionDraining:     &elbtypes.ConnectionDraining{Enabled: want.Draining, Timeout: unlessZero(want.DrainingTimeout)},
				ConnectionSettings:     &elbtypes.ConnectionSettings{IdleTimeout: &want.IdleTimeout},
				CrossZoneLoadBalancing: &elbtypes.CrossZoneLoadBalancing{Enabled: want.CrossZone},
			},
		})
		return err
	})
}
