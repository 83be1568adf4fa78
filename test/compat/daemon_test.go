//go:build compat

package compat

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/test/harness"
)

// daemon is a running daemon of either version.
type daemon struct {
	*harness.Daemon
	t *testing.T
}

func (u *upgrade) start(v version) daemon {
	u.t.Helper()
	// The API server's certificate spares the daemon making one of its own.
	certificate := filepath.Join(filepath.Dir(u.Kubeconfig), "certs", "apiserver")
	return daemon{u.StartDaemon(harness.DaemonOptions{
		Program: v.build(u.t, daemonPackage), Env: u.env, Secure: true,
		Flags: slices.Concat(u.flags, nodeRuleFlags, []string{
			"--controllers=service-lb-controller", "--lb-node-settle=100ms", "--lb-verify-period=3s", "--lb-max-retry-delay=2s",
			// A sweep that took a released load balancer for an orphan would delete it at once.
			"--lb-orphans=delete", "--lb-orphan-grace=0",
			"--tls-cert-file=" + certificate + ".crt", "--tls-private-key-file=" + certificate + ".key",
		}),
	}), u.t}
}

func (d daemon) stop() {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	if code := d.ExitCode(); code != 0 {
		d.t.Errorf("the daemon ended with status %d", code)
	}
}

// waitSettled waits until a daemon that has just started has ensured that many
// load balancers, and then has checked twice as many for drift and swept for
// orphans. Any write that its start causes has been made by then.
func (d daemon) waitSettled(balancers int) {
	d.t.Helper()
	d.waitCalls("ensure", balancers)
	d.waitCalls("plan", d.calls("plan")+2*balancers)
	d.waitCalls("list", 2)
}

func (d daemon) waitCalls(operation string, want int) {
	d.t.Helper()
	harness.Eventually(d.t, func() error {
		if !d.Running() {
			d.t.Fatal("the daemon has ended")
		}
		if got := d.calls(operation); got < want {
			return fmt.Errorf("%d provider calls of the kind %s have succeeded, want %d", got, operation, want)
		}
		return nil
	})
}

func (d daemon) calls(operation string) (total int) {
	for _, s := range d.scrape() {
		if s.name == "ballast_provider_calls_total" && s.labels["operation"] == operation && s.labels["outcome"] == "success" {
			total += int(s.value)
		}
	}
	return total
}

// writesTo returns the daemon's patches and updates of a Service.
func (d daemon) writesTo(service string) (bodies []string) {
	for _, write := range d.Writes() {
		if strings.HasSuffix(strings.TrimSuffix(write.Path, "/status"), "/services/"+service) {
			bodies = append(bodies, string(write.Body))
		}
	}
	return bodies
}

type sample struct {
	name   string
	labels map[string]string
	value  float64
}

var (
	sampleLine = regexp.MustCompile(`(?m)^((?:ballast|service_controller|workqueue)_\w+)(\{.*\})? (\S+)$`)
	labelPair  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// scrape returns the controller's series, or none while the daemon starts.
func (d daemon) scrape() (samples []sample) {
	status, body := d.Get("/metrics")
	if status != http.StatusOK {
		return nil
	}
	for _, match := range sampleLine.FindAllStringSubmatch(body, -1) {
		value, err := strconv.ParseFloat(match[3], 64)
		harness.Must(d.t, err)
		s := sample{match[1], map[string]string{}, value}
		for _, pair := range labelPair.FindAllStringSubmatch(match[2], -1) {
			s.labels[pair[1]] = pair[2]
		}
		samples = append(samples, s)
	}
	return samples
}

// servedMetrics leaves out the values of labels that depend on which calls were made.
func (d daemon) servedMetrics() sets.Set[string] {
	facts := sets.New[string]()
	for _, s := range d.scrape() {
		facts.Insert(s.name + " is served")
		for label, value := range s.labels {
			if label != "operation" && label != "outcome" {
				label += "=" + value
			}
			facts.Insert(s.name + " is served with " + label)
		}
	}
	return facts
}
