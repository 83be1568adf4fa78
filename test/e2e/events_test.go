package e2e

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestEventsTellTheWholeStory(t *testing.T) {
	r := newRig(t)
	r.EditNode("worker-3", cordoned)
	r.start("--lb-node-settle=500ms")
	r.CreateService("web")
	r.Kubectl("wait", "--for=condition=LoadBalancerReady", "service/web", "--timeout=90s")
	address := r.address("web")
	if address == "" {
		t.Fatal("kubectl wait returned before there was an address")
	}

	r.frozen(func() {
		r.EditNode("worker-3", repaired)
		r.EditNode("worker-1", readiness(v1.ConditionFalse))
	})
	const change = "added worker-3; removed worker-1: not ready"
	r.WaitEvent("web", "UpdatedLoadBalancer", change)
	contains(t, r.Kubectl("describe", "service", "web"), "EnsuredLoadBalancer", address, change)

	r.cloud.Inject(ensure, "web", fakecloud.Reject, "port 25 is reserved")
	r.EditService("web", onPort(25))
	contains(t, r.waitWarning("web", "SyncLoadBalancerFailed", "port 25 is reserved").Message, "edit the Service")
	r.DeleteService("web")
	r.WaitEvent("web", "DeletedLoadBalancer", "")

	equal(t, "the events", r.story("web"), []string{
		"EnsuringLoadBalancer", "EnsuredLoadBalancer", "UpdatedLoadBalancer",
		"EnsuringLoadBalancer", "SyncLoadBalancerFailed", "DeletingLoadBalancer", "DeletedLoadBalancer",
	})
	r.wantWarnings("web", "SyncLoadBalancerFailed")
	contains(t, r.Kubectl("get", "events"), address, change, "port 25 is reserved")

	recorded := strings.Join(r.story("web"), "\n")
	for _, event := range r.Events("web") {
		lines := linesWith(r.daemon.Output(), event.Reason)
		equal(t, "log lines for "+event.Reason, len(lines), strings.Count(recorded, event.Reason))
		for _, line := range lines {
			contains(t, line, "default/web")
		}
	}
}

func TestRepeatedEventsDoNotHideTheOutcome(t *testing.T) {
	const beyondStockBudget = 40
	r := newRig(t)
	failing := r.cloud.Inject(ensure, "web", fakecloud.Fail, "internal error")
	r.start("--lb-max-retry-delay=5ms")
	r.CreateService("web")
	r.waitCalls("web", ensure, beyondStockBudget)
	failing.End()
	r.WaitEvent("web", "EnsuredLoadBalancer", "")

	for i := range int32(beyondStockBudget) {
		r.EditService("web", onPort(9000+i))
		r.waitPort("web", 9000+i)
	}
	r.cloud.Inject(ensure, "web", fakecloud.Reject, "port 25 is reserved")
	r.EditService("web", onPort(25))
	r.waitWarning("web", "SyncLoadBalancerFailed", "port 25 is reserved")
}

func TestMessagesAreBoundedLines(t *testing.T) {
	const limit = 1024
	r := newRig(t)
	for i := range 40 {
		r.addNode(fmt.Sprintf("%s-%d", strings.Repeat("n", 60), i))
	}
	r.cloud.Inject(ensure, "verbose", fakecloud.Reject, "bad \x1b[31mrequest\r\n"+strings.Repeat("é", 50_000))
	r.start()
	r.CreateService("verbose")
	r.serve("wide")
	for _, message := range []string{
		r.WaitEvent("wide", "EnsuredLoadBalancer", "").Message,
		r.waitWarning("verbose", "SyncLoadBalancerFailed", "request").Message,
		conditionOf(r.WaitReason("verbose", "Rejected")).Message,
	} {
		if len(message) > limit || strings.ContainsFunc(message, unicode.IsControl) {
			t.Errorf("a message of %d bytes is no short line: %.200q", len(message), message)
		}
	}
}
