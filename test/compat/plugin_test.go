//go:build compat

package compat

import (
	"encoding/json"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/harness"
)

// Under these rules all four nodes are eligible. Under the defaults only two
// are, so a plugin that cannot read the rules counts wrongly.
var (
	toleratedTaint = v1.Taint{Key: "dedicated", Value: "edge", Effect: v1.TaintEffectNoSchedule}
	nodeRuleFlags  = []string{"--lb-include-control-plane", "--lb-tolerate-taints=dedicated=edge"}
)

// pluginStatus is an item of the released plugin's status -o json.
type pluginStatus struct {
	Name, Ready, Reason string
	NodeCount           struct{ Eligible, Total int }
}

func (u *upgrade) wantReleasedPluginToRead(eligible int) {
	u.t.Helper()
	output := run(u.t, u.t.TempDir(), released(u.t).build(u.t, pluginPackage), "status", "-o", "json", "--kubeconfig", u.Kubeconfig)
	var status struct{ Items []pluginStatus }
	harness.Must(u.t, json.Unmarshal([]byte(output), &status))
	got, want := map[string]pluginStatus{}, map[string]pluginStatus{}
	for _, item := range status.Items {
		got[item.Name] = item
	}
	for _, name := range u.names() {
		item := pluginStatus{Name: name, Ready: "True", Reason: "Ready"}
		if name == rejectedService {
			item.Ready, item.Reason = "False", "Rejected"
		}
		item.NodeCount.Eligible, item.NodeCount.Total = eligible, 4
		want[name] = item
	}
	if diff := cmp.Diff(want, got); diff != "" {
		u.t.Errorf("the released plugin misreads the Services (-want +got):\n%s", diff)
	}
}
