package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/providers"
)

const (
	ownerTag       = "ballast.dev/owner"
	serviceUIDTag  = "ballast.dev/service-uid"
	serviceNameTag = "kubernetes.io/service-name"
)

// maxTags is the most that one resource can have.
const maxTags = 50

// The marks of the AWS Load Balancer Controller and of EKS Auto Mode.
var foreignTags = []string{"elbv2.k8s.aws/cluster", "service.k8s.aws/stack", "ingress.k8s.aws/stack", "service.eks.amazonaws.com/stack"}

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

// checkOwner returns nil if the job may change a resource with these tags.
func (j *job) checkOwner(resource string, t tags) error {
	foreign := func(why string) error { return fmt.Errorf("%s %w (%s)", resource, ownership.ErrForeign, why) }
	if uid := t[serviceUIDTag]; uid != "" && uid != string(j.names.UID) {
		return foreign("it was made for the Service with UID " + uid)
	}
	if t[ownerTag] != "" {
		return ownership.Check(resource, t[ownerTag], j.host.Owner)
	}
	for _, key := range foreignTags {
		if _, marked := t[key]; marked {
			return foreign("it has the tag " + key)
		}
	}
	if others := clustersIn(t); len(others) > 0 && !j.cluster.marks(t) {
		return foreign("it is tagged for the cluster " + others[0])
	}
	return nil
}

// madeForService reports whether tags tie a resource to the job's Service.
func (j *job) madeForService(t tags) bool {
	if uid := t[serviceUIDTag]; uid != "" {
		return uid == string(j.names.UID)
	}
	return t[serviceNameTag] == j.names.service() && j.cluster.marks(t)
}

func (j *job) ownershipTags() tags {
	t := tags{serviceUIDTag: string(j.names.UID), serviceNameTag: j.names.service()}
	if j.host.Owner != "" {
		t[ownerTag] = j.host.Owner
	}
	return t
}

func (j *job) creationTags() tags {
	t := tags{}
	maps.Copy(t, j.spec.Tags)
	maps.Copy(t, j.ownershipTags())
	t[clusterTagPrefix+j.cluster.id] = "owned"
	if j.cluster.legacy {
		t[legacyClusterTag] = j.cluster.id
	}
	return t
}

// planTags adds what a resource lacks of the ownership tags and, if withUsers
// is set, of the Service's own.
func (j *job) planTags(ctx context.Context, resource string, have tags, withUsers bool, needs ability, add func(context.Context, tags) error) {
	missing := tags{}
	if withUsers {
		all := j.creationTags()
		for key := range j.spec.Tags {
			missing[key] = all[key]
		}
	}
	// Tags that cannot be read may name another owner, and AddTags overwrites.
	if have != nil && j.host.Owner != "" {
		maps.Copy(missing, j.ownershipTags())
	}
	maps.DeleteFunc(missing, func(key, value string) bool {
		current, present := have[key]
		return present && current == value
	})
	if len(missing) == 0 || j.optional.lacks(needs) {
		return
	}
	merged := maps.Clone(missing)
	if maps.Copy(merged, have); len(merged) > maxTags {
		warnf(ctx, "%s has no room for the tags %s; remove %d of its others", resource, listed(slices.Sorted(maps.Keys(missing))), len(merged)-maxTags)
		return
	}
	j.step(providers.Add, "tags of "+resource, strings.Join(slices.Sorted(maps.Keys(missing)), ", "), func(ctx context.Context) error {
		_, err := j.optional.try(needs, func() error { return add(ctx, missing) })
		return err
	})
}

func (j *job) tagsEdited() bool {
	return j.previous != nil && !maps.Equal(j.previous.Tags, j.spec.Tags)
}
