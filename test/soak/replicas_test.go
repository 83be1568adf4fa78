//go:build soak

package soak

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ballast/ballast/test/harness"
)

// replicas keeps two managers running, as a Deployment would.
type replicas struct {
	t             *testing.T
	start         func() *harness.Process
	running       [2]*harness.Process
	killed, ended int
}

func startReplicas(t *testing.T, cluster *harness.Cluster, flags []string) *replicas {
	program := harness.LocalManager(t)
	flags = append(flags, "--kubeconfig="+cluster.Kubeconfig, "--secure-port=0",
		"--lb-orphans=delete", "--lb-orphan-grace=0s", "--lb-node-settle=100ms",
		// A standby sees renewals to the second, so no shorter lease is safe.
		"--leader-elect", "--leader-elect-lease-duration=2s", "--leader-elect-renew-deadline=1s", "--leader-elect-retry-period=100ms")
	r := &replicas{t: t, start: func() *harness.Process { return harness.Start(t, program, nil, flags...) }}
	r.running = [2]*harness.Process{r.start(), r.start()}
	return r
}

// excused matches the two ways in which the stock manager ends without its API server.
var excused = regexp.MustCompile(`leaderelection lost|failed to wait for apiserver being healthy`)

// revive replaces a replica that has ended.
func (r *replicas) revive() {
	for i, replica := range r.running {
		if replica.Running() {
			continue
		}
		if output := replica.Output(); !excused.MatchString(output) {
			r.t.Fatalf("a replica ended with status %d:\n%s", replica.ExitCode(), output)
		}
		r.ended++
		r.running[i] = r.start()
	}
}

// leader waits until a replica serves, and returns its index. It polls fast,
// because the first moments of a term are the busiest.
func (r *replicas) leader() int {
	for deadline := time.Now().Add(90 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		r.revive()
		for i, replica := range r.running {
			if strings.Contains(replica.Output(), "Ballast is serving") {
				return i
			}
		}
	}
	r.t.Fatal("no replica took over")
	return 0
}

func (r *replicas) kill(i int) {
	if victim := r.running[i]; victim.Running() {
		victim.Kill()
		r.killed++
		r.running[i] = r.start()
	}
}
