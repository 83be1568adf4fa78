package aws

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	// readLag is how long a read may still show what a write has changed.
	readLag = time.Minute
	// maxRulesBatch is the most rules that a group can be allowed to hold.
	maxRulesBatch = 1000
)

type securityGroup struct {
	id, name, description string
	tags                  tags
	rules                 rules
}

// securityGroups are those of the VPC, by ID.
type securityGroups map[string]*securityGroup

// rulesOf returns none for a group that is too new to be seen.
func (g securityGroups) rulesOf(id string) rules {
	if group := g[id]; group != nil {
		return group.rules
	}
	return nil
}

// firewall is the one place that writes security group rules. Services share
// the nodes' groups, so each decides under one lock, on a view that includes
// all earlier writes.
type firewall struct {
	*account
	groups *shared[securityGroups]

	// The rest is guarded by the lock of groups.
	claims map[string]claim
	writes map[placedRule]ruleWrite
}

type placedRule struct {
	group string
	rule
}

type ruleWrite struct {
	granted     bool
	description string
	at          time.Time
}

// claim is the rules that one load balancer needs, by node group. EC2 keeps a
// single copy of a rule that several need, with the first one's description.
type claim struct {
	needs map[string]rules
	// complete is false while the load balancer may still rely on rules from before this process.
	complete bool
	at       time.Time
}

func newFirewall(a *account) *firewall {
	f := &firewall{account: a, claims: map[string]claim{}, writes: map[placedRule]ruleWrite{}}
	f.groups = newShared(a.now, f.read)
	return f
}

func (f *firewall) read(ctx context.Context) (securityGroups, error) {
	input := &ec2.DescribeSecurityGroupsInput{Filters: f.inVPC(), MaxResults: aws.Int32(ec2PageSize)}
	list, err := all(ctx, ec2.NewDescribeSecurityGroupsPaginator(f.ec2, input), func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup {
		return page.SecurityGroups
	})
	if err != nil {
		return nil, err
	}
	groups := make(securityGroups, len(list))
	for _, g := range list {
		id := aws.ToString(g.GroupId)
		groups[id] = &securityGroup{id, aws.ToString(g.GroupName), aws.ToString(g.Description), ec2Tags(g.Tags), rulesFrom(g.IpPermissions)}
	}
	now := f.now()
	maps.DeleteFunc(f.writes, func(_ placedRule, w ruleWrite) bool { return now.Sub(w.at) > readLag })
	// An empty claim outlives its load balancer for as long as a list may show that.
	maps.DeleteFunc(f.claims, func(_ string, c claim) bool { return len(c.needs) == 0 && now.Sub(c.at) > aged })
	// Relying on a revoked rule would drop traffic, while granting one twice is harmless.
	for placed, write := range f.writes {
		if !write.granted {
			delete(groups.rulesOf(placed.group), placed.rule)
		}
	}
	return groups, nil
}

// ruleEditor is the firewall while its lock is held.
type ruleEditor struct {
	*firewall
	view *securityGroups
}

func (f *firewall) edit(ctx context.Context, edit func(ruleEditor) error) error {
	return f.groups.with(ctx, anyAge, func(view *securityGroups) error { return edit(ruleEditor{f, view}) })
}

// revocable returns a group's rules, with those granted too lately to be seen.
func (e ruleEditor) revocable(group string) rules {
	present := rules{}
	for placed, write := range e.writes {
		if placed.group == group && write.granted {
			present[placed.rule] = write.description
		}
	}
	maps.Copy(present, e.view.rulesOf(group))
	return present
}

func (e ruleEditor) grant(ctx context.Context, group string, add rules) error {
	existing, err := inBatches(add.sorted(), maxRulesBatch, func(batch []rule) error {
		_, err := e.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: add.permissions(batch)})
		return err
	}, "InvalidPermission.Duplicate")
	if len(existing) > 0 {
		// Unless a read missed our own write, the rule is someone else's.
		add = maps.Clone(add)
		for _, r := range existing {
			if add[r] = ""; e.writes[placedRule{group, r}].granted {
				add[r] = e.writes[placedRule{group, r}].description
			}
		}
	}
	return e.record(group, add, true, err)
}

func (e ruleEditor) revoke(ctx context.Context, group string, remove rules) error {
	_, err := inBatches(remove.sorted(), maxRulesBatch, func(batch []rule) error {
		_, err := e.ec2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &group, IpPermissions: remove.permissions(batch)})
		return ignoring(err, "InvalidGroup.NotFound")
	}, "InvalidPermission.NotFound")
	return e.record(group, remove, false, err)
}

func (e ruleEditor) record(id string, changed rules, granted bool, err error) error {
	if err != nil {
		e.groups.expire()
		return fmt.Errorf("change the rules of security group %s: %w", id, explain(err))
	}
	if len(changed) == 0 {
		return nil
	}
	group := securityGroup{id: id}
	if known := (*e.view)[id]; known != nil {
		group = *known
	}
	group.rules = group.rules.without(changed)
	for r, description := range changed {
		e.writes[placedRule{id, r}] = ruleWrite{granted, description, e.now()}
		if granted {
			group.rules[r] = description
		}
	}
	*e.view = maps.Clone(*e.view)
	(*e.view)[id] = &group
	return nil
}

// claimedByOther reports whether a load balancer besides this one needs r in group.
func (e ruleEditor) claimedByOther(balancer, group string, r rule) bool {
	for other, c := range e.claims {
		if other != balancer && c.needs[group].has(r) {
			return true
		}
	}
	return false
}

// knows reports whether the claims tell all that balancer needs.
func (e ruleEditor) knows(balancer string) bool { return e.claims[balancer].complete }
