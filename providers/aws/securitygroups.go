package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ballast/ballast/internal/ownership"
	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

const (
	networkGroupDescription = "[k8s] Managed SecurityGroup for LoadBalancer"
	// newGroup stands in plans for the ID of a group that is yet to be made.
	newGroup = "the new security group"
)

func (g *securityGroup) resource() string { return "security group " + g.name }

// managedGroup finds the group that was made for the Service's load balancer
// of this kind, whoever made it.
func (j *job) managedGroup(kind awsspec.Kind) *securityGroup {
	var renamed *securityGroup
	name := j.names.securityGroup(kind)
	for _, group := range j.groups {
		if group.name == name {
			return group
		}
		if kind == awsspec.Network && j.isRenamedGroup(group) {
			renamed = group
		}
	}
	return renamed
}

// isRenamedGroup recognises an NLB's group after --cluster-name, which is part of its name, has changed.
func (j *job) isRenamedGroup(group *securityGroup) bool {
	if group.description != networkGroupDescription {
		return false
	}
	if uid := group.tags[serviceUIDTag]; uid != "" {
		return uid == string(j.names.UID)
	}
	return j.network != nil && slices.Contains(j.network.SecurityGroups, group.id) && j.cluster.marks(group.tags) &&
		!strings.Contains(strings.ToLower(j.service.Annotations[awsspec.Prefix+"security-groups"]), group.id)
}

// attachedGroups returns those that the load balancer has now.
func (j *job) attachedGroups() []string {
	switch {
	case j.network != nil:
		return j.network.SecurityGroups
	case j.classic != nil:
		return j.classic.SecurityGroups
	}
	return nil
}

// checkManagedGroup tells another owner's load balancer by its group, whose
// tags every role may read.
func (j *job) checkManagedGroup() error {
	group := j.managedGroup(j.existing())
	if group == nil || !slices.Contains(j.attachedGroups(), group.id) {
		return nil
	}
	return ownership.Check(j.resource(), group.tags[ownerTag], j.host.Owner)
}

// frontRules are the rules of the load balancer's own group.
func (j *job) frontRules(dualStack bool) rules {
	wanted := rules{}
	for _, cidr := range j.clientCIDRs(dualStack) {
		wanted[mtuRule(cidr)] = ""
		for _, listener := range j.spec.Listeners {
			for _, transport := range listener.Protocol.Transports() {
				wanted[portRule(transport, listener.Port, cidr)] = ""
			}
		}
	}
	return wanted
}

// planManagedGroup makes or adopts the managed group and adds the wanted rules.
// It keeps the group's ID in *id.
func (j *job) planManagedGroup(ctx context.Context, group *securityGroup, wanted rules, id *string) error {
	name, missing := j.names.securityGroup(j.spec.Kind), wanted
	if group == nil {
		*id = newGroup
		j.step(providers.Add, "security group "+name, "", func(ctx context.Context) error { return j.createGroup(ctx, name, id) })
	} else {
		if err := j.checkOwner(group.resource(), group.tags); err != nil {
			return err
		}
		*id, name, missing = group.id, group.name, wanted.without(group.rules)
		j.planTags(ctx, group.resource(), group.tags, j.tagsEdited(), addingGroupTags, func(ctx context.Context, t tags) error {
			_, err := j.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{group.id}, Tags: t.forEC2()})
			return err
		})
	}
	if len(missing) > 0 {
		j.announce(providers.Add, "rules of security group "+name, missing.String())
		j.quietly(func(ctx context.Context) error {
			return j.firewall.edit(ctx, func(e ruleEditor) error { return e.grant(ctx, *id, missing) })
		})
	}
	return nil
}

func (j *job) createGroup(ctx context.Context, name string, id *string) error {
	description := networkGroupDescription
	if j.spec.Kind == awsspec.Classic {
		description = fmt.Sprintf("Security group for Kubernetes ELB %s (%s)", j.names.balancer, j.names.service())
	}
	out, err := j.ec2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName: &name, Description: &description, VpcId: &j.vpc,
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeSecurityGroup, Tags: j.creationTags().forEC2()}},
	})
	if err == nil {
		*id = aws.ToString(out.GroupId)
		j.memory.securityGroup = *id
	}
	return err
}

// planGroupPruning leaves the managed group with the wanted rules only. These
// are nil if it is not used. It shuts clients out, so it precedes the steps
// that may fail for long, such as access logs.
func (j *job) planGroupPruning(group *securityGroup, wanted rules) {
	if group == nil || wanted == nil {
		return
	}
	if extra := group.rules.without(wanted); len(extra) > 0 {
		j.announce(providers.Remove, "rules of "+group.resource(), extra.String())
		j.quietly(func(ctx context.Context) error {
			return j.firewall.edit(ctx, func(e ruleEditor) error { return e.revoke(ctx, group.id, extra) })
		})
	}
}

// planGroupRetirement deletes the managed group if it is not among the attached.
func (j *job) planGroupRetirement(group *securityGroup, attached []string) {
	if group == nil || slices.Contains(attached, group.id) || j.checkOwner(group.resource(), group.tags) != nil {
		return
	}
	// One that cloud-provider-aws let go of is not for adoption to delete.
	if group.tags[serviceUIDTag] != "" || slices.Contains(j.attachedGroups(), group.id) {
		j.planGroupDeletion(group)
	}
}

func (j *job) planGroupDeletion(group *securityGroup) {
	j.step(providers.Remove, group.resource(), "", func(ctx context.Context) error {
		var holders []string
		err := j.firewall.edit(ctx, func(e ruleEditor) (err error) {
			holders, err = j.revokeReferences(ctx, e, group.id)
			return err
		})
		if err != nil {
			return err
		}
		_, err = j.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &group.id})
		if hasCode(err, "DependencyViolation") && len(holders) > 0 {
			return providers.NeedsAdmin(fmt.Errorf("rules in %s refer to it; remove them, or the load balancers that need them", listed(holders)))
		}
		if err = ignoring(err, "InvalidGroup.NotFound"); err == nil && j.memory.securityGroup == group.id {
			j.memory.securityGroup = ""
		}
		return err
	})
}

// revokeReferences removes the node rules that name a group about to go, and
// returns the groups in which someone else's rules still do.
func (j *job) revokeReferences(ctx context.Context, e ruleEditor, source string) (holders []string, err error) {
	for _, id := range slices.Sorted(maps.Keys(*e.view)) {
		group := (*e.view)[id]
		references := e.revocable(id).where(func(r rule, _ string) bool { return r.source == source && id != source })
		ours := references.where(func(r rule, _ string) bool {
			return !j.config.Global.DisableSecurityGroupIngress && !e.claimedByOther(j.names.balancer, id, r) && (r == groupRule(source) || j.cluster.marks(group.tags))
		})
		if len(ours) < len(references) {
			holders = append(holders, id)
		}
		if err := e.revoke(ctx, id, ours); err != nil {
			return nil, err
		}
	}
	return holders, nil
}

func sameItems(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
