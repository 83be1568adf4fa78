package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/test/e2e/fakecloud"
	"github.com/ballast/ballast/test/harness"
)

func TestWipedStatusIsRestoredWithOneWrite(t *testing.T) {
	r := newRig(t)
	r.start()
	web := r.serve("web")
	for _, damage := range []func(*v1.ServiceStatus){
		func(s *v1.ServiceStatus) { s.LoadBalancer = v1.LoadBalancerStatus{} },
		func(s *v1.ServiceStatus) { *s = v1.ServiceStatus{} },
	} {
		patches := len(r.patches("web"))
		r.editStatus("web", damage)
		r.waitAddress("web", addressOf(web))
		r.settle()
		equal(t, "patches", len(r.patches("web")), patches+1)
		equal(t, "the reason", conditionOf(r.Service("web")).Reason, "Ready")
	}
}

func TestConsoleChangesAreFoundWithAPlainProvider(t *testing.T) {
	r := newRig(t)
	r.startSecure("--lb-verify-period=100ms")
	web := r.serve("web")
	r.cloud.Destroy(web.UID)
	r.waitWarning("web", "DriftedLoadBalancer", "missing")
	r.waitBackends("web", workers...)
	r.waitAddress("web", r.cloud.Balancers("web")[0].Address)

	r.cloud.Readdress(web.UID, "127.9.9.9")
	r.waitWarning("web", "DriftedLoadBalancer", "127.9.9.9")
	r.waitAddress("web", "127.9.9.9")
	r.waitMoreCalls("web", get, 3)
	r.wantCloudWrites("web", ensure, ensure, ensure)
	r.waitMetric("ballast_drift_repairs_total", 2)
}

func TestFailingChecksAreReportedAndChangeNothing(t *testing.T) {
	r := newRig(t)
	r.start("--lb-verify-period=100ms")
	web := r.serve("web")
	r.waitMoreCalls("web", get, 3)
	r.cloud.Inject(get, "web", fakecloud.Fail, "load balancer not found")
	r.waitWarning("web", "CheckLoadBalancerFailed", "load balancer not found")
	r.waitMoreCalls("web", get, 3)
	r.settle()
	r.wantCloudWrites("web", ensure)
	equal(t, "the resourceVersion", r.Service("web").ResourceVersion, web.ResourceVersion)
	equal(t, "the events", r.story("web"), []string{"EnsuringLoadBalancer", "EnsuredLoadBalancer", "CheckLoadBalancerFailed"})
}

func TestVerifyPeriodZeroChecksNothing(t *testing.T) {
	r := newRig(t)
	r.start("--lb-verify-period=0")
	r.cloud.Destroy(r.serve("web").UID)
	r.outlastRetries()
	equal(t, "calls", len(r.cloud.Calls("web")), 1)
}

// editLocalState changes the local provider's cloud behind the controller's back.
func (r *rig) editLocalState(edit func(localproxy.State) localproxy.State) {
	r.t.Helper()
	dir := localproxy.NewDir(r.stateDir)
	unlock, err := dir.Lock(r.t.Context())
	harness.Must(r.t, err)
	defer unlock()
	harness.Must(r.t, dir.Save(edit(r.localState())))
}

func TestConsoleChangesAreFoundByThePlan(t *testing.T) {
	r := newLocalRig(t)
	r.start("--lb-verify-period=200ms")
	web := r.serve("web")
	backends := func() int {
		balancer, _ := r.localState().Find(string(web.UID))
		return len(balancer.Backends)
	}

	// The address stays, so GetLoadBalancer alone would see nothing.
	r.editLocalState(func(state localproxy.State) localproxy.State {
		balancer, _ := state.Find(string(web.UID))
		balancer.Backends = balancer.Backends[1:]
		return state.With(balancer)
	})
	r.waitWarning("web", "DriftedLoadBalancer", "worker-1")
	becomes(t, "backends", backends, len(workers))

	r.editLocalState(func(state localproxy.State) localproxy.State { return state.Without(string(web.UID)) })
	becomes(t, "backends", backends, len(workers))
	r.waitAnswers(web, "tcp", workers...)
}
