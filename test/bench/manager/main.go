//go:build bench

// Command manager is the daemon with a fake cloud, and either Ballast or the
// stock service controller. The benchmark in ../controllers starts it.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"sync/atomic"

	clientmetrics "k8s.io/client-go/tools/metrics"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ballast/ballast/internal/daemon"
	"github.com/ballast/ballast/servicecontroller"
	"github.com/ballast/ballast/test/bench/fakecloud"
	"github.com/ballast/ballast/test/bench/probe"
)

// inheritedListener is the first descriptor after the standard streams.
const inheritedListener = 3

func main() {
	var orders probe.Orders
	must(json.Unmarshal([]byte(os.Getenv(probe.OrdersVariable)), &orders))
	cloud := fakecloud.New(orders.Cloud)
	cloudprovider.RegisterCloudProvider(fakecloud.Name, func(io.Reader) (cloudprovider.Interface, error) { return cloud, nil })
	writes := &writeCounter{next: clientmetrics.RequestResult}
	clientmetrics.RequestResult = writes

	mux := http.NewServeMux()
	serveJSON(mux, probe.ActivityPath, func() probe.Activity {
		return probe.Activity{Counts: cloud.Counts(), APIWrites: writes.Load()}
	})
	serveJSON(mux, probe.MemoryPath, memory)
	if orders.Profile {
		serveProfiles(mux)
	}
	listener, err := net.FileListener(os.NewFile(inheritedListener, "probe"))
	must(err)
	go func() { must(http.Serve(listener, mux)) }()

	install := servicecontroller.Install
	if orders.Stock {
		install = func(map[string]app.ControllerInitFuncConstructor, *cliflag.NamedFlagSets) {}
	}
	os.Exit(daemon.Main(install))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// writeCounter sees every request of every API client in the process.
type writeCounter struct {
	atomic.Int64
	next clientmetrics.ResultMetric
}

func (w *writeCounter) Increment(ctx context.Context, code, method, host string) {
	if method != http.MethodGet {
		w.Add(1)
	}
	w.next.Increment(ctx, code, method, host)
}

func serveJSON[T any](mux *http.ServeMux, path string, value func() T) {
	mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { must(json.NewEncoder(w).Encode(value())) })
}

func memory() probe.Memory {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return probe.Memory{LiveHeapMiB: float64(stats.HeapAlloc) / (1 << 20), Goroutines: runtime.NumGoroutine()}
}

func serveProfiles(mux *http.ServeMux) {
	var cpu bytes.Buffer
	must(pprof.StartCPUProfile(&cpu))
	mux.HandleFunc(probe.CPUProfilePath, func(w http.ResponseWriter, _ *http.Request) {
		pprof.StopCPUProfile()
		_, err := cpu.WriteTo(w)
		must(err)
		must(pprof.StartCPUProfile(&cpu))
	})
	mux.HandleFunc(probe.HeapProfilePath, func(w http.ResponseWriter, _ *http.Request) {
		runtime.GC()
		must(pprof.WriteHeapProfile(w))
	})
}
