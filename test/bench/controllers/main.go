//go:build bench

// Command controllers measures Ballast beside the stock service controller, and
// with each of its own providers, as separate processes on a real API server.
// It needs Linux.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"
)

// results hold all that the tables and the plot need.
type results struct {
	Machine    string
	Settings   Settings
	Throttling map[controller]throttling
	Sweep      map[controller][]point
	Comparison map[controller]comparison
	Large      *large
	Providers  []growth
}

type point struct {
	Size       size
	CPUSeconds []float64 // of each start
}

type bench struct {
	*options
	*cluster
}

func main() {
	log.SetFlags(log.Ltime)
	klog.SetLogger(klog.Logger{}) // the informer complains when the API server stops
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run() error {
	o, err := parseOptions()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	if o.out, err = filepath.Abs(o.out); err != nil {
		return err
	}
	base := filepath.Join(o.out, o.name)
	r := results{Settings: o.Settings, Throttling: map[controller]throttling{}, Sweep: map[controller][]point{}, Comparison: map[controller]comparison{}}
	if o.from != "" {
		saved, err := os.ReadFile(o.from)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(saved, &r); err != nil {
			return fmt.Errorf("%s: %w", o.from, err)
		}
		return errors.Join(r.present(base+".svg"), r.checkGrowth())
	}
	// What was measured before a failure is kept.
	failure := measure(o, &r)
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err != nil || r.Machine == "" {
		return errors.Join(failure, err)
	}
	return errors.Join(failure, os.WriteFile(base+".json", encoded, 0o644), r.present(base+".svg"), r.checkGrowth())
}

func measure(o *options, r *results) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	if slices.ContainsFunc(o.scenarios, func(s scenario) bool { return s != providersScenario }) {
		if err := measureControllers(ctx, o, r); err != nil {
			return err
		}
	}
	if o.runs(providersScenario) {
		return measureProviders(ctx, o, r)
	}
	return nil
}

// measureControllers runs the scenarios that use the benchmark's own cloud, on one control plane.
func measureControllers(ctx context.Context, o *options, r *results) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dir, err := os.MkdirTemp("", "ballast-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := startCluster(ctx, o.assets, dir, o.runs(largeScenario))
	if err != nil {
		return err
	}
	defer func() {
		cancel()
		err = errors.Join(err, c.Stop())
	}()
	if r.Machine, err = c.describeMachine(); err != nil {
		return err
	}
	return (&bench{o, c}).runScenarios(ctx, r)
}

// runScenarios goes from small to large, so that objects are seldom deleted.
func (b *bench) runScenarios(ctx context.Context, r *results) error {
	var steps []func(controller) error
	if b.runs(throttleScenario) {
		steps = append(steps, func(who controller) error {
			result, err := b.throttle(ctx, who)
			if err == nil {
				r.Throttling[who] = result
			}
			return err
		})
	}
	if b.runs(sweepScenario) {
		for _, at := range b.sweepSizes {
			steps = append(steps, func(who controller) error {
				seconds, err := b.repeatStart(ctx, who, at, b.Starts)
				if err == nil {
					r.Sweep[who] = append(r.Sweep[who], point{at, seconds})
				}
				return err
			})
		}
	}
	if b.runs(compareScenario) {
		steps = append(steps, func(who controller) error {
			result, err := b.compare(ctx, who)
			if err == nil {
				r.Comparison[who] = result
			}
			return err
		})
	}
	for _, step := range steps {
		for _, who := range b.controllers {
			if err := step(who); err != nil {
				return fmt.Errorf("%s at %s: %w", who, b.size, err)
			}
		}
	}
	if b.runs(largeScenario) {
		result, err := b.large(ctx)
		if err != nil {
			return fmt.Errorf("at %s: %w", b.size, err)
		}
		r.Large = result
	}
	return nil
}

func (c *cluster) describeMachine() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, cpuErr := proc.CPUInfo()
	load, loadErr := proc.LoadAvg()
	server, serverErr := c.Client.Discovery().ServerVersion()
	if err := errors.Join(cpuErr, loadErr, serverErr); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, %d cores, load %.1f at the start; %s; kube-apiserver %s",
		cpus[0].ModelName, runtime.NumCPU(), load.Load1, runtime.Version(), server.GitVersion), nil
}
