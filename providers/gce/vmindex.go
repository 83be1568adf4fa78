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
	entries map[vm]indexEntry
}

type indexEntry struct {
	instances []instance
	until     time.Time
}

// lookUp returns the instances that each VM may be: one at most, if it has a zone.
func (s *session) lookUp(ctx context.Context, vms []vm) (map[vm][]instance, error) {
	if len(vms) == 0 {
		return nil, nil
	}
	index, now := &s.vmIndex, s.now()
	index.mu.Lock()
	defer index.mu.Unlock()
	known, unknown := make(map[vm][]instance, len(vms)), map[string][]vm{}
	for _, member := range vms {
		if entry := index.entries[member]; now.Before(entry.until) {
			known[member] = entry.instances
		} else {
			unknown[member.zone] = append(unknown[member.zone], member)
		}
	}
	if len(unknown) > 0 {
		maps.DeleteFunc(index.entries, func(_ vm, entry indexEntry) bool { return !now.Before(entry.until) })
	}
	for _, zone := range slices.Sorted(maps.Keys(unknown)) {
		for batch := range slices.Chunk(unknown[zone], namesPerSearch) {
			found, err := s.search(ctx, zone, namesOf(batch))
			if err != nil {
				return nil, err
			}
			for _, member := range batch {
				entry := indexEntry{until: now.Add(missingLife)}
				for _, match := range found[member.name] {
					entry = indexEntry{append(entry.instances, instanceOf(match)), now.Add(foundLife)}
				}
				put(&index.entries, member, entry)
				known[member] = entry.instances
			}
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

// search finds VMs by name. With no zone it asks all at once: probing one by one
// would pile up errors, and miss the zones that gce.conf does not name.
func (e *environment) search(ctx context.Context, zone string, names []string) (map[string][]*compute.Instance, error) {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	filter := `name eq "(` + strings.Join(quoted, "|") + `)"`
	found := map[string][]*compute.Instance{}
	take := func(matches []*compute.Instance) {
		for _, match := range matches {
			found[match.Name] = append(found[match.Name], match)
		}
	}
	if zone != "" {
		return found, list(ctx, e.client, "instances.list", e.api.Instances.List(e.project, zone).Filter(filter), func(page *compute.InstanceList) string {
			take(page.Items)
			return page.NextPageToken
		})
	}
	partial := false
	err := list(ctx, e.client, "instances.aggregatedList", e.api.Instances.AggregatedList(e.project).Filter(filter), func(page *compute.InstanceAggregatedList) string {
		partial = partial || len(page.Unreachables) > 0
		for _, scoped := range page.Items {
			take(scoped.Instances)
			partial = partial || scoped.Warning != nil && scoped.Warning.Code == "UNREACHABLE"
		}
		return page.NextPageToken
	})
	if err == nil && partial && len(found) < len(names) {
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
