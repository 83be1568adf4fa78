package localproxy

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ballast/ballast/internal/localproxy/proxytest"
)

func TestMain(m *testing.M) {
	RunIfAsked()
	proxytest.SkipRaceExitDelay()
	m.Run()
}

// startProcess serves the rig's load balancer from a process of its own.
func (r *rig) startProcess() *Dir {
	// Longer than a Unix socket's path may be.
	dir := NewDir(filepath.Join(r.t.TempDir(), strings.Repeat("deep ", 30)))
	must(r.t, os.Mkdir(dir.path, 0o700))
	r.t.Cleanup(func() {
		must(r.t, Stop(dir.path))
		proxytest.WantNoCrash(r.t, dir.file(logFile))
	})
	r.lb.Backends = backendsOn(r.nodes[:1])
	must(r.t, dir.Save(State{[]LoadBalancer{r.lb}}))
	var starters sync.WaitGroup
	for range 4 {
		starters.Go(func() {
			if report, err := NewDir(dir.path).Start(r.t.Context()); err != nil || len(report.Failures) > 0 {
				r.t.Errorf("Start = %+v, %v", report, err)
			}
		})
	}
	starters.Wait()
	return dir
}

func TestOneProxyStartsAndStopFreesItsPorts(t *testing.T) {
	r := newSerialRig(t)
	dir := r.startProcess()
	must(t, proxytest.Open(t, r.front).Echo())
	must(t, Stop(dir.path))
	proxytest.Listen(t, r.front)
	proxytest.ListenUDP(t, r.front)
	if log, _ := os.ReadFile(dir.file(logFile)); strings.Count(string(log), "started") != 1 {
		t.Errorf("want one start in the log:\n%s", log)
	}
	if _, err := dir.Status(t.Context()); !errors.Is(err, ErrNotRunning) {
		t.Errorf("Status after Stop gave %v", err)
	}
}

func TestProxyFollowsTheFileButKeepsTheLastGoodState(t *testing.T) {
	r := newSerialRig(t)
	dir := r.startProcess()
	held := proxytest.Open(t, r.front)
	must(t, os.WriteFile(dir.file(StateFile), []byte("{"), 0o600))
	if report, err := dir.Reload(t.Context()); err != nil || !strings.Contains(report.StateError, "corrupt") {
		t.Fatalf("Reload = %+v, %v", report, err)
	}
	r.wantAnswerers("node-1")
	// Nobody asks for a reload, as when a controller is killed just after a write.
	for _, node := range r.nodes[1:] {
		r.lb.Backends = []Backend{{node.Name, node.Address}}
		must(t, dir.Save(State{[]LoadBalancer{r.lb}}))
		r.wantAnswerers(node.Name)
	}
	must(t, held.Echo())
}

func TestProxyEndsWithItsDirectory(t *testing.T) {
	r := newSerialRig(t)
	dir := r.startProcess()
	moved := NewDir(filepath.Join(t.TempDir(), "moved"))
	must(t, os.Rename(dir.path, moved.path))
	t.Cleanup(func() { must(t, Stop(moved.path)) })
	proxytest.Await(t, "running", false, func() bool { running, _ := moved.Running(); return running })
}

func TestControlNeedsTheTokenAndRestoresItsFile(t *testing.T) {
	dir := newSerialRig(t).startProcess()
	proxy, err := dir.readControl()
	must(t, err)
	response, err := controlClient.Post("http://"+proxy.Address+stopPath, "", nil)
	must(t, err)
	response.Body.Close()
	if response.StatusCode != http.StatusUnauthorized {
		t.Fatalf("a stop without the token gave %s", response.Status)
	}
	must(t, os.Remove(dir.file(controlFile)))
	_, err = dir.Status(t.Context())
	must(t, err)
}
