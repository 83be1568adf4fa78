package gce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

const subnetLabel = "cloud.google.com/gke-node-pool-subnet"

// vm is an instance in the cluster's project.
type vm struct {
	zone, name string
	// node tells a VM from an earlier one of its name. The cloud's lists lack it.
	node types.UID
}

func (v vm) anonymous() vm { return vm{zone: v.zone, name: v.name} }

func compareVMs(a, b vm) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.zone, b.zone)) }

func vmsOfLinks(links []string) []vm {
	vms := make([]vm, len(links))
	for i, link := range links {
		vms[i] = vm{zone: partAfter(link, "zones"), name: lastPart(link)}
	}
	return vms
}

// parseProviderID reads gce://PROJECT/ZONE/INSTANCE.
func parseProviderID(id string) (project, zone, name string, ok bool) {
	path, ok := strings.CutPrefix(id, providerName+"://")
	project, path, _ = strings.Cut(path, "/")
	zone, name, _ = strings.Cut(path, "/")
	name = hostName(name)
	return project, zone, name, ok && project != "" && zone != "" && name != "" && !strings.Contains(name, "/")
}

func hostName(name string) string {
	host, _, _ := strings.Cut(name, ".")
	return host
}

func zoneLabel(node *v1.Node) string {
	return cmp.Or(node.Labels[v1.LabelTopologyZone], node.Labels[v1.LabelFailureDomainBetaZone])
}

// resolveBackends finds the VMs and the firewall tags of the Service's nodes.
func (s *session) resolveBackends(ctx context.Context, nodes []*v1.Node) error {
	vms, skipped, err := s.vmsOf(ctx, s.spec.Scheme, nodes)
	if err != nil {
		return err
	}
	for _, why := range slices.Sorted(maps.Keys(skipped)) {
		warn(ctx, fmt.Sprintf("these nodes get no traffic, because %s: %s", why, someOf(skipped[why])))
	}
	s.nodes, s.vms, s.tags = nodes, vms, s.config.NodeTags
	if len(s.tags) == 0 {
		s.tags, err = s.deriveTags(ctx)
	}
	return err
}

// vmsOf returns the VMs that can be backends, sorted, and the other nodes by reason.
func (s *session) vmsOf(ctx context.Context, scheme gcespec.Scheme, nodes []*v1.Node) (vms []vm, skipped map[string][]string, err error) {
	var unplaced []vm
	for _, node := range nodes {
		if node.Spec.ProviderID == "" {
			unplaced = append(unplaced, vm{name: hostName(node.Name), node: node.UID})
		}
	}
	known, err := s.lookUp(ctx, unplaced)
	if err != nil {
		return nil, nil, err
	}
	vms = make([]vm, 0, len(nodes))
	for _, node := range nodes {
		member, why := s.vmOf(scheme, node, known)
		if why == "" {
			vms = append(vms, member)
		} else {
			put(&skipped, why, append(skipped[why], node.Name))
		}
	}
	slices.SortFunc(vms, compareVMs)
	return slices.CompactFunc(vms, func(a, b vm) bool { return compareVMs(a, b) == 0 }), skipped, nil
}

func (s *session) vmOf(scheme gcespec.Scheme, node *v1.Node, known map[vm][]instance) (member vm, whyNot string) {
	_, zone, name, ok := parseProviderID(node.Spec.ProviderID)
	if node.Spec.ProviderID == "" {
		name = hostName(node.Name)
		zone, ok = s.pickZone(s.environment, node, known[vm{name: name, node: node.UID}])
	}
	switch {
	case !ok:
		return vm{}, "no Compute Engine VM was found for them"
	case regionOf(zone) != s.region:
		return vm{}, "they are outside region " + s.region
	case scheme == gcespec.Internal && zoneLabel(node) == "":
		return vm{}, "they have no zone label"
	case scheme == gcespec.Internal && s.inOtherSubnet(node):
		return vm{}, "an instance group takes VMs of the cluster's subnet only"
	}
	return vm{zone, name, node.UID}, ""
}

func (s *session) inOtherSubnet(node *v1.Node) bool {
	subnet := node.Labels[subnetLabel]
	return subnet != "" && s.nodeSubnet != "" && subnet != s.nodeSubnet
}

// deriveTags takes from each VM the longest tag that begins its name.
func (s *session) deriveTags(ctx context.Context) ([]string, error) {
	known, err := s.lookUp(ctx, s.vms)
	if err != nil {
		return nil, err
	}
	tags := sets.New[string]()
	var untagged []string
	for _, member := range s.vms {
		for _, found := range known[member] {
			if found.tag == "" {
				untagged = append(untagged, member.name)
			} else {
				tags.Insert(found.tag)
			}
		}
	}
	if len(untagged) > 0 {
		warn(ctx, "the firewalls may not cover these VMs, which have no network tag that begins their name; set node-tags in gce.conf: "+someOf(untagged))
	}
	return sets.List(tags), nil
}
