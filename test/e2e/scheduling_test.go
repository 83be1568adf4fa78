package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
	"github.com/ballast/ballast/test/harness"
)

const callsWaiting = "ballast_provider_calls_waiting"

func TestBackgroundWorkLeavesRoomForNewWork(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serveMany("old", 6)
	r.serve("doomed")
	r.daemon.Kill()
	r.CreateService("no-address")
	r.DeleteService("doomed")

	backlog := r.cloud.Block(ensure, "old-*")
	r.start("--concurrent-service-syncs=2")
	r.waitCalls("old-*", ensure, 6+1)
	r.WaitReason("no-address", "Ready")
	r.WaitGone("doomed")
	r.serve("new")
	equal(t, "ensures of the backlog", len(r.cloud.Calls("old-*", ensure)), 6+1)
	backlog.End()
	r.waitCalls("old-*", ensure, 6+6)
}

// occupy fills the only slot, and returns what gives the calls that follow it.
func (r *rig) occupy() (release func(count int) []fakecloud.Call) {
	blocked := r.cloud.Block(ensure, "blocker")
	r.CreateService("blocker", annotated(nodeSelector, v1.LabelHostname+"=worker-3"))
	r.waitCalls("blocker", ensure, 1)
	return func(count int) []fakecloud.Call {
		before := len(r.cloud.Calls("*"))
		blocked.End()
		becomes(r.t, "enough calls", func() bool { return len(r.cloud.Calls("*")) >= before+count }, true)
		return r.cloud.Calls("*")[before:][:count]
	}
}

func TestNewWorkGoesAheadOfNodeUpdates(t *testing.T) {
	r := newRig(t)
	r.startSecure("--concurrent-service-syncs=1")
	r.serveMany("old", 4)
	for _, name := range []string{"edited", "deleted"} {
		r.serve(name, annotated(nodeSelector, v1.LabelHostname+"=worker-3"))
	}
	release := r.occupy()
	r.EditNode("worker-1", cordoned)
	r.waitMetric(callsWaiting, 4)
	r.CreateService("created")
	r.EditService("edited", onPort(9090))
	r.DeleteService("deleted")
	r.waitMetric(callsWaiting, 7)

	var first []string
	for _, call := range release(7)[:3] {
		first = append(first, call.Service.Name)
	}
	equal(t, "the first three calls", slices.Sorted(slices.Values(first)), []string{"created", "deleted", "edited"})
}

func TestNodeUpdatesGoAheadOfChecks(t *testing.T) {
	r := newRig(t)
	r.startSecure("--concurrent-service-syncs=1", "--lb-verify-period=200ms")
	for i := range 4 {
		r.serve(fmt.Sprint("idle-", i), annotated(nodeSelector, v1.LabelHostname+"=worker-3"))
	}
	r.EditNode("worker-1", labelled("pool", "edge"))
	r.serve("moving", annotated(nodeSelector, "pool=edge"))
	release := r.occupy()
	r.waitMetric(callsWaiting, 5)
	r.EditNode("worker-1", repaired)
	r.WaitReason("moving", "NoEligibleNodes") // the sign that it has seen the change
	r.waitMetric(`ballast_services{reason="NoEligibleNodes"}`, 1)

	first := release(5)[0]
	equal(t, "the first call", string(first.Operation)+" "+first.Service.Name, "update moving")
}

func TestConcurrencyCapsCallsAndNotPatches(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 3} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			const services = 8
			r := newRig(t)
			blocked := r.cloud.Block(ensure, "*")
			r.start(fmt.Sprint("--concurrent-service-syncs=", limit), "--lb-verify-period=100ms")
			for i := range services {
				r.CreateService(fmt.Sprint("web-", i))
				r.waitFinalizers(fmt.Sprint("web-", i), finalizer)
			}
			r.waitCalls("*", ensure, limit)
			blocked.End()
			r.waitCalls("*", ensure, services)
			r.EditNode("worker-1", cordoned)
			r.waitMoreCalls("*", get, 2*services)
			for i := range services {
				r.DeleteService(fmt.Sprint("web-", i))
			}
			r.waitNoBalancer("*")

			most := slices.MaxFunc(r.cloud.Calls("*"), func(a, b fakecloud.Call) int { return a.Running - b.Running })
			equal(t, "the most calls at once", most.Running, limit)
		})
	}
}

func TestThrottlingLowersConcurrencyUntilItEnds(t *testing.T) {
	const limit = "ballast_provider_call_limit"
	r := newRig(t)
	throttling := r.cloud.Inject(ensure, "*", fakecloud.Throttle, "rate exceeded")
	r.startSecure("--concurrent-service-syncs=3")
	r.waitMetric(limit, 3)
	r.CreateService("web")
	r.waitMetric(limit, 1)
	throttling.End()
	r.WaitReason("web", "Ready")
	r.waitMetric(limit, 3)
	r.waitMetricAtLeast(`ballast_provider_calls_total{operation="ensure",outcome="throttled"}`, 1)
}

func TestEventsWaitForAddressesUnderATightRate(t *testing.T) {
	const services = 10
	r := newRig(t)
	for i := range services {
		r.CreateService(fmt.Sprint("web-", i))
	}
	r.start("--kube-api-qps=5", "--kube-api-burst=1", "--concurrent-service-syncs=16")
	isEvent := func(w harness.Request) bool { return strings.Contains(w.Path, "/events") }
	becomes(t, "an event was sent", func() bool { return slices.ContainsFunc(r.daemon.Writes(), isEvent) }, true)
	equal(t, "patches before the first event", slices.IndexFunc(r.daemon.Writes(), isEvent), 2*services)
}
