// Package harness runs built programs against a real API server, for tests.
package harness

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Root is the checkout's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

var assets = sync.OnceValues(func() ([]byte, error) {
	command := exec.Command(filepath.Join(Root(), "scripts", "control-plane"))
	command.Stderr = os.Stderr
	return command.Output()
})

// Assets is the folder with etcd, kube-apiserver and kubectl.
func Assets(t testing.TB) string {
	t.Helper()
	folder, err := assets()
	if err != nil {
		t.Fatalf("finding the control plane: %v", err)
	}
	return strings.TrimSpace(string(folder))
}

var (
	buildMu sync.Mutex
	built   = map[string]bool{}
)

// Build returns the program in pkg, such as "./cmd/kubectl-ballast". It is kept
// under bin/, so that go build links it again only when it has changed.
func Build(t testing.TB, pkg string, tags ...string) string {
	t.Helper()
	program := filepath.Join(Root(), "bin", "test", strings.Join(tags, "-"), path.Base(pkg))
	buildMu.Lock()
	defer buildMu.Unlock()
	if built[program] {
		return program
	}
	Must(t, os.MkdirAll(filepath.Dir(program), 0o755))
	lock := flock.New(program + ".lock") // against other packages' tests
	Must(t, lock.Lock())
	defer lock.Close()
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags="+strings.Join(tags, ","), "-o", program, pkg)
	command.Dir = Root()
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	built[program] = true
	return program
}

// Manager returns Ballast's daemon with every provider.
func Manager(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/cloud-controller-manager")
}

// LocalManager returns Ballast's daemon without the cloud SDKs.
func LocalManager(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/cloud-controller-manager", "noaws", "nogce")
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patience is generous, since no test asserts speed.
const patience = 90 * time.Second

// Eventually waits until check returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("still, after %s: %v", patience, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
