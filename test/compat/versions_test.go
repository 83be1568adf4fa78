//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ballast/ballast/test/harness"
)

const (
	daemonPackage    = "./cmd/cloud-controller-manager"
	pluginPackage    = "./cmd/kubectl-ballast"
	referencePackage = "./internal/cmd/reference"
)

// version is the source of Ballast at one commit.
type version struct {
	source string
	build  func(t *testing.T, pkg string) (program string)
}

var today = version{harness.Root(), func(t *testing.T, pkg string) string { return harness.Build(t, pkg) }}

var releasedSource = sync.OnceValues(func() ([]byte, error) {
	command := exec.Command(filepath.Join(harness.Root(), "scripts", "released-source"))
	command.Stderr = os.Stderr
	return command.Output()
})

func released(t *testing.T) version {
	t.Helper()
	output, err := releasedSource()
	if err != nil {
		t.Fatalf("getting the released source: %v", err)
	}
	source := strings.TrimSpace(string(output))
	return version{source, func(t *testing.T, pkg string) string { return buildReleased(t, source, pkg) }}
}

var (
	buildMu sync.Mutex
	built   = map[string]bool{}
)

// buildReleased uses the flags of harness.Build, so that the two versions share
// their compiled dependencies.
func buildReleased(t *testing.T, source, pkg string) string {
	t.Helper()
	program := filepath.Join(harness.Root(), "bin", "released", path.Base(pkg))
	buildMu.Lock()
	defer buildMu.Unlock()
	if !built[pkg] {
		run(t, source, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, pkg)
		built[pkg] = true
	}
	return program
}

// run returns the standard output of a program that must succeed.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(program, args...)
	command.Dir, command.Stderr = dir, &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(output)
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return string(text)
}

func writeFile(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
