package aws

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

type subnet struct {
	id, zone  string
	cidr      netip.Prefix
	hasIPv6   bool
	tags      tags
	onOutpost bool
	// free counts the unused addresses, and is nil if EC2 does not say.
	free *int32
}

// AWS asks for a /27 with eight free addresses.
const (
	maxSubnetBits    = 27
	minFreeAddresses = 8
)

func (s subnet) isFull() bool  { return s.free != nil && *s.free < minFreeAddresses }
func (s subnet) isSmall() bool { return s.cidr.Bits() > maxSubnetBits }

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
			found = append(found, subnet{aws.ToString(s.SubnetId), aws.ToString(s.AvailabilityZone), cidr, hasIPv6, ec2Tags(s.Tags), aws.ToString(s.OutpostArn) != "", s.AvailableIpAddressCount})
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
