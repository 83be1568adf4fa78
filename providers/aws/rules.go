package aws

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	allProtocols = "-1"
	everyoneV4   = "0.0.0.0/0"
	everyoneV6   = "::/0"
)

// rule is an inbound rule as EC2 tells rules apart: without its description.
type rule struct {
	protocol string
	from, to int32
	// source is a CIDR, a security group's ID or a prefix list's.
	source string
}

// rules holds each rule's description.
type rules map[rule]string

func portRule(protocol string, port int32, source string) rule {
	return rule{protocol, port, port, source}
}

func groupRule(group string) rule { return rule{protocol: allProtocols, source: group} }

// mtuRule admits the ICMP message on which path MTU discovery depends.
func mtuRule(cidr string) rule {
	if strings.Contains(cidr, ":") {
		return rule{"icmpv6", 2, 0, cidr}
	}
	return rule{"icmp", 3, 4, cidr}
}

func (r rule) String() string {
	switch {
	case r.protocol == allProtocols:
		return "all from " + r.source
	case r.from == r.to:
		return fmt.Sprintf("%s/%d from %s", r.protocol, r.from, r.source)
	}
	return fmt.Sprintf("%s/%d-%d from %s", r.protocol, r.from, r.to, r.source)
}

func (r rule) isICMP() bool { return strings.HasPrefix(r.protocol, "icmp") }
func (r rule) isIPv6() bool { return strings.Contains(r.source, ":") }

// opens reports whether the rule admits its source to a port.
func (r rule) opens(transport string, port int32) bool {
	return r.protocol == allProtocols || (r.protocol == transport && r.from <= port && port <= r.to)
}

// overlap reports whether two sources are CIDRs with an address in common.
func overlap(a, b string) bool {
	first, _ := netip.ParsePrefix(a) // an invalid prefix overlaps nothing
	second, _ := netip.ParsePrefix(b)
	return first.Overlaps(second)
}

func (rs rules) has(r rule) bool {
	_, present := rs[r]
	return present
}

// covers reports whether any rule is for port.
func (rs rules) covers(port int32) bool {
	return len(rs.where(func(r rule, _ string) bool { return r.from == port })) > 0
}

// where returns the rules that match.
func (rs rules) where(match func(r rule, description string) bool) rules {
	matching := rules{}
	for r, description := range rs {
		if match(r, description) {
			matching[r] = description
		}
	}
	return matching
}

func (rs rules) without(others rules) rules {
	return rs.where(func(r rule, _ string) bool { return !others.has(r) })
}

// with returns the rules of both.
func (rs rules) with(others rules) rules {
	if rs == nil {
		return maps.Clone(others)
	}
	both := maps.Clone(rs)
	maps.Copy(both, others)
	return both
}

func (rs rules) only(chosen []rule) rules {
	part := rules{}
	for _, r := range chosen {
		part[r] = rs[r]
	}
	return part
}

// bySource splits the rules into one set for each source, in the order of the sources.
func (rs rules) bySource() []rules {
	bySource := map[string]rules{}
	for r, description := range rs {
		bySource[r.source] = bySource[r.source].with(rules{r: description})
	}
	var parts []rules
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		parts = append(parts, bySource[source])
	}
	return parts
}

func (rs rules) sorted() []rule {
	return slices.SortedFunc(maps.Keys(rs), func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to), cmp.Compare(a.source, b.source))
	})
}

func (rs rules) String() string {
	var texts []string
	for _, r := range rs.sorted() {
		texts = append(texts, r.String())
	}
	return listed(texts)
}

func rulesFrom(permissions []ec2types.IpPermission) rules {
	found := rules{}
	for _, p := range permissions {
		add := func(source, description *string) {
			r := rule{aws.ToString(p.IpProtocol), aws.ToInt32(p.FromPort), aws.ToInt32(p.ToPort), aws.ToString(source)}
			if r.protocol == allProtocols {
				r = groupRule(r.source)
			}
			found[r] = aws.ToString(description)
		}
		for _, s := range p.IpRanges {
			add(s.CidrIp, s.Description)
		}
		for _, s := range p.Ipv6Ranges {
			add(s.CidrIpv6, s.Description)
		}
		for _, s := range p.UserIdGroupPairs {
			add(s.GroupId, s.Description)
		}
		for _, s := range p.PrefixListIds {
			add(s.PrefixListId, s.Description)
		}
	}
	return found
}

func (rs rules) permissions(batch []rule) []ec2types.IpPermission {
	permissions := make([]ec2types.IpPermission, len(batch))
	for i, r := range batch {
		p := ec2types.IpPermission{IpProtocol: &r.protocol}
		if r.protocol != allProtocols {
			p.FromPort, p.ToPort = &r.from, &r.to
		}
		switch description := unlessZero(rs[r]); {
		case strings.HasPrefix(r.source, "sg-"):
			p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &r.source, Description: description}}
		case strings.HasPrefix(r.source, "pl-"):
			p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &r.source, Description: description}}
		case r.isIPv6():
			p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &r.source, Description: description}}
		default:
			p.IpRanges = []ec2types.IpRange{{CidrIp: &r.source, Description: description}}
		}
		permissions[i] = p
	}
	return permissions
}

// unlessZero leaves an unset value out of a request.
func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
