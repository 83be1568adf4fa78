//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ballast/ballast/test/harness"
)

// wantOnlyGrowth compares statements that hold for each version. The examples
// must be among the release's, so that output which was misread cannot pass.
func wantOnlyGrowth(t *testing.T, before, now sets.Set[string], examples ...string) {
	t.Helper()
	for _, example := range examples {
		if !before.Has(example) {
			t.Errorf("the release's output was misread, since it does not show that %s", example)
		}
	}
	for _, lost := range sets.List(before.Difference(now)) {
		t.Errorf("it is no longer true that %s", lost)
	}
}

var (
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: ([^\s\[]+))?(?:\[=\S+\])?(?:  +(.*))?$`)
	flagDefault = regexp.MustCompile(`\(default (.*)\)$`)
	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
)

// flagsOf reads the help of a program and of each of its commands.
func flagsOf(t *testing.T, program string, command ...string) sets.Set[string] {
	t.Helper()
	help := run(t, t.TempDir(), program, append(slices.Clone(command), "--help")...)
	name := strings.Join(append([]string{filepath.Base(program)}, command...), " ")
	facts := sets.New[string]()
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		short, flag, values, usage := match[1], name+" "+match[2], match[3], match[4]
		facts.Insert(flag + " exists")
		if short != "" {
			facts.Insert(flag + " is also " + short)
		}
		for value := range strings.SplitSeq(values, "|") {
			if value != "" {
				facts.Insert(flag + " takes " + value)
			}
		}
		if value := flagDefault.FindStringSubmatch(usage); value != nil {
			facts.Insert(flag + " defaults to " + value[1])
		}
	}
	if list := commandList.FindStringSubmatch(help); list != nil {
		for line := range strings.Lines(list[1]) {
			facts = facts.Union(flagsOf(t, program, append(slices.Clone(command), strings.Fields(line)[0])...))
		}
	}
	return facts
}

func TestTheDaemonsFlagsOnlyGrow(t *testing.T) {
	wantOnlyGrowth(t, flagsOf(t, released(t).build(t, daemonPackage)), flagsOf(t, today.build(t, daemonPackage)),
		"cloud-controller-manager --cloud-provider exists",
		"cloud-controller-manager --lb-dry-run takes once",
		"cloud-controller-manager --lb-on-no-nodes takes withdraw",
		"cloud-controller-manager --lb-unready-grace defaults to 10s")
}

func TestThePluginsFlagsOnlyGrow(t *testing.T) {
	wantOnlyGrowth(t, flagsOf(t, released(t).build(t, pluginPackage)), flagsOf(t, today.build(t, pluginPackage)),
		"kubectl-ballast lint --strict exists", "kubectl-ballast status --all-namespaces is also -A")
}

// tableRow is a row of the reference whose first cell is a name.
type tableRow struct {
	section string
	cells   []string
}

// referenceRows generates a page from the version's code, since the committed one may be stale.
func referenceRows(t *testing.T, v version, page string) (rows []tableRow) {
	t.Helper()
	dir := t.TempDir()
	folder := filepath.Join(dir, "docs", "reference")
	harness.Must(t, os.MkdirAll(folder, 0o755))
	run(t, dir, v.build(t, referencePackage))
	var section string
	for line := range strings.Lines(readFile(t, folder, page)) {
		if title, isHeading := strings.CutPrefix(line, "## "); isHeading {
			section = strings.TrimSpace(title)
		} else if strings.HasPrefix(line, "| `") {
			cells := strings.Split(strings.ReplaceAll(line[1:], "`", ""), "|")
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			rows = append(rows, tableRow{section, cells})
		}
	}
	return rows
}

func annotationsOf(t *testing.T, v version) sets.Set[string] {
	facts := sets.New[string]()
	for _, row := range referenceRows(t, v, "annotations.md") {
		providers := []string{row.section}
		if row.section == "Every provider" {
			providers = []string{"AWS", "GCE", "Local"}
		}
		for _, provider := range providers {
			facts.Insert(provider + " knows " + row.cells[0])
		}
	}
	return facts
}

func TestAnnotationsOnlyGrow(t *testing.T) {
	wantOnlyGrowth(t, annotationsOf(t, released(t)), annotationsOf(t, today),
		"Local knows ballast.dev/node-selector", "AWS knows ballast.dev/aws-follow-subnets", "GCE knows cloud.google.com/network-tier")
}

func eventReasonsOf(t *testing.T, v version) sets.Set[string] {
	facts := sets.New[string]()
	for _, row := range referenceRows(t, v, "events.md") {
		facts.Insert(row.cells[0] + " is a " + row.cells[1] + " event")
	}
	return facts
}

func TestEventReasonsOnlyGrow(t *testing.T) {
	wantOnlyGrowth(t, eventReasonsOf(t, released(t)), eventReasonsOf(t, today), "DriftedLoadBalancer is a Warning event")
}

func metricsOf(t *testing.T, v version) sets.Set[string] {
	facts := sets.New[string]()
	for _, row := range referenceRows(t, v, "metrics.md") {
		name, kind, labels := row.cells[0], row.cells[1], row.cells[2]
		facts.Insert(name + " is a " + kind)
		for label := range strings.FieldsSeq(strings.ReplaceAll(labels, ",", " ")) {
			facts.Insert(name + " has the label " + label)
		}
	}
	return facts
}

// The tests of upgrades also compare what the two running daemons serve.
func TestMetricsOnlyGrow(t *testing.T) {
	wantOnlyGrowth(t, metricsOf(t, released(t)), metricsOf(t, today),
		"ballast_orphans is a gauge", "ballast_provider_calls_total has the label outcome", "ballast_cloud_requests_total has the label provider")
}
