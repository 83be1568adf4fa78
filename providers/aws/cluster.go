package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
)

const (
	clusterTagPrefix = "kubernetes.io/cluster/"
	legacyClusterTag = "KubernetesCluster"
)

// cluster is the ID in the tags of the cluster's instances, subnets and
// groups. Two clusters may share one, so it proves no ownership.
type cluster struct {
	id     string
	legacy bool
}

func (c cluster) marks(t tags) bool {
	_, tagged := t[clusterTagPrefix+c.id]
	return tagged || t[legacyClusterTag] == c.id
}

func clustersIn(t tags) []string {
	var ids []string
	for key := range t {
		if id, ok := strings.CutPrefix(key, clusterTagPrefix); ok {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// learnFromOwnInstance fills in what the cloud config leaves out.
func (a *account) learnFromOwnInstance(ctx context.Context) error {
	const cure = "set VPC and KubernetesClusterID in the cloud config"
	identity, err := a.metadata.GetInstanceIdentityDocument(ctx, nil)
	if err != nil {
		return fmt.Errorf("%s, since instance metadata cannot tell them: %w", cure, explain(err))
	}
	found, err := a.describeInstances(ctx, filter("instance-id", identity.InstanceID))
	if err != nil {
		return fmt.Errorf("%s, since this instance cannot be read: %w", cure, explain(err))
	}
	if len(found) == 0 {
		return fmt.Errorf("%s, since this instance, %s, is not in the account", cure, identity.InstanceID)
	}
	own := found[0]
	a.vpc = cmp.Or(a.vpc, aws.ToString(own.VpcId))
	a.subnet = cmp.Or(a.subnet, aws.ToString(own.SubnetId))
	if a.cluster.id == "" {
		a.cluster, err = clusterOf(ec2Tags(own.Tags))
	}
	return err
}

func clusterOf(t tags) (cluster, error) {
	ids, legacy := clustersIn(t), t[legacyClusterTag]
	if legacy != "" && !slices.Contains(ids, legacy) {
		ids = append(ids, legacy)
	}
	switch len(ids) {
	case 0:
		return cluster{}, errors.New("set KubernetesClusterID in the cloud config, since this instance has no tag " + clusterTagPrefix + "ID")
	case 1:
		return cluster{id: ids[0], legacy: legacy != ""}, nil
	}
	return cluster{}, fmt.Errorf("set KubernetesClusterID in the cloud config, since this instance is tagged for the clusters %q", ids)
}
