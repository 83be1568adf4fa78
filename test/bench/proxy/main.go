//go:build bench

// Command proxy measures the local provider's proxy beside haproxy on loopback.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ballast/ballast/internal/localproxy"
)

func main() {
	localproxy.RunIfAsked()
	duration := flag.Duration("duration", 2*time.Second, "length of one measurement")
	rounds := flag.Int("rounds", 5, "measurements of each figure, of which the median is printed")
	flag.Parse()
	log.SetFlags(0)
	if *duration <= 0 || *rounds < 1 {
		log.Fatal("-duration and -rounds must be positive")
	}
	if err := run(*duration, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(duration time.Duration, rounds int) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	version, err := haproxyVersion()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ballast-proxy-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := startBackend(); err != nil {
		return err
	}
	defer func() { _ = localproxy.Stop(dir) }()
	if err := startBallast(ctx, dir); err != nil {
		return err
	}
	stopHAProxy, err := startHAProxy(dir)
	if err != nil {
		return err
	}
	defer stopHAProxy()

	fmt.Printf("%s; %s; %d cores; median of %d rounds of %s\n\n", version, runtime.Version(), runtime.NumCPU(), rounds, duration)
	fmt.Println("| Figure | No proxy | haproxy | haproxy, splicing | Ballast | Ballast ÷ better haproxy |")
	fmt.Println("|---|---|---|---|---|---|")
	for _, f := range figures {
		medians, err := measure(ctx, f, duration, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		printRow(f, medians)
	}
	return nil
}

// measure takes the contenders in turn, so that noise falls on all of them.
func measure(ctx context.Context, f figure, duration time.Duration, rounds int) (medians [contenders]float64, err error) {
	var samples [contenders][]float64
	for range rounds {
		for c := range contenders {
			if ctx.Err() != nil {
				return medians, ctx.Err()
			}
			sample, err := f.measure(c, duration)
			if err != nil {
				return medians, err
			}
			samples[c] = append(samples[c], sample)
		}
	}
	for c := range contenders {
		medians[c] = slices.Sorted(slices.Values(samples[c]))[rounds/2]
	}
	return medians, nil
}

func printRow(f figure, medians [contenders]float64) {
	cells := []string{f.name}
	for _, median := range medians {
		cells = append(cells, fmt.Sprintf("%.0f", median))
	}
	rival := max(medians[haproxy], medians[haproxySplicing])
	if f.lowerIsBetter {
		rival = min(medians[haproxy], medians[haproxySplicing])
	}
	fmt.Printf("| %s | %.2f |\n", strings.Join(cells, " | "), medians[ballast]/rival)
}
