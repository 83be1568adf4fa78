package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

// newNodeAge is how long EC2 may go on denying an instance that exists.
const newNodeAge = 10 * time.Minute

var instanceIDForm = regexp.MustCompile(`^(i-[0-9a-z]+|fargate-[0-9a-z.:-]+)$`)

// instances is the provider's cloudprovider.InstancesV2. A wrong "gone"
// deletes a Node, so it keeps no cache, and answers any doubt with an error.
type instances struct {
	*account
	// withoutTopology holds the instance types that EC2 has no topology for.
	withoutTopology sync.Map
}

// instanceID takes aws:///ZONE/ID, aws:////ID and a bare ID.
func instanceID(providerID string) (string, error) {
	id := providerID[strings.LastIndexByte(providerID, '/')+1:]
	if (id != providerID && !strings.HasPrefix(providerID, providerName+"://")) || !instanceIDForm.MatchString(id) {
		return "", fmt.Errorf("the providerID %.80q names no EC2 instance", providerID)
	}
	return id, nil
}

func (a *account) isNew(node *v1.Node) bool {
	return a.now().Sub(node.CreationTimestamp.Time) < newNodeAge
}

// idOf returns "" for a node that can be found only by its DNS name.
func (i *instances) idOf(node *v1.Node) (string, error) {
	if node.Spec.ProviderID == "" {
		if host, _, _ := strings.Cut(node.Name, "."); instanceIDForm.MatchString(host) {
			return host, nil
		}
		return "", nil
	}
	for part := range strings.SplitSeq(node.Spec.ProviderID, "/") {
		if region := regionOfZone.FindString(part); strings.Count(region, "-") > 1 && region != i.config.region && !instanceIDForm.MatchString(part) {
			return "", fmt.Errorf("node %s is in %s, and this controller sees only %s", node.Name, region, i.config.region)
		}
	}
	return instanceID(node.Spec.ProviderID)
}

// find returns cloudprovider.InstanceNotFound only when it is sure.
func (i *instances) find(ctx context.Context, node *v1.Node) (*ec2types.Instance, error) {
	id, err := i.idOf(node)
	if err != nil {
		return nil, err
	}
	var found []ec2types.Instance
	switch {
	case isFargate(id):
		found, err = i.findFargate(ctx, id)
	case id != "":
		found, err = i.describeInstances(ctx, filter("instance-id", id))
	default:
		found, err = i.findByName(ctx, node.Name)
	}
	switch {
	case err != nil:
		return nil, explain(err)
	case len(found) > 1:
		return nil, fmt.Errorf("%d instances match node %s; set its providerID", len(found), node.Name)
	case len(found) == 0 && i.isNew(node):
		return nil, fmt.Errorf("EC2 does not show the instance of the new node %s yet", node.Name)
	case len(found) == 0 || stateOf(found[0]) == ec2types.InstanceStateNameTerminated:
		return nil, cloudprovider.InstanceNotFound
	}
	return &found[0], nil
}

// findByName passes over terminated instances, whose names are given out again.
func (i *instances) findByName(ctx context.Context, name string) ([]ec2types.Instance, error) {
	named, err := i.describeInstances(ctx, filter("private-dns-name", name))
	named = slices.DeleteFunc(named, func(instance ec2types.Instance) bool {
		return stateOf(instance) == ec2types.InstanceStateNameTerminated
	})
	inVPC := slices.ContainsFunc(named, func(instance ec2types.Instance) bool { return aws.ToString(instance.VpcId) == i.vpc })
	ours := slices.DeleteFunc(named, func(instance ec2types.Instance) bool { return !i.cluster.marks(ec2Tags(instance.Tags)) })
	if len(ours) == 0 && inVPC {
		return nil, fmt.Errorf("the instance named %s lacks the tag %s", name, clusterTagPrefix+i.cluster.id)
	}
	return ours, err
}

func (i *instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	_, err := i.find(ctx, node)
	if errors.Is(err, cloudprovider.InstanceNotFound) {
		return false, nil
	}
	// True with an error, lest a caller that drops the error delete the Node.
	return true, err
}

func (i *instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	instance, err := i.find(ctx, node)
	if errors.Is(err, cloudprovider.InstanceNotFound) {
		return false, nil
	}
	return err == nil && stateOf(*instance) == ec2types.InstanceStateNameStopped, err
}

func (i *instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	instance, err := i.find(ctx, node)
	if err != nil {
		return nil, err
	}
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:    node.Spec.ProviderID,
		InstanceType:  string(instance.InstanceType),
		NodeAddresses: addressesOf(instance, i.config.families),
		Region:        i.config.region,
	}
	if instance.Placement != nil {
		metadata.Zone = aws.ToString(instance.Placement.AvailabilityZone)
	}
	if metadata.ProviderID == "" {
		metadata.ProviderID = fmt.Sprintf("%s:///%s/%s", providerName, metadata.Zone, aws.ToString(instance.InstanceId))
	}
	if metadata.AdditionalLabels, err = i.labelsFor(ctx, node, instance, metadata.Zone); err != nil {
		return nil, explain(err)
	}
	return metadata, nil
}
