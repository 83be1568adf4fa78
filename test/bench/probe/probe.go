//go:build bench

// Package probe is what the benchmark and the manager under test say to each other.
package probe

import "github.com/ballast/ballast/test/bench/fakecloud"

// OrdersVariable is the environment variable that holds Orders, as JSON.
const OrdersVariable = "BALLAST_BENCH"

// Orders say what the manager is to be.
type Orders struct {
	Stock   bool
	Cloud   fakecloud.Settings
	Profile bool
}

// The paths that the manager serves, on the listener that it inherits.
const (
	ActivityPath = "/activity"
	// MemoryPath collects garbage first.
	MemoryPath = "/memory"
	// CPUProfilePath gives the profile since it was last asked for.
	CPUProfilePath  = "/cpu"
	HeapProfilePath = "/heap"
)

// Activity is what the manager has done since it began.
type Activity struct {
	fakecloud.Counts
	APIWrites int64
}

// Memory is what the manager holds on to.
type Memory struct {
	LiveHeapMiB float64
	Goroutines  int
}
