//go:build deploy

// Package deploy tests what is under deploy/. It needs helm and promtool on PATH.
package deploy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ballast/ballast/test/harness"
)

const allMonitoring = "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"

var chart = filepath.Join(harness.Root(), "deploy", "chart")

// try returns a program's standard output. The error holds both streams.
func try(program string, args ...string) (string, error) {
	var complaints bytes.Buffer
	command := exec.Command(program, args...)
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %q: %w\n%s%s", program, args, err, output, &complaints)
	}
	return string(output), nil
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := try(program, args...)
	harness.Must(t, err)
	return output
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return string(content)
}

func writeFile(t *testing.T, folder, name, content string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// manifests are objects as JSON, by kind.
type manifests map[string][]json.RawMessage

func parseManifests(t *testing.T, text string) manifests {
	t.Helper()
	parsed := manifests{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object json.RawMessage
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return parsed
		}
		harness.Must(t, err)
		if len(object) > 0 {
			var meta metav1.TypeMeta
			harness.Must(t, json.Unmarshal(object, &meta))
			parsed[meta.Kind] = append(parsed[meta.Kind], object)
		}
	}
}

func all[T any](t *testing.T, m manifests, kind string) []T {
	t.Helper()
	objects := make([]T, len(m[kind]))
	for i, object := range m[kind] {
		harness.Must(t, json.Unmarshal(object, &objects[i]))
	}
	return objects
}

func only[T any](t *testing.T, m manifests, kind string) T {
	t.Helper()
	if len(m[kind]) != 1 {
		t.Fatalf("there are %d of kind %s, want 1", len(m[kind]), kind)
	}
	return all[T](t, m, kind)[0]
}

// render takes values as for --set, and further flags for helm.
func render(t *testing.T, values string, flags ...string) manifests {
	t.Helper()
	return parseManifests(t, run(t, "helm", append([]string{"template", "ballast", chart, "-n", "kube-system", "--set", values}, flags...)...))
}

// release is the chart, installed in a cluster that runs no Pods.
type release struct {
	*harness.Cluster
	t          *testing.T
	cloud      cloud
	manifests  manifests
	deployment appsv1.Deployment
}

type installOptions struct {
	provider, values string
	name, namespace  string
	// config is added to the cloud config that names the fake cloud.
	config         string
	apiServerFlags map[string]string
}

func install(t *testing.T, options installOptions) *release {
	t.Helper()
	r := &release{Cluster: harness.NewCluster(t, options.apiServerFlags), t: t, cloud: newCloud(t, options.provider)}
	r.Kubectl("create", "-f", "testdata/crds.yaml")
	r.Kubectl("wait", "--for=condition=Established", "--timeout=90s", "-f", "testdata/crds.yaml")

	name := cmp.Or(options.name, "ballast")
	target := []string{"--kubeconfig", r.Kubeconfig, "-n", cmp.Or(options.namespace, metav1.NamespaceSystem)}
	run(t, "helm", append(target, "install", name, chart, "--create-namespace",
		"--set", "provider="+options.provider, "--set", allMonitoring, "--set", options.values,
		"--set-file", "cloudConfig.content="+writeFile(t, t.TempDir(), "cloud.conf", r.cloud.config()+options.config))...)
	r.manifests = parseManifests(t, run(t, "helm", append(target, "get", "manifest", name)...))
	r.deployment = only[appsv1.Deployment](t, r.manifests, "Deployment")
	return r
}
