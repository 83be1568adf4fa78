package gce

import (
	"cmp"
	"context"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

func backendResource(name string) string { return "backend service " + name }

func (s *session) backendName() string {
	if s.spec.ShareBackend {
		return s.sharedBackend(s.spec.Ports.Protocols()[0], s.spec.ClientIP)
	}
	return s.name
}

func (s *session) backendProtocol() string {
	if s.spec.Ports.Mixed() {
		return "UNSPECIFIED"
	}
	return string(s.spec.Ports.Protocols()[0])
}

func (s *session) getBackend(ctx context.Context, name string) (*compute.BackendService, error) {
	return find(ctx, s.client, "regionBackendServices.get", s.api.RegionBackendServices.Get(s.project, s.region, name))
}

// observeBackends also returns the one that the rule is leaving, if there is one.
func (s *session) observeBackends(ctx context.Context, name string) (backend, previous *compute.BackendService, err error) {
	if s.spec.ShareBackend {
		if err := s.claim(ctx, shared{kind: sharedBackend, name: name}); err != nil {
			return nil, nil, err
		}
	}
	if s.rule != nil && s.rule.BackendService != "" && lastPart(s.rule.BackendService) != name {
		if previous, err = s.getBackend(ctx, lastPart(s.rule.BackendService)); err != nil {
			return nil, nil, err
		}
	}
	backend, err = s.getBackend(ctx, name)
	return backend, previous, err
}

func checkOfBackend(backend *compute.BackendService) string {
	return lastPart(strings.Join(backend.HealthChecks, ""))
}

func groupOfLink(link string) group { return group{partAfter(link, "zones"), lastPart(link)} }

func groupsText(groups []group) string {
	texts := make([]string, len(groups))
	for i, g := range groups {
		texts[i] = g.zone + "/" + g.name
	}
	slices.Sort(texts)
	return strings.Join(texts, " ")
}

func groupsOfBackend(backend *compute.BackendService) (groups []group) {
	if backend == nil {
		return nil
	}
	for _, entry := range backend.Backends {
		groups = append(groups, groupOfLink(entry.Group))
	}
	return groups
}

func (s *session) backendDifferences(have *compute.BackendService, groups []group) (d differences) {
	d.compare("protocol", have.Protocol, s.backendProtocol())
	d.compare("affinity", cmp.Or(have.SessionAffinity, "NONE"), s.affinity())
	d.compare("health check", checkOfBackend(have), s.wantedCheck().name)
	d.compare("groups", groupsText(groupsOfBackend(have)), groupsText(groups))
	return d
}

func (s *session) planBackend(name string, have *compute.BackendService, groups []group) {
	apply := func(ctx context.Context) error { return s.syncBackend(ctx, name, groups) }
	if s.spec.ShareBackend {
		apply = func(ctx context.Context) error {
			return s.sharing.exclusively(ctx, shared{kind: sharedBackend, name: name}, func() error { return s.syncBackend(ctx, name, groups) })
		}
	}
	if have == nil {
		s.steps.Add(providers.Add, backendResource(name), s.backendProtocol(), apply)
	} else if d := s.backendDifferences(have, groups); len(d) > 0 {
		s.steps.Add(providers.Modify, backendResource(name), d.String(), apply)
	}
}

// syncBackend leaves out an empty group that Compute Engine refuses for having no network.
func (s *session) syncBackend(ctx context.Context, name string, groups []group) error {
	err := s.writeBackend(ctx, name, groups)
	if !matches(err, func(e *apiError) bool { return strings.Contains(e.message, "must have a network") }) {
		return err
	}
	groups = slices.DeleteFunc(slices.Clone(groups), func(g group) bool {
		return !slices.Contains(s.attached, g) && len(s.accepted(gcespec.Internal, s.groupVMs[g.zone])) == 0
	})
	s.zones = zonesOf(groups)
	return s.writeBackend(ctx, name, groups)
}

// writeBackend patches, so that draining, logging and other fields set by hand stay.
func (s *session) writeBackend(ctx context.Context, name string, groups []group) error {
	return untilFresh(func() error {
		have, err := s.getBackend(ctx, name)
		if err != nil || have != nil && len(s.backendDifferences(have, groups)) == 0 {
			return err
		}
		body := &compute.BackendService{
			Name:                name,
			LoadBalancingScheme: string(gcespec.Internal),
			Protocol:            s.backendProtocol(),
			SessionAffinity:     s.affinity(),
			HealthChecks:        []string{s.global("healthChecks", s.wantedCheck().name)},
			Backends:            s.backendEntries(have, groups),
			ForceSendFields:     []string{"Backends"},
		}
		if have != nil {
			body.Fingerprint = have.Fingerprint
			if have.ConnectionDraining != nil && have.Protocol != body.Protocol && body.Protocol != "TCP" {
				// Only TCP can be drained.
				body.ConnectionDraining = &compute.ConnectionDraining{ForceSendFields: []string{"DrainingTimeoutSec"}}
			}
			return write(ctx, s, "regionBackendServices.patch", s.api.RegionBackendServices.Patch(s.project, s.region, name, body))
		}
		if !s.spec.ShareBackend {
			body.Description = describe(s.serviceName)
		}
		if len(groups) == 0 {
			// Otherwise it follows from the groups.
			body.Network = s.network
		}
		return write(ctx, s, "regionBackendServices.insert", s.api.RegionBackendServices.Insert(s.project, s.region, body))
	})
}

// planGroupsAlone changes nothing of a backend service but its groups and their members.
func (s *session) planGroupsAlone(ctx context.Context, name string) error {
	backend, err := s.getBackend(ctx, name)
	if backend == nil {
		return err
	}
	s.spec.ShareBackend = name != s.name
	groups, err := s.planGroups(ctx, groupsOfBackend(backend))
	s.steps.Add(providers.Modify, backendResource(name), "groups", func(ctx context.Context) error {
		return untilFresh(func() error {
			have, err := s.getBackend(ctx, name)
			if have == nil || groupsText(groupsOfBackend(have)) == groupsText(groups.attach) {
				return err
			}
			body := &compute.BackendService{Fingerprint: have.Fingerprint, Backends: s.backendEntries(have, groups.attach), ForceSendFields: []string{"Backends"}}
			return write(ctx, s, "regionBackendServices.patch", s.api.RegionBackendServices.Patch(s.project, s.region, name, body))
		})
	})
	s.steps = append(s.steps, groups.emptying...)
	return err
}

func (s *session) backendEntries(have *compute.BackendService, groups []group) []*compute.Backend {
	existing := map[group]*compute.Backend{}
	if have != nil {
		for _, entry := range have.Backends {
			existing[groupOfLink(entry.Group)] = entry
		}
	}
	entries := make([]*compute.Backend, len(groups))
	for i, g := range groups {
		link := "projects/" + s.project + "/zones/" + g.zone + "/instanceGroups/" + g.name
		entries[i] = cmp.Or(existing[g], &compute.Backend{Group: link, BalancingMode: "CONNECTION"})
	}
	return entries
}

// planBackendRemoval is for the load balancer's own backend service.
func (s *session) planBackendRemoval(ctx context.Context) (found bool, err error) {
	backend, err := s.getBackend(ctx, s.name)
	if backend == nil || describesIngressGCE(backend.Description) {
		return false, err
	}
	s.steps.Add(providers.Remove, backendResource(s.name), "", func(ctx context.Context) error { return s.removeBackend(ctx, s.name) })
	return true, nil
}

func (s *session) removeSharedBackend(ctx context.Context, name string) error {
	if backend, err := s.getBackend(ctx, name); backend == nil {
		return err
	}
	return s.removeBackend(ctx, name)
}

func (s *session) removeBackend(ctx context.Context, name string) error {
	return remove(ctx, s, "regionBackendServices.delete", s.api.RegionBackendServices.Delete(s.project, s.region, name))
}
