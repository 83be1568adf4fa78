package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestChangesDuringACallWaitForItAndAreNotLost(t *testing.T) {
	r := newRig(t)
	creation := r.cloud.Block(ensure, "web")
	r.start()
	r.CreateService("web")
	r.waitCalls("web", ensure, 1)
	r.addNode("worker-4")
	r.settleNodes()
	r.wantCloudWrites("web", ensure)
	following := r.cloud.Block(update, "web")
	creation.End()

	r.waitCalls("web", update, 1)
	r.EditService("web", onPort(9001))
	r.EditService("web", onPort(9002))
	r.deleteNode("worker-1")
	r.settleNodes()
	r.wantCloudWrites("web", ensure, update)
	following.End()
	r.waitPort("web", 9002)
	r.settle()
	r.wantCloudWrites("web", ensure, update, ensure)
	equal(t, "the nodes of the last call", r.cloud.Calls("web", ensure)[1].NodeNames(), []string{"worker-2", "worker-3", "worker-4"})
}

// Each change is undone while its call fails, so that the wish is again what was
// last confirmed, and only doubt calls for another call.
func TestCloudIsUnknownAfterAFailedCall(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")

	lost := r.cloud.Inject(update, "web", fakecloud.LostAnswer, "connection reset")
	r.EditNode("worker-1", cordoned)
	r.waitBackends("web", "worker-2", "worker-3")
	failing := r.cloud.Inject(update, "web", fakecloud.Fail, "internal error")
	lost.End()
	r.EditNode("worker-1", repaired)
	r.settleNodes()
	failing.End()
	r.waitBackends("web", workers...)
	r.WaitReason("web", "Ready")

	lost = r.cloud.Inject(ensure, "web", fakecloud.LostAnswer, "connection reset")
	r.EditService("web", onPort(9090))
	r.waitPort("web", 9090)
	r.EditService("web", onPort(8080))
	r.waitPort("web", 8080)
	lost.End()
	r.WaitReason("web", "Ready")

	r.cloud.Inject(remove, "web", fakecloud.LostAnswer, "connection reset")
	r.EditService("web", toClusterIP)
	r.waitNoBalancer("web")
	r.EditService("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
	r.waitBackends("web", workers...)
	r.waitAddress("web", r.cloud.Balancers("web")[0].Address)
}

func TestCreationWithALostAnswerIsStillDeleted(t *testing.T) {
	r := newRig(t)
	r.cloud.Inject(ensure, "web", fakecloud.LostAnswer, "connection reset")
	r.start()
	r.CreateService("web")
	r.WaitReason("web", "ProviderError")
	r.waitBackends("web", workers...)
	r.DeleteService("web")
	r.WaitGone("web")
	equal(t, "load balancers left", len(r.cloud.Balancers("web")), 0)
}

func TestHungCallsHoldUpNobodyElse(t *testing.T) {
	r := newRig(t)
	hanging := r.cloud.Block(ensure, "hung-*")
	r.start("--lb-call-timeout=1s", "--concurrent-service-syncs=2")
	names := []string{"hung-1", "hung-2"}
	for _, name := range names {
		r.CreateService(name, annotated(fakecloud.DeafAnnotation, ""))
	}
	for _, name := range names {
		r.waitWarning(name, "SyncLoadBalancerFailed", "--lb-call-timeout")
		r.WaitReason(name, "ProviderError")
	}
	r.outlastRetries()
	r.wantCloudWrites("hung-*", ensure, ensure)

	hanging.End()
	for _, name := range names {
		r.WaitReason(name, "Ready")
		r.wantCloudWrites(name, ensure, ensure)
	}
}

func TestDeadlineCancelsACallThatListens(t *testing.T) {
	r := newRig(t)
	hanging := r.cloud.Block(ensure, "web")
	r.start("--lb-call-timeout=300ms")
	r.CreateService("web")
	r.waitWarning("web", "SyncLoadBalancerFailed", "--lb-call-timeout")
	r.waitCalls("web", ensure, 2)
	becomes(t, "the first call was cancelled", func() bool { return r.cloud.Calls("web", ensure)[0].Cancelled }, true)
	hanging.End()
	r.WaitReason("web", "Ready")
}

func TestPanicOrNilStatusFailsOnlyThatService(t *testing.T) {
	r := newRig(t)
	r.start("--lb-verify-period=100ms")
	for _, name := range []string{"in-get", "in-update", "in-delete"} {
		r.serve(name)
	}
	rules := []*fakecloud.Rule{
		r.cloud.Inject(get, "in-get", fakecloud.Panic, "index out of range"),
		r.cloud.Inject(ensure, "in-ensure", fakecloud.Panic, "index out of range"),
		r.cloud.Inject(update, "in-update", fakecloud.Panic, "index out of range"),
		r.cloud.Inject(remove, "in-delete", fakecloud.Panic, "index out of range"),
		r.cloud.Inject(ensure, "nil-status", fakecloud.Nothing, ""),
	}
	r.CreateService("in-ensure")
	r.CreateService("nil-status")
	r.DeleteService("in-delete")
	r.EditNode("worker-1", cordoned)
	r.waitWarning("in-ensure", "SyncLoadBalancerFailed", "index out of range")
	r.waitWarning("in-update", "UpdateLoadBalancerFailed", "index out of range")
	r.waitWarning("in-delete", "DeleteLoadBalancerFailed", "index out of range")
	r.waitWarning("nil-status", "SyncLoadBalancerFailed", "status")
	r.WaitReason("nil-status", "ProviderError")
	r.waitMoreCalls("in-get", get, 2)
	r.serveMany("healthy", 1)

	for _, rule := range rules {
		rule.End()
	}
	r.WaitGone("in-delete")
	for _, name := range []string{"in-get", "in-ensure", "in-update", "nil-status"} {
		r.WaitReason(name, "Ready")
		r.waitBackends(name, "worker-2", "worker-3")
	}
}
