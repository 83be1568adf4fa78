package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/harness"
)

// wantNoWrites checks a dry run that was asked to stand for election.
func wantNoWrites(t *testing.T, preview *harness.Daemon) {
	t.Helper()
	equal(t, "API writes", preview.Writes(), nil)
	equal(t, "other controllers", otherControllers(preview), nil)
}

func modified(t *testing.T, path string) time.Time {
	t.Helper()
	info, err := os.Stat(path)
	harness.Must(t, err)
	return info.ModTime()
}

func TestDryRunOncePrintsThePlanAndWritesNothing(t *testing.T) {
	r := newLocalRig(t)
	r.start()
	for _, name := range []string{"edited", "deleted", "leaked"} {
		r.serve(name)
	}
	r.serve("same", localTraffic)
	r.daemon.Kill()
	r.EditService("edited", onPort(9090))
	r.DeleteService("deleted")
	r.ForceDeleteService("leaked")
	r.CreateService("new")
	r.EditNode("worker-1", cordoned)
	stateFile := filepath.Join(r.stateDir, "state.json")
	before := modified(t, stateFile)

	preview := r.start(append([]string{"--lb-dry-run=once", elect}, deleteOrphansAtOnce...)...)
	equal(t, "the status", preview.ExitCode(), 0)
	contains(t, preview.Output(), "default/same: nothing", "default/deleted: remove", "default/leaked: remove", "default/new:", "default/edited:", "9090", "remove backend worker-1")
	wantNoWrites(t, preview)
	equal(t, "the time of the last cloud write", modified(t, stateFile), before)
}

func TestDryRunStartsNothingInAnEmptyCloudAndReportsFaults(t *testing.T) {
	r := newLocalRig(t)
	r.CreateService("web")
	r.CreateService("sctp", func(s *v1.Service) { s.Spec.Ports[0].Protocol = v1.ProtocolSCTP })
	preview := r.start("--lb-dry-run=once", elect)
	equal(t, "the status", preview.ExitCode(), 1)
	contains(t, preview.Output(), "default/web:", "add backend worker-3", "default/sctp: would be rejected", "SCTP")
	wantNoWrites(t, preview)
	if _, err := os.Stat(r.stateDir); !os.IsNotExist(err) {
		t.Errorf("the state directory was made (%v)", err)
	}
}

func TestEmbeddedDryRunRefusesServiceAccountCredentials(t *testing.T) {
	r := newRig(t)
	preview := r.start("--lb-dry-run", "--use-service-account-credentials")
	equal(t, "the status", preview.ExitCode(), 1)
	contains(t, preview.Output(), "--use-service-account-credentials")
	wantNoWrites(t, preview)
}

func TestDryRunWatchesBesideTheLiveController(t *testing.T) {
	r := newRig(t)
	live := r.startStock(elect)
	r.CreateService("web")
	r.WaitEvent("web", "EnsuredLoadBalancer", "")

	// Any call at all would reach a cloud of its own, where it can be counted.
	watcher := &rig{Cluster: r.Cluster, t: t}
	watcher.addCloud()
	same := watcher.start("--lb-dry-run", elect, "--lb-node-policy=stable")
	strict := watcher.start("--lb-dry-run", elect)
	same.WaitOutput("default/web: nothing")
	strict.WaitOutput("default/web: remove backend control-plane")
	r.EditNode("worker-1", cordoned)
	strict.WaitOutput("remove backend worker-1")

	wantNoWrites(t, same)
	wantNoWrites(t, strict)
	watcher.wantCloudWrites("*")
	equal(t, "the live controller runs", live.Running(), true)
}
