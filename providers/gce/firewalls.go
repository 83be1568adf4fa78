package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

// firewall is a wanted rule that allows traffic to the nodes.
type firewall struct {
	name    string
	ports   gcespec.Ports
	sources []string
	// toIP limits it to the load balancer's IP, and names that in the description.
	toIP        bool
	description string
	probes      bool
	shared      bool
}

func (s *session) wantedTrafficFirewall() firewall {
	return firewall{name: s.trafficFirewall(), ports: s.spec.Ports, sources: s.spec.SourceRanges, toIP: true}
}

func (s *session) wantedCheckFirewall(c check) firewall {
	f := firewall{ports: gcespec.Ports{v1.ProtocolTCP: {int32(c.port)}}, sources: s.config.HealthCheckRanges, probes: true}
	if s.spec.Local {
		f.name, f.toIP = s.ownCheckFirewall(s.scheme), s.scheme == gcespec.External
		return f
	}
	f.name, f.shared = s.sharedCheckFirewall(s.scheme), true
	if s.scheme == gcespec.External {
		f.description = s.describeCluster()
	}
	return f
}

func (s *session) getFirewall(ctx context.Context, name string) (*compute.Firewall, error) {
	return find(ctx, s.client, "firewalls.get", s.api.Firewalls.Get(s.networkProject, name))
}

func (s *session) planFirewall(ctx context.Context, want firewall) error {
	have, err := s.getFirewall(ctx, want.name)
	if err != nil {
		return err
	}
	apply := func(ctx context.Context) error { return s.syncFirewall(ctx, have, want) }
	if want.shared {
		apply = func(ctx context.Context) error {
			return s.sharing.exclusively(ctx, shared{kind: sharedCheck, scheme: s.scheme}, func() error {
				have, err := s.getFirewall(ctx, want.name)
				if err != nil {
					return err
				}
				return s.syncFirewall(ctx, have, want)
			})
		}
	}
	switch {
	case have != nil:
		if d := s.firewallDifferences(have, want); len(d) > 0 {
			s.steps.Add(providers.Modify, "firewall "+want.name, d.String(), apply)
		}
	case len(s.tags) > 0:
		s.steps.Add(providers.Add, "firewall "+want.name, allowedText(allowed(want.ports))+" from "+someOf(want.sources), apply)
	case len(s.vms) > 0:
		// A firewall without tags would open every VM of the network.
		return providers.NeedsAdmin(errors.New("no node has a network tag that begins its name, so the firewalls have no target: set node-tags in gce.conf"))
	}
	return nil
}

func (s *session) firewallDifferences(have *compute.Firewall, want firewall) (d differences) {
	d.compare("ports", allowedText(merged(have.Allowed)), allowedText(allowed(want.ports)))
	if haveSources, wantSources := canonical(have.SourceRanges), canonical(want.sources); !slices.Equal(haveSources, wantSources) {
		d = append(d, fmt.Sprintf("sources %s -> %s", someOf(haveSources), someOf(wantSources)))
	}
	// Older check firewalls have no destination, which serves as well.
	if want.toIP && (!want.probes || len(have.DestinationRanges) > 0) {
		d.compare("destination", destinationOf(have), cmp.Or(s.ip, "the new IP"))
	}
	d.compare("tags", strings.Join(have.TargetTags, ","), strings.Join(s.tagsFor(have), ","))
	d.compare("priority", fmt.Sprint(have.Priority), fmt.Sprint(s.priorityFor(have.Priority)))
	d.compare("disabled", fmt.Sprint(have.Disabled), "false")
	return d
}

// tagsFor only adds to tags that come from VMs, since other Services, and nodes
// on their way out, may need the rest.
func (s *session) tagsFor(have *compute.Firewall) []string {
	tags := sets.New(have.TargetTags...)
	switch {
	case tags.HasAll(s.tags...) || len(have.TargetServiceAccounts) > 0:
		return have.TargetTags
	case len(s.config.NodeTags) > 0:
		return s.tags
	}
	return sets.List(tags.Insert(s.tags...))
}

const defaultPriority = 1000

// priorityFor keeps an allow ahead of the load balancer's deny firewall, which wins a tie.
func (s *session) priorityFor(priority int64) int64 {
	if s.deny != nil && s.deny.Priority > 0 {
		return min(priority, s.deny.Priority-1)
	}
	return priority
}

// syncFirewall patches, so that logging and other fields set by hand stay.
func (s *session) syncFirewall(ctx context.Context, have *compute.Firewall, want firewall) error {
	body := &compute.Firewall{Name: want.name, Description: want.description, Allowed: allowed(want.ports), SourceRanges: want.sources}
	if want.toIP {
		body.Description, body.DestinationRanges = s.describeFirewall(s.ip), []string{s.ip}
	}
	if have == nil {
		body.Network, body.TargetTags, body.Priority = s.network, s.tags, s.priorityFor(defaultPriority)
		body.ForceSendFields = []string{"Priority"}
		err := write(ctx, s, "firewalls.insert", s.api.Firewalls.Insert(s.networkProject, body))
		return s.orByHand(ctx, err, gcloudCreate(s.networkProject, body))
	}
	if len(s.firewallDifferences(have, want)) == 0 {
		return nil
	}
	body.TargetTags = s.tagsFor(have)
	if priority := s.priorityFor(have.Priority); priority != have.Priority {
		body.Priority, body.ForceSendFields = priority, []string{"Priority"}
	}
	if have.Disabled {
		body.ForceSendFields = append(body.ForceSendFields, "Disabled")
	}
	return s.patchFirewall(ctx, body)
}

func (s *session) patchFirewall(ctx context.Context, body *compute.Firewall) error {
	err := write(ctx, s, "firewalls.patch", s.api.Firewalls.Patch(s.networkProject, body.Name, body))
	return s.orByHand(ctx, err, gcloudUpdate(s.networkProject, body))
}

// planDenyFirewall touches one only to follow a move: left on the old IP, it
// would block that address's next user.
func (s *session) planDenyFirewall() {
	if s.deny == nil || destinationOf(s.deny) == s.ip || len(s.deny.DestinationRanges) == 0 {
		return
	}
	s.steps.Add(providers.Modify, "firewall "+s.deny.Name, "follow the IP", func(ctx context.Context) error {
		return s.patchFirewall(ctx, &compute.Firewall{Name: s.deny.Name, Description: s.describeFirewall(s.ip), DestinationRanges: []string{s.ip}})
	})
}

func (s *session) planFirewallRemoval(ctx context.Context, name string) error {
	found, err := s.getFirewall(ctx, name)
	if found != nil && !describesIngressGCE(found.Description) {
		s.steps.Add(providers.Remove, "firewall "+name, "", func(ctx context.Context) error { return s.removeFirewall(ctx, name) })
	}
	return err
}

func (s *session) removeFirewall(ctx context.Context, name string) error {
	err := remove(ctx, s, "firewalls.delete", s.api.Firewalls.Delete(s.networkProject, name))
	return s.orByHand(ctx, err, gcloudDelete(s.networkProject, name))
}

// orByHand turns a shared VPC's refusal into a request to its administrator.
func (s *session) orByHand(ctx context.Context, err error, command string) error {
	if !s.sharedVPC() || !isDenied(err) {
		return err
	}
	providers.Warn(ctx, providers.Warning{ManualChange: true, Message: "an administrator of the shared VPC must run: " + command})
	return nil
}

func allowed(ports gcespec.Ports) (entries []*compute.FirewallAllowed) {
	for _, protocol := range ports.Protocols() {
		entries = append(entries, &compute.FirewallAllowed{IPProtocol: strings.ToLower(string(protocol)), Ports: ports.Runs(protocol)})
	}
	return entries
}

// merged rewrites entries as allowed would have: gcloud makes one entry a port,
// and old versions of cloud-provider-gcp merged no runs.
func merged(entries []*compute.FirewallAllowed) []*compute.FirewallAllowed {
	ports := gcespec.Ports{}
	for _, entry := range entries {
		if len(entry.Ports) == 0 {
			return entries
		}
		protocol := v1.Protocol(strings.ToUpper(entry.IPProtocol))
		for _, run := range entry.Ports {
			for port, last := parseRun(run); port <= last; port++ {
				ports[protocol] = append(ports[protocol], port)
			}
		}
		slices.Sort(ports[protocol])
		ports[protocol] = slices.Compact(ports[protocol])
	}
	return allowed(ports)
}

// allowedText is also gcloud's syntax.
func allowedText(entries []*compute.FirewallAllowed) string {
	var parts []string
	for _, entry := range entries {
		if len(entry.Ports) == 0 {
			parts = append(parts, entry.IPProtocol)
		}
		for _, run := range entry.Ports {
			parts = append(parts, entry.IPProtocol+":"+run)
		}
	}
	return strings.Join(parts, ",")
}

func canonical(ranges []string) []string {
	texts := sets.New[string]()
	for _, text := range ranges {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			text = prefix.Masked().String()
		}
		texts.Insert(strings.TrimSuffix(text, "/32"))
	}
	return sets.List(texts)
}

func destinationOf(f *compute.Firewall) string {
	return strings.Join(canonical(f.DestinationRanges), ",")
}
