//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

// permissionsAddedTo compares both versions of a role in deploy/iam.
func permissionsAddedTo(t *testing.T, role string) []string {
	t.Helper()
	permission := regexp.MustCompile(`(ec2:|elasticloadbalancing:|compute\.\w+\.)\w+`)
	grantedBy := func(v version) sets.Set[string] {
		return sets.New(permission.FindAllString(readFile(t, v.source, "deploy", "iam", role), -1)...)
	}
	added := sets.List(grantedBy(today).Difference(grantedBy(released(t))))
	t.Logf("the release's role lacks %v", added)
	return added
}

// allowance is what an upgrade may change in one provider's cloud.
type allowance struct {
	// markWrites are the requests that add a tag or a label.
	markWrites []string
	// doc is the provider's page in docs/, whose section "Upgrading" lists the corrections.
	doc         string
	corrections []correction
}

// correction is any write but that of the cluster's UID: a repair of what the release made, or a further mark.
type correction struct {
	// listedAs is the text by which the provider's doc lists it.
	listedAs string
	// write matches its requests, and lines the resources' lines that it removes or adds.
	write, lines *regexp.Regexp
}

var upgradingSection = regexp.MustCompile(`(?s)\n#+ Upgrading\n(.*?)(\n## |$)`)

func (a allowance) check(t *testing.T, clusterUID string, before, after, writes []string) {
	t.Helper()
	section := upgradingSection.FindString(readFile(t, today.source, "docs", a.doc))
	for _, c := range a.corrections {
		if !strings.Contains(strings.Join(strings.Fields(section), " "), c.listedAs) {
			t.Errorf("docs/%s does not list %q under Upgrading", a.doc, c.listedAs)
		}
	}
	for _, write := range writes {
		corrects := slices.ContainsFunc(a.corrections, func(c correction) bool { return c.write.MatchString(write) })
		if !corrects && !slices.Contains(a.markWrites, write) {
			t.Errorf("the upgrade wrote what is neither a mark nor a listed correction: %s", write)
		}
	}
	corrected := func(line string) bool {
		return slices.ContainsFunc(a.corrections, func(c correction) bool { return c.lines.MatchString(line) })
	}
	old, now := sets.New(before...), sets.New(after...)
	for _, line := range sets.List(old.Difference(now)) {
		if !corrected(line) {
			t.Errorf("the upgrade removed or changed: %s", line)
		}
	}
	for _, line := range sets.List(now.Difference(old)) {
		if !corrected(line) && !strings.HasSuffix(line, "="+clusterUID) {
			t.Errorf("the upgrade added: %s", line)
		}
	}
	t.Logf("the upgrade's %d cloud writes were of the kinds %v", len(writes), sets.List(sets.New(writes...)))
}
