package aws

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

const (
	publicRoleTag   = "kubernetes.io/role/elb"
	internalRoleTag = "kubernetes.io/role/internal-elb"
)

type subnet struct {
	id, zone string
	cidr     netip.Prefix
	hasIPv6  bool
	tags     tags
}

type zone struct {
	id string
	// special is a Local or Wavelength Zone, which discovery leaves out.
	special bool
}

// publicRoutes says whether a route table leads to an internet gateway: by
// subnet ID, and under "" for the main table.
type publicRoutes map[string]bool

func (p publicRoutes) isPublic(subnet string) bool {
	if public, hasOwnTable := p[subnet]; hasOwnTable {
		return public
	}
	return p[""]
}

func (a *account) inVPC() []ec2types.Filter { return []ec2types.Filter{filter("vpc-id", a.vpc)} }

func (a *account) readSubnets(ctx context.Context) ([]subnet, error) {
	input := &ec2.DescribeSubnetsInput{Filters: a.inVPC(), MaxResults: aws.Int32(ec2PageSize)}
	return all(ctx, ec2.NewDescribeSubnetsPaginator(a.ec2, input), func(page *ec2.DescribeSubnetsOutput) (found []subnet) {
		for _, s := range page.Subnets {
			cidr, err := netip.ParsePrefix(aws.ToString(s.CidrBlock))
			if err != nil {
				continue // an IPv6-only subnet can hold no load balancer
			}
			hasIPv6 := slices.ContainsFunc(s.Ipv6CidrBlockAssociationSet, func(block ec2types.SubnetIpv6CidrBlockAssociation) bool {
				return block.Ipv6CidrBlockState != nil && block.Ipv6CidrBlockState.State == ec2types.SubnetCidrBlockStateCodeAssociated
			})
			found = append(found, subnet{aws.ToString(s.SubnetId), aws.ToString(s.AvailabilityZone), cidr, hasIPv6, ec2Tags(s.Tags)})
		}
		return found
	})
}

func (a *account) readPublicRoutes(ctx context.Context) (publicRoutes, error) {
	const pageSize = 100 // this call's own limit
	input := &ec2.DescribeRouteTablesInput{Filters: a.inVPC(), MaxResults: aws.Int32(pageSize)}
	tables, err := all(ctx, ec2.NewDescribeRouteTablesPaginator(a.ec2, input), func(page *ec2.DescribeRouteTablesOutput) []ec2types.RouteTable { return page.RouteTables })
	routes := publicRoutes{}
	for _, table := range tables {
		public := slices.ContainsFunc(table.Routes, func(r ec2types.Route) bool { return strings.HasPrefix(aws.ToString(r.GatewayId), "igw-") })
		for _, association := range table.Associations {
			if id := aws.ToString(association.SubnetId); id != "" || aws.ToBool(association.Main) {
				routes[id] = public
			}
		}
	}
	return routes, err
}

func (a *account) readZones(ctx context.Context) (map[string]zone, error) {
	out, err := a.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, err
	}
	zones := map[string]zone{}
	for _, z := range out.AvailabilityZones {
		zones[aws.ToString(z.ZoneName)] = zone{aws.ToString(z.ZoneId), z.ZoneType != nil && *z.ZoneType != "availability-zone"}
	}
	return zones, nil
}

// zone reads again only for a name it has not seen, since zones never change.
func (a *account) zone(ctx context.Context, name string) (zone, error) {
	zones, err := a.zones.get(ctx, anyAge)
	if _, known := zones[name]; err == nil && !known {
		zones, err = a.zones.get(ctx, recent)
	}
	return zones[name], err
}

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
	for _, name := range j.spec.Subnets {
		matches := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return !s.isCalled(name) })
		switch {
		case len(matches) != 1:
			faults = append(faults, fmt.Sprintf("%.80q names %d subnets of %s, want one", name, len(matches), j.vpc))
		case slices.ContainsFunc(chosen, func(s subnet) bool { return s.zone == matches[0].zone }):
			faults = append(faults, fmt.Sprintf("%.80q is a second subnet in %s, want one for each zone", name, matches[0].zone))
		default:
			chosen = append(chosen, matches[0])
		}
	}
	if len(faults) > 0 {
		return nil, providers.DoNotRetry(fmt.Errorf("annotation %ssubnets: %s", awsspec.Prefix, listed(faults)))
	}
	return chosen, nil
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
	candidates := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return !j.cluster.marks(s.tags) && len(clustersIn(s.tags)) > 0 })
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
	slices.SortFunc(candidates, func(a, b subnet) int {
		return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(j.rank(a, role), j.rank(b, role)), cmp.Compare(a.id, b.id))
	})
	var chosen []subnet
	for _, best := range slices.CompactFunc(candidates, func(a, b subnet) bool { return a.zone == b.zone }) {
		if zone, err := j.zone(ctx, best.zone); err != nil {
			return nil, err
		} else if !zone.special {
			chosen = append(chosen, best)
		}
	}
	if len(chosen) == 0 {
		return nil, providers.NeedsAdmin(fmt.Errorf("no subnet of %s suits an %s load balancer; tag one%s with %s, or set %ssubnets",
			j.vpc, scheme(j.spec.Internal), needs, clusterTagPrefix+j.cluster.id, awsspec.Prefix))
	}
	return chosen, nil
}

// rank is lowest for the best subnet of a zone.
func (j *job) rank(s subnet, role string) (rank int) {
	if _, hasRole := s.tags[role]; !hasRole {
		rank += 2
	}
	if !j.cluster.marks(s.tags) {
		rank++
	}
	return rank
}

// subnetsByID serves what never changes in a subnet, so an old read will do if it has them all.
func (j *job) subnetsByID(ctx context.Context, ids []string, maxAge time.Duration) ([]subnet, error) {
	subnets, err := j.subnets.get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return !slices.Contains(ids, s.id) })
	switch {
	case len(found) == len(ids):
		return found, nil
	case maxAge != fresh:
		return j.subnetsByID(ctx, ids, fresh)
	}
	return nil, fmt.Errorf("EC2 does not show all of the load balancer's subnets, %s, in %s", listed(ids), j.vpc)
}

func subnetIDs(subnets []subnet) []string {
	ids := make([]string, len(subnets))
	for i, s := range subnets {
		ids[i] = s.id
	}
	return ids
}
