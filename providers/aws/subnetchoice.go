package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

const (
	publicRoleTag   = "kubernetes.io/role/elb"
	internalRoleTag = "kubernetes.io/role/internal-elb"
)

// wantedSubnets gives up only on a fresh read, since someone may just have fixed the cause.
func (j *job) wantedSubnets(ctx context.Context) ([]subnet, error) {
	choose := j.discoverSubnets
	if len(j.spec.Subnets) > 0 {
		choose = j.namedSubnets
	}
	chosen, err := choose(ctx, recent)
	if err != nil && failedCall(err) == nil {
		return choose(ctx, fresh)
	}
	return chosen, err
}

func (j *job) namedSubnets(ctx context.Context, maxAge time.Duration) ([]subnet, error) {
	subnets, err := j.subnets.get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	var chosen []subnet
	var faults []string
	class := j.subnetFault
	for _, name := range j.spec.Subnets {
		matches := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return !s.isCalled(name) })
		switch {
		case len(matches) != 1:
			class = providers.NeedsAdmin
			faults = append(faults, fmt.Sprintf("%.80q names %d subnets of %s, want one", name, len(matches), j.vpc))
		case slices.ContainsFunc(chosen, func(s subnet) bool { return s.zone == matches[0].zone }):
			faults = append(faults, fmt.Sprintf("%.80q is a second subnet in %s, want one for each zone", name, matches[0].zone))
		default:
			chosen = append(chosen, matches[0])
		}
	}
	if len(faults) > 0 {
		return nil, class(fmt.Errorf("annotation %ssubnets: %s", awsspec.Prefix, listed(faults)))
	}
	return chosen, nil
}

// subnetFault classes an error about subnets that exist. Making or tagging a
// subnet can mend it, unless the Service names them all by ID.
func (j *job) subnetFault(err error) error {
	isName := func(name string) bool { return !strings.HasPrefix(strings.ToLower(name), "subnet-") }
	if len(j.spec.Subnets) == 0 || slices.ContainsFunc(j.spec.Subnets, isName) {
		return providers.NeedsAdmin(err)
	}
	return providers.DoNotRetry(err)
}

func (s subnet) isCalled(name string) bool {
	return strings.EqualFold(s.id, name) || s.tags["Name"] == name
}

// discoverSubnets returns the best subnet of each zone, in the order of the zones' names.
func (j *job) discoverSubnets(ctx context.Context, maxAge time.Duration) ([]subnet, error) {
	subnets, err := j.subnets.get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	// A subnet in use stays eligible when another cluster tags it.
	candidates := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool {
		return !j.isInUse(s) && (s.onOutpost || (!j.cluster.marks(s.tags) && len(clustersIn(s.tags)) > 0))
	})
	if len(candidates) == 0 {
		candidates = slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return s.id != j.subnet })
	}
	role, needs := internalRoleTag, ""
	if !j.spec.Internal {
		routes, err := j.publicRoutes.get(ctx, maxAge)
		if err != nil {
			return nil, err
		}
		role, needs = publicRoleTag, " that has a route to an internet gateway"
		candidates = slices.DeleteFunc(candidates, func(s subnet) bool { return !routes.isPublic(s.id) })
	}
	// If none has room, AWS's refusal says more than an empty list would.
	if roomy := slices.DeleteFunc(slices.Clone(candidates), j.lacksRoom); len(roomy) > 0 {
		candidates = roomy
	}
	slices.SortFunc(candidates, func(a, b subnet) int {
		return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(j.rank(a, role), j.rank(b, role)), cmp.Compare(a.id, b.id))
	})
	var chosen []subnet
	for _, best := range slices.CompactFunc(candidates, func(a, b subnet) bool { return a.zone == b.zone }) {
		if zone, err := j.zone(ctx, best.zone); err != nil {
			return nil, err
		} else if !zone.special || j.isInUse(best) {
			chosen = append(chosen, best)
		}
	}
	if len(chosen) == 0 {
		return nil, providers.NeedsAdmin(fmt.Errorf("no subnet of %s suits an %s load balancer; tag one%s with %s, or set %ssubnets",
			j.vpc, scheme(j.spec.Internal), needs, clusterTagPrefix+j.cluster.id, awsspec.Prefix))
	}
	return chosen, nil
}

func (j *job) isInUse(s subnet) bool {
	return slices.ContainsFunc(j.currentSubnets, func(current subnet) bool { return current.id == s.id })
}

// lacksRoom is false for a Network Load Balancer with fixed private addresses, which takes only those.
func (j *job) lacksRoom(s subnet) bool {
	return !j.isInUse(s) && len(j.spec.PrivateIPs) == 0 && (s.isFull() || (s.isSmall() && j.spec.Kind == awsspec.Classic))
}

// rank is lowest for the best subnet of a zone.
func (j *job) rank(s subnet, role string) (rank int) {
	_, hasRole := s.tags[role]
	// The weightiest comes first.
	for _, merit := range []bool{hasRole, j.cluster.marks(s.tags), j.isInUse(s), !s.isSmall()} {
		if rank *= 2; !merit {
			rank++
		}
	}
	return rank
}
