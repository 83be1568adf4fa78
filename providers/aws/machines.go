package aws

import (
	"context"
	"maps"
	"slices"
	"sync"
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
	zone      string
	groups    []string
	asOf      time.Time
}

// machines looks instances up once for all Services.
type machines struct {
	*account
	queue readQueue

	// mu is never held across a call to AWS.
	mu    sync.Mutex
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
	found, stale := m.cached(ids, asked, maxAge)
	if len(stale) == 0 {
		return found, nil
	}
	leave, err := m.queue.wait(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	found, stale = m.cached(ids, asked, maxAge)
	answers := map[string]machine{}
	for batch := range slices.Chunk(stale, maxFilterValues) {
		if err := m.read(ctx, batch, answers); err != nil {
			return nil, err
		}
	}
	for i, id := range ids {
		if answer, read := answers[id]; read {
			found[i] = answer
		}
	}
	m.store(answers, asked)
	return found, nil
}

// cached also returns the IDs that have to be read.
func (m *machines) cached(ids []string, asked time.Time, maxAge time.Duration) (found []machine, stale []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found = make([]machine, len(ids))
	for i, id := range ids {
		limit := maxAge
		if found[i] = m.known[id]; found[i].state != ec2types.InstanceStateNameRunning {
			limit = min(limit, unsettledAge)
		}
		if !found[i].asOf.After(asked.Add(-limit)) {
			stale = append(stale, id)
		}
	}
	return found, stale
}

func (m *machines) store(answers map[string]machine, now time.Time) {
	if len(answers) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.known, func(_ string, known machine) bool { return now.Sub(known.asOf) > aged })
	for id, answer := range answers {
		if !m.known[id].asOf.After(answer.asOf) {
			m.known[id] = answer
		}
	}
}

// zoneOf makes no call, and returns "" for an instance that has not been looked up.
func (m *machines) zoneOf(id string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known[id].zone
}

func (m *machines) read(ctx context.Context, ids []string, into map[string]machine) error {
	began := m.now()
	instances, err := m.describeInstances(ctx, filter("instance-id", ids...))
	if err != nil {
		return err
	}
	for _, id := range ids {
		into[id] = machine{asOf: began}
	}
	for _, instance := range instances {
		found := machine{state: stateOf(instance), inCluster: m.cluster.marks(ec2Tags(instance.Tags)), asOf: began}
		if instance.Placement != nil {
			found.zone = aws.ToString(instance.Placement.AvailabilityZone)
		}
		for _, group := range instance.SecurityGroups {
			found.groups = append(found.groups, aws.ToString(group.GroupId))
		}
		slices.Sort(found.groups)
		into[aws.ToString(instance.InstanceId)] = found
	}
	return nil
}
