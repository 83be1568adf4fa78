package gce

import (
	"context"
	"slices"

	"github.com/ballast/ballast/internal/spec/gcespec"
)

// chooseGroupSubnet is for a group that keeps none of its members. Its first VM
// decides its subnet, so VMs of other subnets are left out of the change. It
// reports whether the group moves from the subnet of its old members.
func (s *session) chooseGroupSubnet(ctx context.Context, change memberChange) (_ memberChange, moves bool, err error) {
	known, err := s.lookUp(ctx, slices.Concat(change.add, change.remove))
	if isDenied(err) {
		return change, false, nil
	} else if err != nil {
		return change, false, err
	}
	subnetOf := func(member vm) string {
		if len(known[member]) == 0 {
			return ""
		}
		return known[member][0].subnet
	}
	counts, chosen := map[string]int{}, ""
	for _, member := range change.add {
		if subnet := subnetOf(member); subnet != "" {
			if counts[subnet]++; counts[subnet] > counts[chosen] {
				chosen = subnet
			}
		}
	}
	if counts[s.nodeSubnet] > 0 {
		chosen = s.nodeSubnet
	}
	elsewhere := func(member vm) bool { return chosen != "" && subnetOf(member) != "" && subnetOf(member) != chosen }
	for _, member := range change.add {
		if elsewhere(member) {
			reason := "an instance group takes VMs of one subnet only, and this zone's is " + chosen
			s.memory.refuse(refusalKey{gcespec.Internal, member}, refusal{reason: reason, otherSubnet: true}, s.now())
		}
	}
	change.add = slices.DeleteFunc(slices.Clone(change.add), elsewhere)
	change.target = change.add
	return change, slices.ContainsFunc(change.remove, elsewhere), nil
}

// moveGroup must remove before it adds. It puts the old members back if no new one joins.
func (s *session) moveGroup(zone string, change memberChange, calls memberCalls) error {
	emptying := calls
	emptying.mayEmpty, s.groupSizes[zone] = true, 0
	if err := s.changeMembers(memberChange{remove: change.remove}, emptying); err != nil {
		return err
	}
	err := s.changeMembers(memberChange{add: change.add, target: change.target}, calls)
	if err == nil && (calls.mayEmpty || len(s.result(gcespec.Internal, change)) > 0) {
		return nil
	}
	for batch := range slices.Chunk(change.remove, calls.batch) {
		// The first failure is the one to report.
		if calls.add(s.references(batch)) == nil {
			s.groupSizes[zone] += len(batch)
		}
	}
	return err
}
