package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/ballast/ballast/internal/spec/awsspec"
	"github.com/ballast/ballast/providers"
)

// classicSync is a job for a Classic Load Balancer, with what it has observed.
type classicSync struct {
	*job
	// have is empty for a load balancer that is yet to be made.
	have       elbtypes.LoadBalancerDescription
	tags       tags
	attributes awsspec.Attributes

	chosenSubnets, currentSubnets []subnet
	// attached are the security groups that the load balancer should have, the main one first.
	attached []string
}

func (a *account) readClassic(ctx context.Context, names []string) ([]elbtypes.LoadBalancerDescription, error) {
	input := &elb.DescribeLoadBalancersInput{LoadBalancerNames: names}
	if names == nil {
		input.PageSize = aws.Int32(elbPageSize)
	}
	found, err := all(ctx, elb.NewDescribeLoadBalancersPaginator(a.elb, input), func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancerDescription {
		return page.LoadBalancerDescriptions
	})
	return found, ignoring(err, "LoadBalancerNotFound")
}

func (j *job) findClassic(ctx context.Context) error {
	found, err := j.readClassic(ctx, []string{j.names.balancer})
	if len(found) > 0 {
		j.classic = &found[0]
	}
	return err
}

// checkClassic returns the load balancer's tags, and an error unless the job may change it.
func (j *job) checkClassic(ctx context.Context) (tags, error) {
	byName, err := j.readClassicTags(ctx, []string{j.names.balancer})
	if err != nil {
		return nil, err
	}
	t, shown := byName[j.names.balancer]
	if byName != nil && !shown {
		return nil, inProgress("%s is appearing or disappearing", j.resource())
	}
	return t, j.checkBalancer(j.classic.VPCId, t)
}

func (j *job) planClassic(ctx context.Context) error {
	s := &classicSync{job: j}
	if err := s.observe(ctx); err != nil {
		return err
	}
	managed := j.managedGroup(awsspec.Classic)
	front, err := s.planSecurityGroups(ctx, managed)
	if err != nil {
		return err
	}
	if j.classic == nil {
		s.planCreation()
		j.planAdmission()
	} else {
		// Nodes must admit a new group before the load balancer moves to it.
		j.planAdmission()
		s.planChanges(ctx)
	}
	j.pools = []*pool{j.classicPool()}
	s.planPolicies()
	s.planHealthCheck()
	j.planRegistration()
	s.planListenerRemovals()
	j.planDeregistration()
	if err := j.planEviction(ctx, j.classicEviction(managed)); err != nil {
		return err
	}
	j.planGroupPruning(managed, front)
	s.planAttributes()
	j.planGroupRetirement(managed, s.attached)
	return nil
}

func (j *job) classicEviction(managed *securityGroup) *eviction {
	ev := &eviction{job: j}
	if j.classic != nil {
		ev.sources = slices.Clone(j.classic.SecurityGroups)
	}
	if len(ev.sources) == 1 {
		ev.mains = []string{ev.sources[0]}
	}
	current, _ := j.readSpec() // a rejected Service still tells its groups
	for _, spec := range []*awsspec.Spec{current, j.previous} {
		if spec != nil {
			ev.mains = append(ev.mains, j.mainGroup(spec))
		}
	}
	if managed != nil && j.checkOwner(managed.resource(), managed.tags) == nil && (managed.tags[serviceUIDTag] != "" || slices.Contains(ev.sources, managed.id)) {
		ev.sources, ev.mains, ev.managed = append(ev.sources, managed.id), append(ev.mains, managed.id), managed.id
	}
	return ev
}

func (s *classicSync) observe(ctx context.Context) (err error) {
	s.attributes = awsspec.Attributes{IdleTimeout: awsspec.DefaultIdleTimeout}
	if s.classic != nil {
		s.have = *s.classic
		if s.tags, err = s.checkClassic(ctx); err != nil {
			return err
		}
		if s.attributes, err = s.readAttributes(ctx); err != nil {
			return err
		}
		s.keepLiteral(ctx, func(literal awsspec.Listener) bool {
			have, exists := s.listenerAt(literal.Port)
			return exists && have.Protocol == literal.Protocol && have.Backend == literal.Backend
		})
	}
	if s.chosenSubnets, err = s.wantedSubnets(ctx); err != nil {
		return err
	}
	s.currentSubnets, err = s.subnetsByID(ctx, s.have.Subnets, anyAge)
	return err
}

// mainGroup returns the group that the nodes are to admit, or "" for the managed one.
func (j *job) mainGroup(spec *awsspec.Spec) string {
	if len(spec.SecurityGroups) > 0 {
		return spec.SecurityGroups[0]
	}
	return j.config.Global.ElbSecurityGroup
}

// planSecurityGroups returns the rules that the managed group should have, or nil if it is not used.
func (s *classicSync) planSecurityGroups(ctx context.Context, managed *securityGroup) (front rules, err error) {
	s.attached = []string{s.mainGroup(s.spec)}
	for _, id := range slices.Concat(s.spec.SecurityGroups, s.spec.ExtraSecurityGroups) {
		if !slices.Contains(s.attached, id) {
			s.attached = append(s.attached, id)
		}
	}
	for _, id := range s.attached {
		if id != "" && s.groups[id] == nil && !slices.Contains(s.have.SecurityGroups, id) {
			return nil, providers.NeedsAdmin(fmt.Errorf("%s has no security group %.40q; correct the annotation or the cloud config that names it", s.vpc, id))
		}
	}
	useManaged := s.attached[0] == ""
	if useManaged {
		front = s.frontRules(false)
		err = s.planManagedGroup(ctx, managed, front, &s.attached[0])
	}
	s.access = s.classicAccess(s.attached, useManaged)
	s.quietly(func(context.Context) error {
		s.access = s.classicAccess(s.attached, useManaged) // a new group has its ID now
		return nil
	})
	return front, err
}

func (s *classicSync) planCreation() {
	subnets := subnetIDs(s.chosenSubnets)
	s.step(providers.Add, s.resource(), fmt.Sprintf("classic, %s, in %s", scheme(s.spec.Internal), listed(subnets)), func(ctx context.Context) error {
		input := &elb.CreateLoadBalancerInput{
			LoadBalancerName: &s.names.balancer, Subnets: subnets, SecurityGroups: s.attached, Tags: s.creationTags().forClassic(),
		}
		if s.spec.Internal {
			input.Scheme = aws.String(scheme(true))
		}
		for _, listener := range s.spec.Listeners {
			input.Listeners = append(input.Listeners, s.withCertificate(listener).forAPI())
		}
		out, err := s.elb.CreateLoadBalancer(ctx, input)
		if err == nil {
			s.classic, s.memory.madeClassic = &elbtypes.LoadBalancerDescription{DNSName: out.DNSName}, true
		}
		return err
	})
	for _, listener := range s.spec.Listeners {
		s.announce(providers.Add, listenerResource(listener.Protocol, listener.Port), s.withCertificate(listener).destination())
	}
}

func (s *classicSync) planChanges(ctx context.Context) {
	name := &s.names.balancer
	s.planTags(ctx, s.resource(), s.tags, s.tags != nil || s.tagsEdited(), addingTags, func(ctx context.Context, t tags) error {
		_, err := s.elb.AddTags(ctx, &elb.AddTagsInput{LoadBalancerNames: []string{*name}, Tags: t.forClassic()})
		return err
	})
	if have := s.have.SecurityGroups; !sameItems(have, s.attached) {
		s.step(providers.Modify, "security groups of "+s.resource(), listed(have)+" -> "+listed(s.attached), func(ctx context.Context) error {
			_, err := s.elb.ApplySecurityGroupsToLoadBalancer(ctx, &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: name, SecurityGroups: s.attached})
			return err
		})
	}
	s.planSubnets()
	s.planListeners()
}

// planSubnets enters new zones first. A zone takes one subnet, so a swap within
// one must leave before it returns; swaps go zone by zone, and the others keep serving.
// If AWS refuses the new subnet, the old one is put back.
func (s *classicSync) planSubnets() {
	var entering, leaving []string
	var swaps [][2]string
	for _, want := range s.chosenSubnets {
		i := slices.IndexFunc(s.currentSubnets, func(have subnet) bool { return have.zone == want.zone })
		if i < 0 {
			entering = append(entering, want.id)
		} else if have := s.currentSubnets[i]; have.id != want.id {
			swaps = append(swaps, [2]string{have.id, want.id})
		}
	}
	for _, have := range s.currentSubnets {
		if !slices.ContainsFunc(s.chosenSubnets, func(want subnet) bool { return have.zone == want.zone }) {
			leaving = append(leaving, have.id)
		}
	}
	s.planAttachment(entering)
	for _, swap := range swaps {
		s.planDetachment(swap[:1])
		s.step(providers.Add, "subnets of "+s.resource(), swap[1], func(ctx context.Context) error {
			refusal := s.attach(ctx, swap[1:])
			if refusal == nil {
				return nil
			}
			// A zone that stays empty must be retried, even if the refusal is permanent.
			return cmp.Or(ignoring(s.attach(ctx, swap[:1]), "InvalidConfigurationRequest"), refusal)
		})
	}
	s.planDetachment(leaving)
}

func (s *classicSync) planAttachment(subnets []string) {
	if len(subnets) > 0 {
		s.step(providers.Add, "subnets of "+s.resource(), listed(subnets), func(ctx context.Context) error { return s.attach(ctx, subnets) })
	}
}

func (s *classicSync) attach(ctx context.Context, subnets []string) error {
	_, err := s.elb.AttachLoadBalancerToSubnets(ctx, &elb.AttachLoadBalancerToSubnetsInput{LoadBalancerName: &s.names.balancer, Subnets: subnets})
	return err
}

func (s *classicSync) planDetachment(subnets []string) {
	if len(subnets) > 0 {
		s.step(providers.Remove, "subnets of "+s.resource(), listed(subnets), func(ctx context.Context) error {
			_, err := s.elb.DetachLoadBalancerFromSubnets(ctx, &elb.DetachLoadBalancerFromSubnetsInput{LoadBalancerName: &s.names.balancer, Subnets: subnets})
			return err
		})
	}
}
