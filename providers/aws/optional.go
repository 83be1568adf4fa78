package aws

import (
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// denialMemory is how long a denied call is left untried.
const denialMemory = 30 * time.Minute

// ability is something that the provider can do without, at a price.
type ability struct{ permission, price string }

var (
	readingTags = ability{"elasticloadbalancing:DescribeTags",
		"load balancers are adopted without ownership tags, owners are not checked, and orphans are not found"}
	addingTags        = ability{"elasticloadbalancing:AddTags", "existing load balancers get no new tags"}
	addingGroupTags   = ability{"ec2:CreateTags", "existing security groups get no ownership tags"}
	addingZones       = ability{"elasticloadbalancing:SetSubnets", "load balancers do not follow subnets into new zones"}
	readingAttributes = ability{"elasticloadbalancing:DescribeTargetGroupAttributes", "target group attributes are not kept in step"}
	settingAttributes = ability{"elasticloadbalancing:ModifyTargetGroupAttributes", "target group attributes are not set"}
	swappingCerts     = ability{"elasticloadbalancing:SetLoadBalancerListenerSSLCertificate", "a new certificate recreates a Classic listener"}
	readingHealth     = ability{"elasticloadbalancing:DescribeInstanceHealth", "a Classic Load Balancer keeps its old nodes for a fixed time when all are replaced"}
	readingTopology   = ability{"ec2:DescribeInstanceTopology", "nodes get no network topology labels"}
)

func (a ability) lack() string {
	return "the controller's IAM role lacks the permission " + a.permission + ", so " + a.price
}

// optionalCalls remembers which abilities the role lacks.
type optionalCalls struct {
	now    func() time.Time
	mu     sync.Mutex
	denied map[ability]time.Time
}

func (o *optionalCalls) lacks(a ability) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	when, denied := o.denied[a]
	return denied && o.now().Sub(when) < denialMemory
}

// try makes call unless the role is known to lack a. A denial is no error, and is logged once.
func (o *optionalCalls) try(a ability, call func() error) (allowed bool, err error) {
	if o.lacks(a) {
		return false, nil
	}
	// A role that cannot be assumed says nothing of what it allows.
	if err = call(); !hasCode(err, deniedCodes...) || failedCall(err).ServiceID == "STS" {
		return true, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, said := o.denied[a]; !said {
		klog.Warning("Going on although " + a.lack())
	}
	if o.denied == nil {
		o.denied = map[ability]time.Time{}
	}
	o.denied[a] = o.now()
	return false, nil
}
