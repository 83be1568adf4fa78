package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestPermanentErrorIsTriedOnce(t *testing.T) {
	t.Parallel()
	for _, fault := range []fakecloud.Fault{fakecloud.Reject, fakecloud.RejectByMethod} {
		t.Run(string(fault), func(t *testing.T) {
			r := newRig(t)
			rejecting := r.cloud.Inject(ensure, "web", fault, "port 8080 is reserved")
			r.start("--lb-verify-period=100ms")
			r.CreateService("web")
			rejected := conditionOf(r.WaitReason("web", "Rejected"))
			equal(t, "the condition", rejected.Status, metav1.ConditionFalse)
			contains(t, rejected.Message, "port 8080 is reserved")

			r.serve("healthy")
			r.EditNode("worker-1", cordoned)
			r.waitBackends("healthy", "worker-2", "worker-3")
			r.waitMoreCalls("healthy", get, 2)
			r.outlastRetries()
			r.wantCloudWrites("web", ensure)
			r.wantWarnings("web", "SyncLoadBalancerFailed")

			r.daemon.Kill()
			r.start()
			r.waitCalls("web", ensure, 2)
			r.outlastRetries()
			r.wantCloudWrites("web", ensure, ensure)

			rejecting.End()
			r.EditService("web", onPort(9090))
			r.WaitReason("web", "Ready")
		})
	}
}

func TestRejectedEditKeepsServingAndFollowingNodes(t *testing.T) {
	r := newRig(t)
	r.start()
	address := addressOf(r.serve("web"))
	r.cloud.Inject(ensure, "web", fakecloud.Reject, "port 25 is reserved")
	r.EditService("web", onPort(25))
	r.WaitReason("web", "Rejected")
	lastUpdatesPort := func() int32 {
		calls := r.cloud.Calls("web", update)
		return calls[len(calls)-1].Service.Spec.Ports[0].Port
	}

	r.EditNode("worker-1", cordoned)
	r.waitBackends("web", "worker-2", "worker-3")
	equal(t, "the port of the last Service applied", lastUpdatesPort(), 8080)
	equal(t, "ensures", len(r.cloud.Calls("web", ensure)), 2)

	r.daemon.Kill()
	r.start()
	r.waitCalls("web", ensure, 3)
	r.EditNode("worker-2", cordoned)
	r.waitBackends("web", "worker-3")
	equal(t, "the port after a restart", lastUpdatesPort(), 25)
	r.settle()
	web := r.Service("web")
	equal(t, "the address", addressOf(web), address)
	equal(t, "the reason", conditionOf(web).Reason, "Rejected")
}

func TestRejectedUpdateHoldsOnlyForThoseNodes(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	rejecting := r.cloud.Inject(update, "web", fakecloud.Reject, "too many backends")
	r.addNode("worker-4")
	r.waitWarning("web", "UpdateLoadBalancerFailed", "too many backends")
	r.WaitReason("web", "Rejected")
	rejecting.End()
	r.outlastRetries()
	r.wantCloudWrites("web", ensure, update)

	r.deleteNode("worker-1")
	r.waitBackends("web", "worker-2", "worker-3", "worker-4")
	r.WaitReason("web", "Ready")
}

func TestOtherErrorsAreRetriedAndKeepTheAddress(t *testing.T) {
	r := newRig(t)
	r.start()
	address := addressOf(r.serve("web"))
	for _, step := range []struct {
		operation fakecloud.Operation
		warning   string
		provoke   func()
	}{
		{ensure, "SyncLoadBalancerFailed", func() { r.EditService("web", onPort(9090)) }},
		{update, "UpdateLoadBalancerFailed", func() { r.EditNode("worker-1", cordoned) }},
	} {
		failing := r.cloud.Inject(step.operation, "web", fakecloud.Fail, "internal error")
		step.provoke()
		r.waitWarning("web", step.warning, "internal error")
		web := r.WaitReason("web", "ProviderError")
		contains(t, conditionOf(web).Message, "internal error")
		equal(t, "the address", addressOf(web), address)
		r.waitMoreCalls("web", step.operation, 2)
		failing.End()
		r.WaitReason("web", "Ready")
	}
	r.waitPort("web", 9090)
	r.waitBackends("web", "worker-2", "worker-3")
}

func TestBackoffGrows(t *testing.T) {
	r := newRig(t)
	r.cloud.Inject(ensure, "failing", fakecloud.Fail, "internal error")
	r.start("--lb-max-retry-delay=1h")
	r.settle()
	began := time.Now()
	r.CreateService("failing")
	r.waitCalls("failing", ensure, 4)
	// A slow machine only makes this longer.
	if spent := time.Since(began); spent < time.Second {
		t.Errorf("four attempts took only %s", spent)
	}
}

func TestRetryErrorMeansInProgressOnEveryCall(t *testing.T) {
	const polls = 10 // with backoff, so many would outlast the test's patience
	r := newRig(t)
	r.start("--lb-max-retry-delay=1h")
	r.settle()
	inProgress := func(operation fakecloud.Operation, provoke func()) *fakecloud.Rule {
		rule := r.cloud.Inject(operation, "web", fakecloud.InProgress, "waiting for the cloud")
		began := time.Now()
		provoke()
		r.waitCalls("web", operation, polls+1)
		if spent := time.Since(began); spent < polls*fakecloud.RetryAfter {
			t.Errorf("%s was polled %d times in only %s", operation, polls, spent)
		}
		return rule
	}

	rule := inProgress(ensure, func() { r.CreateService("web") })
	equal(t, "the reason", conditionOf(r.Service("web")).Reason, "Provisioning")
	rule.End()
	r.WaitReason("web", "Ready")
	inProgress(update, func() { r.EditNode("worker-1", cordoned) }).End()
	r.waitBackends("web", "worker-2", "worker-3")
	inProgress(remove, func() { r.DeleteService("web") }).End()
	r.WaitGone("web")
	r.settle()
	r.wantWarnings("web")
}

func TestDeletionNeverGivesUp(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	rejecting := r.cloud.Inject(remove, "web", fakecloud.Reject, "deletion protection is on")
	r.DeleteService("web")
	r.waitWarning("web", "DeleteLoadBalancerFailed", "deletion protection is on")
	r.waitCalls("web", remove, 4)
	equal(t, "the finalizers", r.Service("web").Finalizers, []string{finalizer})
	rejecting.End()
	r.WaitGone("web")
	r.waitNoBalancer("web")
}
