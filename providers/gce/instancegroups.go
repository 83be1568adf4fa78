package gce

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/spec/gcespec"
	"github.com/ballast/ballast/providers"
)

// A VM can be in only one load-balanced group, so all internal load balancers
// share one in each zone, and it holds the nodes that any of them wants.

const (
	// maxVMsInGroup is where cloud-provider-gcp and ingress-gce cut, by name.
	maxVMsInGroup        = 1000
	maxVMsPerGroupChange = 500
)

type group struct{ zone, name string }

func groupIn(zone string) shared { return shared{kind: sharedGroup, name: zone} }

func (s *session) groupResource(zone string) string {
	return "instance group " + zone + "/" + s.group()
}

// wantedMembers asks the controller, which knows the nodes of Services that it
// has not synced yet.
func (s *session) wantedMembers(ctx context.Context) (map[string][]vm, error) {
	var nodes []*v1.Node
	if s.spec.Scheme == gcespec.Internal {
		nodes = s.nodes
	}
	if s.host.NodesOf != nil {
		nodes = slices.Concat(nodes, s.host.NodesOf(func(service *v1.Service) bool {
			return (service.UID != s.service.UID || s.spec.Scheme == gcespec.Internal) && usesGroups(service)
		}))
	}
	vms, _, err := s.vmsOf(ctx, gcespec.Internal, nodes)
	byZone := map[string][]vm{}
	for _, member := range vms {
		if len(byZone[member.zone]) < maxVMsInGroup {
			byZone[member.zone] = append(byZone[member.zone], member)
		}
	}
	return byZone, err
}

// usesGroups errs towards yes. It counts the Services left to ingress-gce, which
// shares the groups, and one that keeps its private IP while an edit is refused.
func usesGroups(service *v1.Service) bool {
	scheme, _ := gcespec.SchemeOf(service)
	ip, _ := netip.ParseAddr(publishedIP(service))
	return scheme == gcespec.Internal || ip.IsPrivate() || slices.Contains(service.Finalizers, gcespec.InternalFinalizer)
}

// backendZones are those whose groups the Service's backend service needs.
func (s *session) backendZones(ctx context.Context, wanted map[string][]vm) []string {
	counts := map[string]int{}
	for _, member := range s.vms {
		counts[member.zone]++
	}
	zones := slices.Sorted(maps.Keys(counts))
	for _, zone := range zones {
		if counts[zone] > maxVMsInGroup {
			warn(ctx, fmt.Sprintf("only the first %d nodes of zone %s, by name, are backends: an instance group holds no more", maxVMsInGroup, zone))
		}
	}
	if s.spec.ShareBackend {
		return slices.Sorted(maps.Keys(wanted))
	}
	return zones
}

// planGroups returns the groups for the backend service, which now has those in oldZones.
func (s *session) planGroups(ctx context.Context, oldZones []string) ([]group, error) {
	wanted, err := s.wantedMembers(ctx)
	if err != nil {
		return nil, err
	}
	s.zones = s.backendZones(ctx, wanted)
	if s.config.has(featureSkipGroups) {
		return s.existingGroups(ctx)
	}
	var groups []group
	for _, zone := range s.zones {
		if err := s.planGroup(ctx, zone, wanted[zone]); err != nil {
			return nil, err
		}
		groups = append(groups, group{zone, s.group()})
	}
	if s.interrupted() {
		if oldZones, err = s.zonesOfRegion(ctx); err != nil {
			return nil, err
		}
	}
	for _, zone := range sets.List(sets.New(oldZones...).Delete(s.zones...).Delete("")) {
		s.leave(groupIn(zone))
	}
	return groups, nil
}

func (s *session) planGroup(ctx context.Context, zone string, want []vm) error {
	if err := s.claim(ctx, groupIn(zone)); err != nil {
		return err
	}
	have, exists, err := s.groupMembers(ctx, zone)
	if err != nil {
		return err
	}
	apply := func(ctx context.Context) error {
		return s.sharing.exclusively(ctx, groupIn(zone), func() error { return s.syncGroup(ctx, zone) })
	}
	if change := s.compareMembers(gcespec.Internal, have, want); !exists {
		s.steps.Add(providers.Add, s.groupResource(zone), summarise(want), apply)
	} else if change.any() {
		s.steps.Add(providers.Modify, s.groupResource(zone), change.String(), apply)
	}
	return nil
}

func (s *session) groupMembers(ctx context.Context, zone string) (members []vm, exists bool, err error) {
	call := s.api.InstanceGroups.ListInstances(s.project, zone, s.group(), &compute.InstanceGroupsListInstancesRequest{InstanceState: "ALL"})
	var links []string
	err = list(ctx, s.client, "instanceGroups.listInstances", call, func(page *compute.InstanceGroupsListInstances) string {
		for _, item := range page.Items {
			links = append(links, item.Instance)
		}
		return page.NextPageToken
	})
	if isNotFound(err) {
		return nil, false, nil
	}
	return vmsOfLinks(links), err == nil, err
}

// syncGroup needs the group's lock. It works out what is wanted only now, since
// an answer from before the wait could evict a node that has joined meanwhile.
func (s *session) syncGroup(ctx context.Context, zone string) error {
	s.memory.forgetGroup(zone)
	wanted, err := s.wantedMembers(ctx)
	if err != nil {
		return err
	}
	have, exists, err := s.groupMembers(ctx, zone)
	if err == nil && !exists {
		err = write(ctx, s, "instanceGroups.insert", s.api.InstanceGroups.Insert(s.project, zone, &compute.InstanceGroup{Name: s.group()}))
	}
	if err != nil {
		return err
	}
	err = s.changeMembers(s.compareMembers(gcespec.Internal, have, wanted[zone]), memberCalls{
		scheme: gcespec.Internal,
		batch:  maxVMsPerGroupChange,
		add: func(vms []*compute.InstanceReference) error {
			request := &compute.InstanceGroupsAddInstancesRequest{Instances: vms}
			return write(ctx, s, "instanceGroups.addInstances", s.api.InstanceGroups.AddInstances(s.project, zone, s.group(), request))
		},
		remove: func(vms []*compute.InstanceReference) error {
			request := &compute.InstanceGroupsRemoveInstancesRequest{Instances: vms}
			return write(ctx, s, "instanceGroups.removeInstances", s.api.InstanceGroups.RemoveInstances(s.project, zone, s.group(), request))
		},
	})
	if err == nil {
		s.memory.setGroup(zone, s.accepted(gcespec.Internal, wanted[zone]))
	}
	return err
}

// refreshGroup makes no call if another Service has already made the change.
func (s *session) refreshGroup(ctx context.Context, zone string, want []vm) error {
	want = s.accepted(gcespec.Internal, want)
	return s.sharing.exclusively(ctx, groupIn(zone), func() error {
		if s.memory.groupHolds(zone, want) {
			return nil
		}
		return s.syncGroup(ctx, zone)
	})
}

// leaveGroup needs the group's lock. If the group must stay, the nodes that only
// this Service wanted go.
func (s *session) leaveGroup(ctx context.Context, zone string, claimed bool) error {
	found, err := find(ctx, s.client, "instanceGroups.get", s.api.InstanceGroups.Get(s.project, zone, s.group()))
	if found == nil {
		return err
	}
	if !claimed {
		s.memory.forgetGroup(zone)
		if err := remove(ctx, s, "instanceGroups.delete", s.api.InstanceGroups.Delete(s.project, zone, s.group())); !isInUse(err) {
			return err
		}
	}
	subnet, err := s.clusterSubnet(ctx)
	if err != nil {
		return err
	}
	s.nodeSubnet = lastPart(subnet.path)
	// If no Service of ours wants the zone, its users are another controller's.
	if wanted, err := s.wantedMembers(ctx); err != nil || len(wanted[zone]) == 0 {
		return err
	}
	return s.syncGroup(ctx, zone)
}

// existingGroups finds the groups that something else manages.
func (s *session) existingGroups(ctx context.Context) (groups []group, err error) {
	for _, zone := range s.zones {
		call := s.api.InstanceGroups.List(s.project, zone).Filter("name eq " + regexp.QuoteMeta(s.group()) + ".*")
		err := list(ctx, s.client, "instanceGroups.list", call, func(page *compute.InstanceGroupList) string {
			for _, found := range page.Items {
				groups = append(groups, group{zone, found.Name})
			}
			return page.NextPageToken
		})
		if err != nil {
			return nil, err
		}
	}
	return groups, nil
}
