package gce

import (
	"context"
	"errors"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/internal/steps"
	"github.com/ballast/ballast/providers"
)

// session is one call for one Service.
type session struct {
	*provider
	*environment
	names
	service *v1.Service
	// writing is false for a plan, which claims nothing and keeps no record.
	writing bool
	record  record
	claimed []shared

	// What is wanted.
	spec  gcespec.Spec
	nodes []*v1.Node
	vms   []vm
	tags  []string

	// What was found under the load balancer's name. Each may be nil.
	rule, secondRule *compute.ForwardingRule
	address          *compute.Address
	deny             *compute.Firewall

	frontend
	steps steps.List
	// members and zones are the pool's and the backend service's once the steps are made.
	members []vm
	zones   []string
}

func (p *provider) newSession(ctx context.Context, service *v1.Service) (*session, error) {
	env, err := p.locate(ctx)
	if err != nil {
		return nil, err
	}
	return &session{
		provider: p, environment: env, service: service,
		names:  names{name: nameForUID(service.UID), serviceName: service.Namespace + "/" + service.Name},
		record: p.memory.peek(service.UID),
	}, nil
}

// beginWriting is the only way to a write. The caller must end the session.
func (p *provider) beginWriting(ctx context.Context, service *v1.Service) (*session, error) {
	if p.host.DryRun {
		return nil, errDryRun
	}
	s, err := p.newSession(ctx, service)
	if err != nil {
		return nil, err
	}
	// A change that is still running would make anything read now untrue.
	if operation := s.record.unfinished; operation != nil {
		if _, err := s.await(ctx, operation); err != nil && !isNotFound(err) {
			return nil, err
		}
	}
	s.writing, s.record = true, p.memory.take(service.UID)
	s.record.unfinished = nil
	return s, nil
}

func (s *session) end() {
	s.sharing.release(s.claimed)
	s.memory.keep(s.service.UID, s.record)
}

func (s *session) ensure(ctx context.Context, nodes []*v1.Node) error {
	s.record.applied = nil
	if err := s.plan(ctx, nodes); err != nil {
		return err
	}
	if err := s.apply(ctx); err != nil {
		return err
	}
	s.warnOfRefusals(ctx)
	s.record = record{applied: &applied{spec: s.spec, tags: s.tags, members: s.members, zones: s.zones}}
	return nil
}

// apply reports a VM that is not ready only at the end, since the steps after it
// may bring a forwarding rule back or close a firewall.
func (s *session) apply(ctx context.Context) (straggler error) {
	for _, step := range s.steps {
		err := step.Apply(ctx)
		if _, ok := errors.AsType[stragglerError](err); ok {
			straggler = err
		} else if err != nil {
			return err
		}
	}
	return straggler
}

// plan parses and observes, and leaves in s.steps what would make the cloud match.
func (s *session) plan(ctx context.Context, nodes []*v1.Node) error {
	if err := s.observeFrontend(ctx); err != nil {
		return err
	}
	if s.servedElsewhere() {
		return cloudprovider.ImplementedElsewhere
	}
	if err := s.checkOwner(); err != nil {
		return err
	}
	if err := s.parse(ctx); err != nil {
		return err
	}
	if err := s.chooseIP(ctx); err != nil {
		return err
	}
	if err := s.resolveBackends(ctx, nodes); err != nil {
		return err
	}
	if err := s.planClusterID(ctx); err != nil {
		return err
	}
	if s.spec.Scheme == gcespec.Internal {
		return s.planInternal(ctx)
	}
	return s.planExternal(ctx)
}

func (s *session) observeFrontend(ctx context.Context) (err error) {
	if s.rule, err = s.getRule(ctx, s.name); err != nil {
		return err
	}
	if s.rule == nil || s.rule.Target != "" {
		if s.secondRule, err = s.getRule(ctx, s.secondRuleName()); err != nil {
			return err
		}
	}
	s.address, err = s.getAddress(ctx)
	return err
}

func (s *session) parse(ctx context.Context) error {
	var existing gcespec.Existing
	if live := s.livePlace(); live != nil {
		existing.Scheme = live.scheme
	}
	if s.rule != nil {
		existing.GlobalAccess = s.rule.AllowGlobalAccess
		existing.ShareBackend = lastPart(s.rule.BackendService) != s.name
	}
	spec, warnings, err := gcespec.Parse(s.service, existing)
	for _, message := range warnings {
		warn(ctx, message)
	}
	s.spec = spec
	return err
}

// planClusterID learns the ID, which only a sync may create.
func (s *session) planClusterID(ctx context.Context) (err error) {
	s.cluster, err = s.readClusterID(ctx, s.writing)
	if errors.Is(err, errNoClusterID) {
		s.cluster = "new-cluster-id"
		s.steps.Add(providers.Add, idResource, "the cluster's ID", nil)
		return nil
	}
	return err
}

func warn(ctx context.Context, message string) {
	providers.Warn(ctx, providers.Warning{Message: message})
}
