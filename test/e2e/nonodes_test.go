package e2e

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func portErrors(service *v1.Service) map[int32]string {
	marks := map[int32]string{}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		for _, port := range ingress.Ports {
			if port.Error != nil {
				marks[port.Port] = *port.Error
			}
		}
	}
	return marks
}

func TestNoNodesHoldsTheAddressAndSaysWhy(t *testing.T) {
	const census = "0/5 nodes: 1 control-plane, 3 not ready, 1 tainted"
	r := newRig(t)
	r.addNode("worker-4", tainted("dedicated", v1.TaintEffectNoSchedule))
	r.start()
	before := r.serve("web", func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "tls", Port: 8443}) })

	r.editNodes(workers, readiness(v1.ConditionFalse))
	r.waitWarning("web", "UnAvailableLoadBalancer", census)
	web := r.WaitReason("web", "NoEligibleNodes")
	equal(t, "the condition", conditionOf(web).Status, metav1.ConditionFalse)
	contains(t, conditionOf(web).Message, census)
	equal(t, "the address", addressOf(web), addressOf(before))
	equal(t, "the ports' errors", portErrors(web), map[int32]string{8080: portError, 8443: portError})
	r.waitBackends("web", "worker-1", "worker-2", "worker-3", "worker-4")

	r.EditNode("worker-1", labelled(v1.LabelNodeExcludeBalancers, "true"))
	r.EditNode("worker-2", func(n *v1.Node) { n.Finalizers = []string{"example.com/drain"} })
	r.deleteNode("worker-2")
	r.waitBackends("web", "worker-3", "worker-4")
	for _, call := range r.cloud.Calls("web", ensure, update) {
		if len(call.Nodes) == 0 {
			t.Errorf("an %s emptied the load balancer", call.Operation)
		}
	}

	r.EditNode("worker-3", repaired)
	equal(t, "the status afterwards", r.WaitReason("web", "Ready").Status.LoadBalancer, before.Status.LoadBalancer)
	r.settleNodes()
	r.waitBackends("web", "worker-3", "worker-4") // for 30 seconds more
}

func TestNoNodesEmptiesOrWithdraws(t *testing.T) {
	t.Parallel()
	for mode, keepsAddress := range map[string]bool{"empty": true, "withdraw": false} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t)
			r.start("--lb-on-no-nodes=" + mode)
			before := r.serve("web")
			r.editNodes(workers, cordoned)
			r.waitWarning("web", "UnAvailableLoadBalancer", "0/4 nodes")
			r.waitBackends("web")
			equal(t, "the status has an address", addressOf(r.WaitReason("web", "NoEligibleNodes")) != "", keepsAddress)

			r.EditNode("worker-2", repaired)
			equal(t, "the status afterwards", r.WaitReason("web", "Ready").Status.LoadBalancer, before.Status.LoadBalancer)
			r.waitBackends("web", "worker-2")
		})
	}
}

func TestNewServiceWithNoNodesIsAskedOnceAndNeedsNoBackoff(t *testing.T) {
	r := newRig(t)
	r.editNodes(workers, cordoned)
	refusals := []*fakecloud.Rule{
		r.cloud.Inject(ensure, "failed", fakecloud.Fail, "no hosts"),
		r.cloud.Inject(ensure, "refused", fakecloud.Reject, "no hosts"),
	}
	r.cloud.Inject(ensure, "elsewhere", fakecloud.Elsewhere, "")
	r.start("--lb-max-retry-delay=1h")
	r.CreateService("elsewhere")
	names := []string{"accepted", "failed", "refused"}
	for _, name := range names {
		r.CreateService(name)
		r.waitWarning(name, "UnAvailableLoadBalancer", "0/4 nodes")
		r.WaitReason(name, "NoEligibleNodes")
	}
	r.waitCalls("elsewhere", ensure, 1)
	r.WaitReason("elsewhere", "")
	r.settle(localTraffic)
	r.wantWarnings("elsewhere")
	for _, name := range names {
		r.wantCloudWrites(name, ensure)
		r.wantWarnings(name, "UnAvailableLoadBalancer")
		equal(t, "the last resort of a Service with no address", r.cloud.Calls(name, ensure)[0].NodeNames(), nil)
	}

	for _, refusal := range refusals {
		refusal.End()
	}
	r.EditNode("worker-1", repaired)
	for _, name := range names {
		equal(t, "the ports' errors", portErrors(r.WaitReason(name, "Ready")), nil)
		r.waitBackends(name, "worker-1")
	}
}

func TestNoNodesIsNotNewsAfterARestart(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	r.editNodes(workers, cordoned)
	r.WaitReason("web", "NoEligibleNodes")
	r.waitBackends("web", workers...)
	r.settle(localTraffic)
	story := r.story("web")

	r.daemon.Kill()
	r.start()
	equal(t, "the last resort after a restart", r.waitCalls("web", ensure, 2)[1].NodeNames(), workers)
	r.settle(localTraffic)
	equal(t, "patches", len(r.patches("web")), 0)
	equal(t, "the events", r.story("web"), story)
}

func TestMassUnreadinessIsHeldAcrossARestart(t *testing.T) {
	r := newRig(t)
	all := slices.Concat(workers, []string{"worker-4", "worker-5", "worker-6"})
	for _, name := range all[len(workers):] {
		r.addNode(name)
	}
	r.start()
	r.serve("web")
	r.daemon.Kill()
	r.editNodes(all[1:], func(n *v1.Node) {
		readiness(v1.ConditionUnknown)(n)
		n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(n.CreationTimestamp.Add(time.Minute))
	})
	r.addNode("worker-7", readiness(v1.ConditionFalse))

	r.start()
	r.waitWarning("web", "HoldingUnreadyNodes", "5 of 6 backends")
	equal(t, "the nodes after the restart", r.waitCalls("web", ensure, 2)[1].NodeNames(), all)
	r.daemon.Kill()
	r.start("--lb-mass-unready-share=off")
	r.waitBackends("web", "worker-1")
}
