package gce

import (
	"context"
	"fmt"

	compute "google.golang.org/api/compute/v1"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

const kubeProxyHealthPort = 10256

// check is either kind of health check: target pools take only the legacy
// kind, and internal backend services the other.
type check struct {
	name, description, path string
	port                    int64
	timing
}

type timing struct{ interval, timeout, healthy, unhealthy int64 }

// atLeast keeps the larger values that an operator has set.
func (t timing) atLeast(other timing) timing {
	return timing{max(t.interval, other.interval), max(t.timeout, other.timeout), max(t.healthy, other.healthy), max(t.unhealthy, other.unhealthy)}
}

func (t timing) String() string {
	return fmt.Sprintf("%ds/%ds/%d/%d", t.interval, t.timeout, t.healthy, t.unhealthy)
}

func checkResource(scheme gcespec.Scheme, name string) string {
	if scheme == gcespec.External {
		return "HTTP health check " + name
	}
	return "health check " + name
}

func (s *session) wantedCheck() check {
	c := check{name: s.sharedCheck(), path: "/healthz", port: kubeProxyHealthPort, timing: timing{8, 1, 1, 3}}
	if s.spec.Local {
		c.name, c.port, c.description = s.name, int64(s.service.Spec.HealthCheckNodePort), describe(s.serviceName)
	}
	if s.scheme == gcespec.External {
		c.description = describe(c.name)
	}
	return c
}

func (c check) differences(want check) (d differences) {
	d.compare("port", fmt.Sprint(c.port), fmt.Sprint(want.port))
	d.compare("path", c.path, want.path)
	d.compare("timing", fmt.Sprint(c.timing), fmt.Sprint(c.atLeast(want.timing)))
	return d
}

func (s *session) getCheck(ctx context.Context, scheme gcespec.Scheme, name string) (*check, error) {
	if scheme == gcespec.External {
		c, err := find(ctx, s.client, "httpHealthChecks.get", s.api.HttpHealthChecks.Get(s.project, name))
		if c == nil {
			return nil, err
		}
		return &check{name, c.Description, c.RequestPath, c.Port, timing{c.CheckIntervalSec, c.TimeoutSec, c.HealthyThreshold, c.UnhealthyThreshold}}, nil
	}
	c, err := find(ctx, s.client, "healthChecks.get", s.api.HealthChecks.Get(s.project, name))
	if c == nil {
		return nil, err
	}
	found := &check{name: name, description: c.Description, timing: timing{c.CheckIntervalSec, c.TimeoutSec, c.HealthyThreshold, c.UnhealthyThreshold}}
	if c.HttpHealthCheck != nil {
		found.path, found.port = c.HttpHealthCheck.RequestPath, c.HttpHealthCheck.Port
	}
	return found, nil
}

// planCheck plans the health check and the firewall that lets its probes in.
func (s *session) planCheck(ctx context.Context) error {
	want, resource := s.wantedCheck(), shared{kind: sharedCheck, scheme: s.scheme}
	if !s.spec.Local {
		if err := s.claim(ctx, resource); err != nil {
			return err
		}
	}
	have, err := s.getCheck(ctx, s.scheme, want.name)
	if err != nil {
		return err
	}
	apply := func(ctx context.Context) error { return s.syncCheck(ctx, have, want) }
	if !s.spec.Local {
		apply = func(ctx context.Context) error {
			return s.sharing.exclusively(ctx, resource, func() error {
				// Another Service may have got there first.
				have, err := s.getCheck(ctx, s.scheme, want.name)
				if err != nil {
					return err
				}
				return s.syncCheck(ctx, have, want)
			})
		}
	}
	if have == nil {
		// Only the marker would lead to a shared check that nothing came to use.
		s.needsMarker = s.needsMarker || !s.spec.Local
		s.steps.Add(providers.Add, checkResource(s.scheme, want.name), fmt.Sprint("port ", want.port), apply)
	} else if d := have.differences(want); len(d) > 0 {
		s.steps.Add(providers.Modify, checkResource(s.scheme, want.name), d.String(), apply)
	}
	return s.planFirewall(ctx, s.wantedCheckFirewall(want))
}

func (s *session) syncCheck(ctx context.Context, have *check, want check) error {
	if have != nil {
		if len(have.differences(want)) == 0 {
			return nil
		}
		want.timing = have.atLeast(want.timing)
	}
	if s.scheme == gcespec.External {
		body := &compute.HttpHealthCheck{
			Name: want.name, Description: want.description, Port: want.port, RequestPath: want.path,
			CheckIntervalSec: want.interval, TimeoutSec: want.timeout, HealthyThreshold: want.healthy, UnhealthyThreshold: want.unhealthy,
		}
		if have == nil {
			return write(ctx, s, "httpHealthChecks.insert", s.api.HttpHealthChecks.Insert(s.project, body))
		}
		return write(ctx, s, "httpHealthChecks.update", s.api.HttpHealthChecks.Update(s.project, want.name, body))
	}
	body := &compute.HealthCheck{
		Name: want.name, Description: want.description, Type: "HTTP", HttpHealthCheck: &compute.HTTPHealthCheck{Port: want.port, RequestPath: want.path},
		CheckIntervalSec: want.interval, TimeoutSec: want.timeout, HealthyThreshold: want.healthy, UnhealthyThreshold: want.unhealthy,
	}
	if have == nil {
		return write(ctx, s, "healthChecks.insert", s.api.HealthChecks.Insert(s.project, body))
	}
	return write(ctx, s, "healthChecks.update", s.api.HealthChecks.Update(s.project, want.name, body))
}

// planOwnCheckRemoval takes the firewall first, so that the check remains as
// the sign of unfinished work.
func (s *session) planOwnCheckRemoval(ctx context.Context, scheme gcespec.Scheme, exists bool) error {
	if err := s.planFirewallRemoval(ctx, s.ownCheckFirewall(scheme)); err != nil {
		return err
	}
	if exists {
		s.steps.Add(providers.Remove, checkResource(scheme, s.name), "", func(ctx context.Context) error { return s.removeCheck(ctx, scheme, s.name) })
	}
	return nil
}

// removeSharedCheck takes the check first: only its refusal shows that the
// firewall is still needed.
func (s *session) removeSharedCheck(ctx context.Context, scheme gcespec.Scheme) error {
	found, err := s.getCheck(ctx, scheme, s.sharedCheck())
	if found != nil {
		err = s.removeCheck(ctx, scheme, found.name)
	}
	if err != nil {
		return err
	}
	firewall, err := s.getFirewall(ctx, s.sharedCheckFirewall(scheme))
	if firewall == nil {
		return err
	}
	return s.removeFirewall(ctx, firewall.Name)
}

func (s *session) removeCheck(ctx context.Context, scheme gcespec.Scheme, name string) error {
	if scheme == gcespec.External {
		return remove(ctx, s, "httpHealthChecks.delete", s.api.HttpHealthChecks.Delete(s.project, name))
	}
	return remove(ctx, s, "healthChecks.delete", s.api.HealthChecks.Delete(s.project, name))
}
