package servicecontroller

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// watch feeds the controller from the manager's shared informers. The function
// it returns waits until every existing object has been delivered.
func (c *controller) watch(ctx context.Context, factory informers.SharedInformerFactory) (synced func() bool, err error) {
	nodes, err := follow(ctx, factory.Core().V1().Nodes().Informer(), trimNode, c.nodes.Observe,
		func(node *v1.Node) { c.nodes.Forget(node.Name) })
	if err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	seen, gone := c.serviceSeen, c.serviceGone
	if c.opts.dryRun != dryRunOff {
		seen, gone = c.previewSeen, c.previewGone
	}
	services, err := follow(ctx, factory.Core().V1().Services().Informer(), trimService, seen, gone)
	if err != nil {
		return nil, fmt.Errorf("watching Services: %w", err)
	}
	return func() bool {
		return cache.WaitFor(ctx, "", nodes.HasSyncedChecker(), services.HasSyncedChecker())
	}, nil
}

// Other controllers send whole Nodes from this cache back with Update, so only
// what the API server ignores or keeps by itself may be trimmed.
func trimNode(node *v1.Node) {
	node.ManagedFields, node.Status.Images = nil, nil
}

func trimService(service *v1.Service) { service.ManagedFields = nil }

func follow[T *v1.Node | *v1.Service](ctx context.Context, informer cache.SharedIndexInformer, trim, seen, gone func(T)) (cache.ResourceEventHandlerRegistration, error) {
	with := func(handle func(T), object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if typed, ok := object.(T); ok {
			handle(typed)
		}
	}
	err := informer.SetTransform(func(object any) (any, error) {
		with(trim, object)
		return object, nil
	})
	if err != nil {
		klog.FromContext(ctx).Info("A shared cache was started early, so it is not trimmed and uses more memory", "err", err)
	}
	return informer.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { with(seen, object) },
		UpdateFunc: func(_, object any) { with(seen, object) },
		DeleteFunc: func(object any) { with(gone, object) },
	}, 0)
}
