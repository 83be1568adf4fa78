package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/internal/extension"
	"github.com/ballast/ballast/providers"
)

// taggedResource is a load balancer or one of its parts.
type taggedResource struct {
	// id is what its tags are read by.
	id, name, address string
	tags              tags
}

func (b *balancers) ListLoadBalancers(ctx context.Context, clusterName string) ([]providers.Owned, error) {
	listed, err := b.DescribeOwned(ctx, clusterName)
	return extension.OwnedOf(listed), err
}

// DescribeOwned names a Service's load balancer or, if that is gone, one of its parts.
func (b *balancers) DescribeOwned(ctx context.Context, _ string) ([]extension.LoadBalancer, error) {
	owner := b.link.Marks().Owner
	if owner == "" {
		return nil, fmt.Errorf("the controller does not know its owner ID: %w", errors.ErrUnsupported)
	}
	found := map[providers.Owned]extension.LoadBalancer{}
	for _, list := range []func(context.Context) ([]taggedResource, error){b.listClassic, b.listNetwork, b.listGroups} {
		resources, err := list(ctx)
		if err != nil {
			return nil, explain(err)
		}
		for _, r := range resources {
			namespace, name, named := strings.Cut(r.tags[serviceNameTag], "/")
			if r.tags[ownerTag] != owner || !named || r.tags[serviceUIDTag] == "" {
				continue
			}
			owned := providers.Owned{Namespace: namespace, Name: name, UID: types.UID(r.tags[serviceUIDTag])}
			first := found[owned]
			found[owned] = extension.LoadBalancer{
				Owned: owned, ClusterUID: cmp.Or(first.ClusterUID, r.tags[clusterUIDTag]),
				CloudName: cmp.Or(first.CloudName, r.name), Address: cmp.Or(first.Address, r.address),
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b extension.LoadBalancer) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	}), nil
}

// listNetwork leaves out target groups behind a listener, for which their load balancer stands.
func (b *balancers) listNetwork(ctx context.Context) ([]taggedResource, error) {
	balancers, err := b.readNetwork(ctx, nil)
	if err != nil {
		return nil, err
	}
	groups, err := b.targetGroups.get(ctx, fresh)
	if err != nil {
		return nil, err
	}
	var resources []taggedResource
	for _, lb := range balancers {
		if aws.ToString(lb.VpcId) == b.vpc {
			resources = append(resources, taggedResource{id: aws.ToString(lb.LoadBalancerArn), name: aws.ToString(lb.LoadBalancerName), address: aws.ToString(lb.DNSName)})
		}
	}
	for _, group := range groups {
		if len(group.balancers) == 0 {
			resources = append(resources, taggedResource{id: group.arn, name: group.name})
		}
	}
	return withTags(ctx, resources, b.readV2Tags)
}

func (b *balancers) listClassic(ctx context.Context) ([]taggedResource, error) {
	balancers, err := b.readClassic(ctx, nil)
	if err != nil {
		return nil, err
	}
	var resources []taggedResource
	for _, lb := range balancers {
		if name := aws.ToString(lb.LoadBalancerName); aws.ToString(lb.VPCId) == b.vpc {
			resources = append(resources, taggedResource{id: name, name: name, address: aws.ToString(lb.DNSName)})
		}
	}
	return withTags(ctx, resources, b.readClassicTags)
}

func withTags(ctx context.Context, resources []taggedResource, read func(context.Context, []string) (map[string]tags, error)) ([]taggedResource, error) {
	ids := make([]string, len(resources))
	for i, r := range resources {
		ids[i] = r.id
	}
	byID, err := read(ctx, ids)
	if err == nil && byID == nil {
		err = fmt.Errorf("%s: %w", readingTags.lack(), errors.ErrUnsupported)
	}
	for i, id := range ids {
		resources[i].tags = byID[id]
	}
	return resources, err
}

func (b *balancers) listGroups(ctx context.Context) ([]taggedResource, error) {
	groups, err := b.firewall.groups.get(ctx, fresh)
	var resources []taggedResource
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		resources = append(resources, taggedResource{id: id, name: groups[id].name, tags: groups[id].tags})
	}
	return resources, err
}
