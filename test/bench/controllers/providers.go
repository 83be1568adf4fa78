//go:build bench

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

const (
	providerNodes = 20
	// The work is over once a second passes with no request, file write or event,
	// and with less CPU time between two readings than busyCPU.
	providerQuiet = time.Second
	busyCPU       = 5 * time.Millisecond
)

// providerRun measures one workload, on a control plane and a cloud of its own.
type providerRun struct {
	*options
	*cluster
	workload workload
	cloud    *cloud
	dir      string
	// events counts all that were recorded, and updates those that announce new backends.
	events, updates atomic.Int64
}

func measureProviders(ctx context.Context, o *options, r *results) error {
	for _, w := range o.workloads {
		if err := (&providerRun{options: o, workload: w}).measure(ctx, r); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

func (r *providerRun) measure(ctx context.Context, into *results) (err error) {
	// The temporary folder may be in memory, where the kernel does not count writes.
	if r.dir, err = os.MkdirTemp(r.out, "run"); err != nil {
		return err
	}
	defer os.RemoveAll(r.dir)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if r.cluster, err = startCluster(ctx, r.assets, r.dir, true); err != nil {
		return err
	}
	defer func() {
		cancel()
		err = errors.Join(err, r.Stop())
	}()
	if into.Machine == "" {
		if into.Machine, err = r.describeMachine(); err != nil {
			return err
		}
	}
	var nodes []*v1.Node
	for i := range providerNodes {
		nodes = append(nodes, newNode(i))
	}
	if r.cloud, err = r.workload.startCloud(r.dir, nodes); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.cloud.stop()) }()
	if err := errors.Join(r.countEvents(ctx), forEach(ctx, 0, len(nodes), func(i int) error {
		_, err := r.nodes.Create(ctx, nodes[i], metav1.CreateOptions{})
		return err
	})); err != nil {
		return err
	}

	result := growth{Workload: r.workload.name}
	if result.Few, err = r.measureAt(ctx, r.FewServices); err != nil {
		return err
	}
	if result.Many, err = r.measureAt(ctx, r.FewServices*serviceFactor); err != nil {
		return err
	}
	into.Providers = append(into.Providers, result)
	return nil
}

func (r *providerRun) countEvents(ctx context.Context) error {
	count := func(object any) {
		r.events.Add(1)
		if object.(*v1.Event).Reason == "UpdatedLoadBalancer" {
			r.updates.Add(1)
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(r.Client, 0, informers.WithNamespace(metav1.NamespaceDefault))
	_, err := factory.Core().V1().Events().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: count, UpdateFunc: func(_, event any) { count(event) },
	})
	factory.Start(ctx.Done())
	return err
}

// measureAt starts a daemon for that many Services, and cordons one more node in each round.
func (r *providerRun) measureAt(ctx context.Context, services int) (rounds costs, err error) {
	log.Printf("Preparing %d Services for %s", services, r.workload.name)
	if err := errors.Join(r.addServices(ctx, services), forEach(ctx, 0, r.Cordons, func(i int) error { return r.cordon(ctx, i, false) })); err != nil {
		return nil, err
	}
	d, err := r.startDaemon()
	if err != nil {
		return nil, err
	}
	defer d.kill()
	if _, err := r.awaitFollowed(ctx, d, 0, 0); err != nil {
		return nil, err
	}
	proxies, err := r.cloud.proxyPIDs()
	if err != nil {
		return nil, err
	}
	d.pids = append(d.pids, proxies...)

	var profiling errgroup.Group
	if r.profile {
		profiling.Go(func() error {
			return d.saveProfile(ctx, filepath.Join(r.out, fmt.Sprintf("%s-%d.cpu.pprof", r.workload.name, services)))
		})
	}
	for i := range r.Cordons {
		spent, err := r.cordonAndWait(ctx, d, i)
		if err != nil {
			return nil, err
		}
		rounds = append(rounds, spent)
	}
	log.Printf("A cordon took %.3f s of CPU and wrote %.0f bytes", rounds.meanCPU(), rounds.meanBytes())
	return rounds, profiling.Wait()
}

func (r *providerRun) addServices(ctx context.Context, want int) error {
	have := r.size.Services
	r.size.Services = want
	return forEach(ctx, have, want, func(i int) error {
		service := newService(serviceName(i))
		service.Annotations, service.Spec.AllocateLoadBalancerNodePorts, service.Spec.Ports[0].Port = r.workload.annotations, nil, 8080
		_, err := r.services.Create(ctx, service, metav1.CreateOptions{})
		return err
	})
}

func (r *providerRun) cordon(ctx context.Context, node int, cordoned bool) error {
	_, err := r.nodes.Patch(ctx, nodeName(node), types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned), metav1.PatchOptions{})
	return err
}

func (r *providerRun) cordonAndWait(ctx context.Context, d *daemon, node int) (cost, error) {
	before, err := r.read(d)
	if err != nil {
		return cost{}, err
	}
	updates := r.updates.Load() + int64(r.size.Services)
	if err := r.cordon(ctx, node, true); err != nil {
		return cost{}, err
	}
	after, err := r.awaitFollowed(ctx, d, node+1, updates)
	spent := cost{(after.cpu - before.cpu).Seconds(), after.bytes - before.bytes}
	if err == nil && spent.Bytes == 0 {
		err = errors.New("no write was counted; -out must be a folder on a disk")
	}
	return spent, err
}

// totals are what has been spent and done up to one moment.
type totals struct {
	cpu           time.Duration
	bytes, events int64
}

func (r *providerRun) read(d *daemon) (totals, error) {
	cpu, fileBytes, err := d.usage()
	return totals{cpu, fileBytes + r.cloud.requestBytes.Load(), r.events.Load()}, err
}

// awaitFollowed waits until the daemon has announced that many updates and is
// quiet, and every load balancer has exactly the nodes after the cordoned ones.
// It returns the totals from when the work ended, so the wait itself is not counted.
func (r *providerRun) awaitFollowed(ctx context.Context, d *daemon, cordoned int, updates int64) (lastBusy totals, err error) {
	want := map[string]int{}
	for i := cordoned; i < providerNodes; i++ {
		if want[nodeName(i)] = r.size.Services; r.workload.sharedBackends {
			want[nodeName(i)] = 1
		}
	}
	var previous totals
	var quietSince time.Time
	err = until(ctx, "every load balancer to follow the nodes", func() (bool, error) {
		announced := r.updates.Load() >= updates
		now, err := r.read(d)
		if err != nil {
			return false, err
		}
		if now.bytes != previous.bytes || now.events != previous.events || now.cpu-previous.cpu >= busyCPU {
			lastBusy, quietSince = now, time.Now()
		}
		previous = now
		if _, addressed, _ := r.progress(); !announced || addressed < r.size.Services || time.Since(quietSince) < providerQuiet {
			return false, nil
		}
		quietSince = time.Now() // reading a whole cloud is slow, so it is not repeated at every poll
		got, err := r.cloud.backends()
		return maps.Equal(got, want), err
	})
	return lastBusy, err
}
