package gce

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// namesPerSearch keeps a filter of the longest names under 4 KiB.
	namesPerSearch = 50
	foundLife      = time.Hour
	missingLife    = time.Minute
)

// instance is what load balancers need to know of a VM.
type instance struct{ zone, tag string }

// vmIndex shares look-ups by name between Services.
type vmIndex struct {
	// mu is held during a search, so that Services that sync at once make one.
	mu      sync.Mutex
	entries map[string]indexEntry
}

type indexEntry struct {
	instances []instance
	node      types.UID
	until     time.Time
}

// lookUp returns the instances that bear each VM's name, in any zone.
func (s *session) lookUp(ctx context.Context, vms []vm) (map[string][]instance, error) {
	if len(vms) == 0 {
		return nil, nil
	}
	index, now := &s.vmIndex, s.now()
	index.mu.Lock()
	defer index.mu.Unlock()
	known, unknown := make(map[string][]instance, len(vms)), map[string]types.UID{}
	for _, member := range vms {
		if entry, ok := index.entries[member.name]; ok && entry.node == member.node && now.Before(entry.until) {
			known[member.name] = entry.instances
		} else {
			unknown[member.name] = member.node
		}
	}
	if len(unknown) > 0 {
		maps.DeleteFunc(index.entries, func(_ string, entry indexEntry) bool { return !now.Before(entry.until) })
	}
	for names := range slices.Chunk(slices.Sorted(maps.Keys(unknown)), namesPerSearch) {
		found, err := s.search(ctx, names, func(scope string) bool { return strings.Contains(scope, s.region) })
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			entry := indexEntry{node: unknown[name], until: now.Add(missingLife)}
			for _, match := range found[name] {
				entry.instances, entry.until = append(entry.instances, instanceOf(match)), now.Add(foundLife)
			}
			put(&index.entries, name, entry)
			known[name] = entry.instances
		}
	}
	return known, nil
}

func instanceOf(found *compute.Instance) instance {
	result := instance{zone: lastPart(found.Zone)}
	if found.Tags != nil {
		for _, tag := range found.Tags.Items {
			if strings.HasPrefix(found.Name, tag) && len(tag) > len(result.tag) {
				result.tag = tag
			}
		}
	}
	return result
}

// search finds VMs by name in all zones at once. Probing zone by zone would pile
// up errors, and miss the zones that gce.conf does not name.
// A name that is not found is an error if a scope that matters did not answer.
func (e *environment) search(ctx context.Context, names []string, matters func(scope string) bool) (map[string][]*compute.Instance, error) {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	found := map[string][]*compute.Instance{}
	var silent []string
	call := e.api.Instances.AggregatedList(e.project).Filter(`name eq "(` + strings.Join(quoted, "|") + `)"`)
	err := list(ctx, e.client, "instances.aggregatedList", call, func(page *compute.InstanceAggregatedList) string {
		silent = append(silent, page.Unreachables...)
		for scope, scoped := range page.Items {
			for _, match := range scoped.Instances {
				found[match.Name] = append(found[match.Name], match)
			}
			if scoped.Warning != nil && scoped.Warning.Code == "UNREACHABLE" {
				silent = append(silent, scope)
			}
		}
		return page.NextPageToken
	})
	if err == nil && len(found) < len(names) && slices.ContainsFunc(silent, matters) {
		return nil, errors.New("instances.aggregatedList: a zone did not answer")
	}
	return found, err
}

// pickZone chooses among VMs that share a node's name: by the node's label, else
// the only one in the managed zones, else the only one there is.
func (p *provider) pickZone(e *environment, node *v1.Node, candidates []instance) (zone string, ok bool) {
	allZones := p.config.Multizone || p.config.Regional
	for _, fits := range []func(string) bool{
		func(zone string) bool { return zone == zoneLabel(node) },
		func(zone string) bool { return zone == e.zone || allZones && regionOf(zone) == e.region },
		func(string) bool { return true },
	} {
		fitting := slices.DeleteFunc(slices.Clone(candidates), func(c instance) bool { return !fits(c.zone) })
		if len(fitting) > 0 {
			return fitting[0].zone, len(fitting) == 1
		}
	}
	return "", false
}
