package aws

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// unsettledAge is how long an instance that is not running is believed to stay so.
const unsettledAge = 10 * time.Second

// machine is what load balancers need to know of an instance.
type machine struct {
	// state is empty when EC2 does not show the instance.
	state     ec2types.InstanceStateName
	inCluster bool
	groups    []string
	asOf      time.Time
}

// machines looks instances up once for all Services.
type machines struct {
	*account
	mutex mutex
	known map[string]machine
}

func filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// describeInstances takes filters, not IDs, since one unknown ID would fail the call.
func (a *account) describeInstances(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	input := &ec2.DescribeInstancesInput{Filters: filters, MaxResults: aws.Int32(ec2PageSize)}
	return all(ctx, ec2.NewDescribeInstancesPaginator(a.ec2, input), func(page *ec2.DescribeInstancesOutput) (found []ec2types.Instance) {
		for _, reservation := range page.Reservations {
			found = append(found, reservation.Instances...)
		}
		return found
	})
}

func stateOf(instance ec2types.Instance) ec2types.InstanceStateName {
	if instance.State == nil {
		return ec2types.InstanceStateNamePending
	}
	return instance.State.Name
}

// lookUp returns a machine for each ID, in order, read no longer than maxAge ago.
func (m *machines) lookUp(ctx context.Context, ids []string, maxAge time.Duration) ([]machine, error) {
	asked := m.now()
	unlock, err := m.mutex.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	var stale []string
	for _, id := range ids {
		known, limit := m.known[id], maxAge
		if known.state != ec2types.InstanceStateNameRunning {
			limit = min(limit, unsettledAge)
		}
		if !known.asOf.After(asked.Add(-limit)) {
			stale = append(stale, id)
		}
	}
	for batch := range slices.Chunk(stale, maxFilterValues) {
		if err := m.read(ctx, batch); err != nil {
			return nil, err
		}
	}
	found := make([]machine, len(ids))
	for i, id := range ids {
		found[i] = m.known[id]
	}
	if len(stale) > 0 {
		maps.DeleteFunc(m.known, func(_ string, known machine) bool { return asked.Sub(known.asOf) > aged })
	}
	return found, nil
}

func (m *machines) read(ctx context.Context, ids []string) error {
	began := m.now()
	instances, err := m.describeInstances(ctx, filter("instance-id", ids...))
	if err != nil {
		return err
	}
	for _, id := range ids {
		m.known[id] = machine{asOf: began}
	}
	for _, instance := range instances {
		found := machine{state: stateOf(instance), inCluster: m.cluster.marks(ec2Tags(instance.Tags)), asOf: began}
		for _, group := range instance.SecurityGroups {
			found.groups = append(found.groups, aws.ToString(group.GroupId))
		}
		slices.Sort(found.groups)
		m.known[aws.ToString(instance.InstanceId)] = found
	}
	return nil
}
