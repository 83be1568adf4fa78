package servicecontroller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/ballast/ballast/internal/nodesets"
	"github.com/ballast/ballast/providers"
)

// learnOwner returns the ID that marks this instance's cloud resources. It is
// empty if the provider has no use for one or the role does not allow it.
func (c *controller) learnOwner(ctx context.Context) (owner string, ok bool) {
	if _, wanted := c.balancer.(providers.Attacher); !wanted {
		return "", true
	}
	logger := klog.FromContext(ctx)
	owner = c.opts.ownerID
	for failures := 1; owner == ""; failures++ {
		var err error
		if owner, err = c.cluster.clusterID(ctx); err == nil {
			break
		}
		if apierrors.IsForbidden(err) {
			logger.Info("Ownership marks and the orphan sweep are off: allow get on the kube-system namespace, or set --lb-owner-id")
			return "", true
		}
		logger.Error(err, "Could not read the cluster's ID; trying again")
		select {
		case <-ctx.Done():
			return "", false
		case <-time.After(backoff(failures, longestPatchDelay)):
		}
	}
	if c.opts.class != "" {
		owner += "-" + classID(c.opts.class)
	}
	return owner, true
}

// attach reports whether the controller may go on.
func (c *controller) attach(ctx context.Context, owner string) bool {
	if attacher, ok := c.balancer.(providers.Attacher); ok && ctx.Err() == nil {
		attacher.Attach(providers.Host{Owner: owner, DryRun: c.opts.dryRun != dryRunOff, NodesOf: c.nodesOf})
	}
	return ctx.Err() == nil
}

func (c *controller) nodesOf(match func(*v1.Service) bool) []*v1.Node {
	var users []*v1.Service
	c.entries.each(func(e *entry) {
		// While an edit is rejected, the load balancer is still the earlier Service's.
		for _, service := range []*v1.Service{e.newest, e.summary.standIn} {
			if service != nil && c.scope.wants(service) {
				users = append(users, service)
			}
		}
	})
	byCriteria, distinct := map[string]*nodesets.Set{}, sets.New[*nodesets.Backends]()
	for _, service := range users {
		if !match(service) {
			continue
		}
		criteria, _, _ := c.criteriaFor(service)
		if byCriteria[criteria.Key()] == nil {
			byCriteria[criteria.Key()] = c.nodes.Peek(criteria)
		}
		distinct.Insert(c.backendsFrom(byCriteria[criteria.Key()], hasAddress(service)))
	}
	union := map[string]*v1.Node{}
	for backends := range distinct {
		for _, node := range backends.Nodes() {
			union[node.Name] = node
		}
	}
	return slices.SortedFunc(maps.Values(union), func(a, b *v1.Node) int { return strings.Compare(a.Name, b.Name) })
}
