package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// tags is nil when the role may not read them.
type tags map[string]string

func tagsFrom[Tag any](list []Tag, split func(Tag) (key, value *string)) tags {
	t := make(tags, len(list))
	for _, tag := range list {
		key, value := split(tag)
		t[aws.ToString(key)] = aws.ToString(value)
	}
	return t
}

func tagList[Tag any](t tags, join func(key, value *string) Tag) []Tag {
	var list []Tag
	for _, key := range slices.Sorted(maps.Keys(t)) {
		list = append(list, join(&key, aws.String(t[key])))
	}
	return list
}

// without returns the tags that have lacks, or has with another value.
func (t tags) without(have tags) tags {
	missing := maps.Clone(t)
	maps.DeleteFunc(missing, func(key, value string) bool {
		current, present := have[key]
		return present && current == value
	})
	return missing
}

func ec2Tags(list []ec2types.Tag) tags {
	return tagsFrom(list, func(t ec2types.Tag) (_, _ *string) { return t.Key, t.Value })
}

func (t tags) forEC2() []ec2types.Tag {
	return tagList(t, func(k, v *string) ec2types.Tag { return ec2types.Tag{Key: k, Value: v} })
}

func (t tags) forClassic() []elbtypes.Tag {
	return tagList(t, func(k, v *string) elbtypes.Tag { return elbtypes.Tag{Key: k, Value: v} })
}

func (t tags) forV2() []v2types.Tag {
	return tagList(t, func(k, v *string) v2types.Tag { return v2types.Tag{Key: k, Value: v} })
}

// readV2Tags returns tags by ARN, leaving out what is gone, or nil if the role may not read them.
func (a *account) readV2Tags(ctx context.Context, arns []string) (map[string]tags, error) {
	return a.readTags(arns, func(batch []string, into map[string]tags) error {
		out, err := a.elbv2.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return err
		}
		for _, d := range out.TagDescriptions {
			into[aws.ToString(d.ResourceArn)] = tagsFrom(d.Tags, func(t v2types.Tag) (_, _ *string) { return t.Key, t.Value })
		}
		return nil
	})
}

// readClassicTags is readV2Tags for Classic Load Balancers, by name.
func (a *account) readClassicTags(ctx context.Context, names []string) (map[string]tags, error) {
	return a.readTags(names, func(batch []string, into map[string]tags) error {
		out, err := a.elb.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: batch})
		if err != nil {
			return err
		}
		for _, d := range out.TagDescriptions {
			into[aws.ToString(d.LoadBalancerName)] = tagsFrom(d.Tags, func(t elbtypes.Tag) (_, _ *string) { return t.Key, t.Value })
		}
		return nil
	})
}

func (a *account) readTags(ids []string, read func(batch []string, into map[string]tags) error) (map[string]tags, error) {
	found := map[string]tags{}
	allowed, err := a.optional.try(readingTags, func() error {
		_, err := inBatches(ids, maxTagReads, func(batch []string) error { return read(batch, found) }, "LoadBalancerNotFound", "TargetGroupNotFound")
		return err
	})
	if err != nil || !allowed {
		return nil, err
	}
	return found, nil
}

// inBatches calls send with all items. One bad item fails a whole call with one
// of the codes, so such a batch is halved until the bad ones are known.
func inBatches[Item any](items []Item, size int, send func([]Item) error, codes ...string) (refused []Item, err error) {
	for batch := range slices.Chunk(items, size) {
		err := send(batch)
		switch {
		case err == nil:
		case !hasCode(err, codes...):
			return nil, err
		case len(batch) == 1:
			refused = append(refused, batch[0])
		default:
			bad, err := inBatches(batch, (len(batch)+1)/2, send, codes...)
			if err != nil {
				return nil, err
			}
			refused = append(refused, bad...)
		}
	}
	return refused, nil
}
