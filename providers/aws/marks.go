package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/providers"
)

const (
	ownerTag       = "ballast.dev/owner"
	serviceUIDTag  = "ballast.dev/service-uid"
	serviceNameTag = "kubernetes.io/service-name"
)

// A load balancer works without these marks, so they are left out where there
// is no room, and a failure to write them fails no sync.
const (
	clusterUIDTag = "ballast.dev/cluster-uid"
	// settingsTag holds a Network Load Balancer's editsOnly.
	settingsTag = "ballast.dev/settings"
	// adoptedGroupTag names the security group whose node rules came with an adopted Classic Load Balancer.
	adoptedGroupTag = "ballast.dev/adopted-group"
)

// maxTags is the most that one resource can have.
const maxTags = 50

// The marks of the AWS Load Balancer Controller and of EKS Auto Mode.
var foreignTags = []string{"elbv2.k8s.aws/cluster", "service.k8s.aws/stack", "ingress.k8s.aws/stack", "service.eks.amazonaws.com/stack"}

// checkOwner returns nil if the job may change a resource with these tags.
func (j *job) checkOwner(resource string, t tags) error {
	foreign := func(why string) error { return fmt.Errorf("%s %w (%s)", resource, ownership.ErrForeign, why) }
	if uid := t[serviceUIDTag]; uid != "" && uid != string(j.names.UID) {
		return foreign("it was made for the Service with UID " + uid)
	}
	if t[ownerTag] != "" {
		return ownership.Check(resource, t[ownerTag], j.marks.Owner)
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
	if j.marks.Owner != "" {
		t[ownerTag] = j.marks.Owner
	}
	return t
}

// creationTags takes any marks that only this resource gets.
func (j *job) creationTags(marks tags) tags {
	t := tags{}
	maps.Copy(t, j.spec.Tags)
	maps.Copy(t, j.ownershipTags())
	t[clusterTagPrefix+j.cluster.id] = "owned"
	if j.cluster.legacy {
		t[legacyClusterTag] = j.cluster.id
	}
	maps.Copy(t, j.missingMarks(t, marks))
	return t
}

// missingMarks returns those that a resource lacks and has room for. It overwrites none.
func (j *job) missingMarks(have, marks tags) tags {
	wanted, missing := tags{clusterUIDTag: j.marks.ClusterUID}, tags{}
	maps.Copy(wanted, marks)
	for _, key := range []string{clusterUIDTag, settingsTag, adoptedGroupTag} {
		if wanted[key] != "" && have[key] == "" && len(have)+len(missing) < maxTags {
			missing[key] = wanted[key]
		}
	}
	return missing
}

// tagger adds tags to one resource.
type tagger struct {
	needs ability
	add   func(context.Context, tags) error
}

// missingUserTags returns those of the Service's own tags that a resource lacks.
func (j *job) missingUserTags(have tags) tags {
	all, wanted := j.creationTags(nil), tags{}
	for key := range j.spec.Tags {
		wanted[key] = all[key]
	}
	return wanted.without(have)
}

// planTags adds what a resource lacks of Ballast's tags and, if withUsers is set, of the Service's own.
func (j *job) planTags(ctx context.Context, resource string, have, marks tags, withUsers bool, t tagger) {
	missing := tags{}
	if withUsers {
		missing = j.missingUserTags(have)
	}
	forUser := len(missing) > 0
	// Tags that cannot be read may name another owner, and AddTags overwrites.
	mayMark := have != nil && j.marks.Owner != ""
	if mayMark {
		maps.Copy(missing, j.ownershipTags().without(have))
	}
	merged, onlyMarks := maps.Clone(missing), len(missing) == 0
	if maps.Copy(merged, have); len(merged) > maxTags && !onlyMarks {
		warnf(ctx, "%s has no room for the tags %s; remove %d of its others", resource, listed(slices.Sorted(maps.Keys(missing))), len(merged)-maxTags)
		j.tagsPending = j.tagsPending || forUser
		return
	}
	if mayMark {
		maps.Copy(missing, j.missingMarks(merged, marks))
	}
	noteDenial := func(ctx context.Context) {
		if forUser {
			j.tagsPending = true
			warnLack(ctx, t.needs)
		}
	}
	if len(missing) == 0 || j.optional.lacks(t.needs) {
		noteDenial(ctx)
		return
	}
	j.step(providers.Add, "tags of "+resource, strings.Join(slices.Sorted(maps.Keys(missing)), ", "), func(ctx context.Context) error {
		if onlyMarks {
			j.writeMarks(ctx, resource, missing, t)
			return nil
		}
		allowed, err := j.optional.try(t.needs, func() error { return t.add(ctx, missing) })
		if !allowed {
			noteDenial(ctx)
		}
		return err
	})
}

// planMark gives one mark a new value, which is asked for when the step runs.
func (j *job) planMark(resource string, have tags, key string, value func() string, t tagger) {
	if have == nil || j.optional.lacks(t.needs) || (have[key] == "" && (j.marks.Owner == "" || len(have) >= maxTags)) {
		return
	}
	j.step(providers.Modify, "tags of "+resource, key, func(ctx context.Context) error {
		j.writeMarks(ctx, resource, tags{key: value()}, t)
		return nil
	})
}

func (j *job) writeMarks(ctx context.Context, resource string, marks tags, t tagger) {
	if _, err := j.optional.try(t.needs, func() error { return t.add(ctx, marks) }); err != nil {
		klog.FromContext(ctx).Info("Going on without some tags, which the next sync adds", "resource", resource, "err", explain(err))
	}
}
