//go:build compat

package compat

import (
	v1 "k8s.io/api/core/v1"
)

type edit = func(*v1.Service)

// service is one that the released daemon is given. It has TCP port 8080 unless an edit says otherwise.
type service struct {
	name  string
	edits []edit
	// ignoredKey is an annotation of it that the release ignored.
	ignoredKey string
}

func newService(name string, edits ...edit) service { return service{name: name, edits: edits} }

func (s service) withIgnored(key, value string) service {
	return service{s.name, append(s.edits, annotated(key, value)), key}
}

func annotated(key, value string) edit {
	return func(s *v1.Service) { s.Annotations[key] = value }
}

func withPort(name string, protocol v1.Protocol, port int32) edit {
	return func(s *v1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: name, Protocol: protocol, Port: port})
	}
}

func withProtocol(protocol v1.Protocol) edit {
	return func(s *v1.Service) { s.Spec.Ports[0].Protocol = protocol }
}

func withRanges(ranges ...string) edit {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func withIP(ip string) edit { return func(s *v1.Service) { s.Spec.LoadBalancerIP = ip } }

func localPolicy(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal }

func clientAffinity(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP }
