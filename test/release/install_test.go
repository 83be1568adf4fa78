//go:build release

package release

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ballast/ballast/test/harness"
)

// It installs the last commit: go install sees nothing else.
func TestGoInstall(t *testing.T) {
	checkout, origin, bin := shell{t: t, dir: harness.Root()}, t.TempDir(), t.TempDir()
	commit := checkout.run("git", "rev-parse", "HEAD")
	// With no tags, the version is one that can only ever mean this commit.
	checkout.run("git", "clone", "--quiet", "--bare", "--no-tags", ".", origin)
	version := checkout.with("TZ=UTC").run("git", "log", "-1", "--date=format-local:%Y%m%d%H%M%S", "--format=v0.0.0-%cd-"+commit[:12], commit)

	checkout.run("go", "mod", "download")
	forgetModuleAfterwards(t, checkout.run("go", "env", "GOMODCACHE"))
	// Ballast comes from the clone, and all else from the module cache: nothing is asked of any server.
	outside := shell{t, t.TempDir(), []string{
		"GOBIN=" + bin, "GOWORK=off", "GOPROXY=off", "GOSUMDB=off", "GONOPROXY=" + module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + origin + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}}
	args := []string{"install", "-modcacherw", "-ldflags=-w"}
	for _, command := range commands {
		args = append(args, module+"/cmd/"+command+"@"+commit)
	}
	outside.run("go", args...)
	wantVersion(t, bin, version)
}

// forgetModuleAfterwards removes what the test adds to the shared module cache.
// A cache of its own would move every dependency, and so recompile them all.
func forgetModuleAfterwards(t *testing.T, cache string) {
	before := tracesIn(t, cache)
	t.Cleanup(func() {
		for _, trace := range tracesIn(t, cache) {
			if !slices.Contains(before, trace) {
				harness.Must(t, os.RemoveAll(trace))
			}
		}
	})
}

func tracesIn(t *testing.T, cache string) (traces []string) {
	glob := func(pattern string) []string {
		paths, err := filepath.Glob(filepath.Join(cache, pattern))
		harness.Must(t, err)
		return paths
	}
	for _, info := range glob("cache/vcs/*.info") {
		if strings.HasSuffix(readFile(t, info), "https://"+module) {
			clone := strings.TrimSuffix(info, ".info")
			traces = append(traces, info, clone, clone+".lock")
		}
	}
	owner, downloads := filepath.Dir(module), "cache/download/"
	return slices.Concat(traces, glob(owner), glob(module+"@*"), glob(downloads+owner), glob(downloads+module), glob(downloads+module+"/@v/*"))
}
