//go:build bench

// Package fakecloud is a provider that only waits and counts, so that what a
// benchmark measures is the controller. It has the stock interface and no more.
package fakecloud

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/ballast/ballast/providers"
)

// Name is the value of --cloud-provider.
const Name = "fake"

// Settings describe the cloud.
type Settings struct {
	// Latency is what every call takes, refused or not.
	Latency time.Duration
	// CallsPerSecond is also the burst. Zero means no limit.
	CallsPerSecond int
}

// Counts are totals since the process began.
type Counts struct {
	// Changes are the calls that ensure, update or delete, and Reads the rest.
	Changes, Reads int
	Throttled      int
	// ByBackends is how many load balancers have each number of nodes.
	ByBackends map[int]int
}

// Cloud forgets its load balancers with the process, but gives a Service the
// same address every time.
type Cloud struct {
	latency time.Duration
	limiter flowcontrol.RateLimiter

	mu       sync.Mutex
	backends map[types.UID]int
	counts   Counts
}

// New returns an empty cloud.
func New(settings Settings) *Cloud {
	c := &Cloud{
		latency: settings.Latency, limiter: flowcontrol.NewFakeAlwaysRateLimiter(),
		backends: map[types.UID]int{}, counts: Counts{ByBackends: map[int]int{}},
	}
	if rate := settings.CallsPerSecond; rate > 0 {
		c.limiter = flowcontrol.NewTokenBucketRateLimiter(float32(rate), rate)
	}
	return c
}

// Counts returns a copy.
func (c *Cloud) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.ByBackends = maps.Clone(counts.ByBackends)
	return counts
}

var errThrottled = providers.Throttled(errors.New("rate exceeded"))

// call runs effect under the lock, once the latency has passed.
func (c *Cloud) call(counter *int, effect func()) error {
	allowed := c.limiter.TryAccept()
	time.Sleep(c.latency)
	c.mu.Lock()
	defer c.mu.Unlock()
	*counter++
	if !allowed {
		c.counts.Throttled++
		return errThrottled
	}
	effect()
	return nil
}

func (c *Cloud) remove(uid types.UID) (existed bool) {
	size, existed := c.backends[uid]
	if existed {
		c.counts.ByBackends[size]--
		delete(c.backends, uid)
	}
	return existed
}

func (c *Cloud) put(uid types.UID, size int) {
	c.backends[uid] = size
	c.counts.ByBackends[size]++
}

func statusOf(service *v1.Service) *v1.LoadBalancerStatus {
	sum, mode := sha256.Sum256([]byte(service.UID)), v1.LoadBalancerIPModeVIP
	address := netip.AddrFrom4([4]byte{127, sum[0], sum[1], sum[2]})
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: address.String(), IPMode: &mode}}}
}

func (c *Cloud) EnsureLoadBalancer(_ context.Context, _ string, service *v1.Service, nodes []*v1.Node) (status *v1.LoadBalancerStatus, err error) {
	err = c.call(&c.counts.Changes, func() {
		c.remove(service.UID)
		c.put(service.UID, len(nodes))
		status = statusOf(service)
	})
	return status, err
}

func (c *Cloud) UpdateLoadBalancer(_ context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	return c.call(&c.counts.Changes, func() {
		if c.remove(service.UID) {
			c.put(service.UID, len(nodes))
		}
	})
}

func (c *Cloud) EnsureLoadBalancerDeleted(_ context.Context, _ string, service *v1.Service) error {
	return c.call(&c.counts.Changes, func() { c.remove(service.UID) })
}

func (c *Cloud) GetLoadBalancer(_ context.Context, _ string, service *v1.Service) (status *v1.LoadBalancerStatus, exists bool, err error) {
	err = c.call(&c.counts.Reads, func() {
		if _, exists = c.backends[service.UID]; exists {
			status = statusOf(service)
		}
	})
	return status, exists, err
}

func (*Cloud) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c, true }

func (*Cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (*Cloud) Instances() (cloudprovider.Instances, bool)     { return nil, false }
func (*Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return nil, false }
func (*Cloud) Zones() (cloudprovider.Zones, bool)             { return nil, false }
func (*Cloud) Clusters() (cloudprovider.Clusters, bool)       { return nil, false }
func (*Cloud) Routes() (cloudprovider.Routes, bool)           { return nil, false }
func (*Cloud) ProviderName() string                           { return Name }
func (*Cloud) HasClusterID() bool                             { return true }
