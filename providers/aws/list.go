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
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/providers"
)

func (b *balancers) ListLoadBalancers(ctx context.Context, _ string) ([]providers.Owned, error) {
	if b.host.Owner == "" {
		return nil, fmt.Errorf("the controller does not know its owner ID: %w", errors.ErrUnsupported)
	}
	owned := sets.New[providers.Owned]()
	for _, list := range []func(context.Context) (map[string]tags, error){b.listV2Tags, b.listClassicTags, b.listGroupTags} {
		found, err := list(ctx)
		if err != nil {
			return nil, explain(err)
		}
		if found == nil {
			return nil, fmt.Errorf("%s: %w", readingTags.lack(), errors.ErrUnsupported)
		}
		for _, t := range found {
			namespace, name, named := strings.Cut(t[serviceNameTag], "/")
			if t[ownerTag] == b.host.Owner && named && t[serviceUIDTag] != "" {
				owned.Insert(providers.Owned{Namespace: namespace, Name: name, UID: types.UID(t[serviceUIDTag])})
			}
		}
	}
	return slices.SortedFunc(maps.Keys(owned), func(a, b providers.Owned) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	}), nil
}

// listV2Tags leaves out target groups behind a listener, for which their load balancer stands.
func (b *balancers) listV2Tags(ctx context.Context) (map[string]tags, error) {
	balancers, err := b.readNetwork(ctx, nil)
	if err != nil {
		return nil, err
	}
	groups, err := b.targetGroups.get(ctx, fresh)
	if err != nil {
		return nil, err
	}
	var arns []string
	for _, balancer := range balancers {
		if aws.ToString(balancer.VpcId) == b.vpc {
			arns = append(arns, aws.ToString(balancer.LoadBalancerArn))
		}
	}
	for _, group := range groups {
		if len(group.balancers) == 0 {
			arns = append(arns, group.arn)
		}
	}
	return b.readV2Tags(ctx, arns)
}

func (b *balancers) listClassicTags(ctx context.Context) (map[string]tags, error) {
	balancers, err := b.readClassic(ctx, nil)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, balancer := range balancers {
		if aws.ToString(balancer.VPCId) == b.vpc {
			names = append(names, aws.ToString(balancer.LoadBalancerName))
		}
	}
	return b.readClassicTags(ctx, names)
}

func (b *balancers) listGroupTags(ctx context.Context) (map[string]tags, error) {
	groups, err := b.firewall.groups.get(ctx, fresh)
	found := map[string]tags{}
	for id, group := range groups {
		found[id] = group.tags
	}
	return found, err
}
