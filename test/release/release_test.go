//go:build release

// Package release tests the ways to get Ballast's programs. It needs git and helm.
package release

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ballast/ballast/test/harness"
)

const module = "github.com/ballast/ballast"

var commands = []string{"cloud-controller-manager", "kubectl-ballast"}

// shell is a folder, and additions to the environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) with(env ...string) shell {
	s.env = append(s.env[:len(s.env):len(s.env)], env...)
	return s
}

func (s shell) try(program string, args ...string) (string, error) {
	var complaints bytes.Buffer
	command := exec.Command(program, args...)
	command.Dir, command.Stderr = s.dir, &complaints
	command.Env = append(command.Environ(), s.env...)
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %q: %w\n%s%s", program, args, err, output, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}

func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	output, err := s.try(program, args...)
	harness.Must(s.t, err)
	return output
}

func wantVersion(t *testing.T, folder, version string) {
	t.Helper()
	for _, command := range commands {
		if got := (shell{t: t, dir: folder}).run(filepath.Join(folder, command), "--version"); got != "Ballast "+version {
			t.Errorf("%s --version = %q, want %s", command, got, version)
		}
	}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return string(content)
}

// No test builds the image, so this holds the Dockerfile to what the others prove.
func TestDockerfileKeepsInStep(t *testing.T) {
	root := harness.Root()
	dockerfile := readFile(t, root, "Dockerfile")
	goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(readFile(t, root, "go.mod"))[1]
	stamp := regexp.MustCompile(`-X \S+=`).FindAllString(readFile(t, root, "scripts", "dist"), 1)[0]
	for _, want := range []string{" golang:" + goVersion + " ", stamp} {
		if !strings.Contains(dockerfile, want) {
			t.Errorf("the Dockerfile lacks %q", want)
		}
	}
	context := readFile(t, root, ".dockerignore")
	for _, imported := range strings.Fields(shell{t: t, dir: root}.run("go", "list", "-deps", "./cmd/cloud-controller-manager")) {
		path, ours := strings.CutPrefix(imported, module+"/")
		if top, _, _ := strings.Cut(path, "/"); ours && !strings.Contains(context, "\n!"+top+"\n") {
			t.Errorf(".dockerignore keeps %s from the builder", path)
		}
	}
}
