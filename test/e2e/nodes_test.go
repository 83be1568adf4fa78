package e2e

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
)

const (
	masterRole       = "node-role.kubernetes.io/master"
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
)

func TestNodeLeavesAndReturnsWithItsReason(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	for reason, edit := range map[string]func(*v1.Node){
		"master label":        labelled(masterRole, ""),
		"control-plane label": labelled(controlPlaneRole, ""),
		"master taint":        tainted(masterRole, v1.TaintEffectNoSchedule),
		"control-plane taint": tainted(controlPlaneRole, v1.TaintEffectNoSchedule),
		"Ready is False":      readiness(v1.ConditionFalse),
		"Ready is Unknown":    readiness(v1.ConditionUnknown),
		"Ready is missing":    func(n *v1.Node) { n.Status.Conditions = nil },
		"NoSchedule":          tainted("dedicated", v1.TaintEffectNoSchedule),
		"NoExecute":           tainted("dedicated", v1.TaintEffectNoExecute),
		"cordon":              cordoned,
		"exclusion label":     labelled(v1.LabelNodeExcludeBalancers, ""),
	} {
		t.Log(reason)
		r.EditNode("worker-1", edit)
		r.waitBackends("web", "worker-2", "worker-3")
		r.EditNode("worker-1", repaired)
		r.waitBackends("web", workers...)
	}

	r.EditNode("worker-1", func(n *v1.Node) { n.Finalizers = []string{"example.com/drain"} })
	r.deleteNode("worker-1")
	r.waitBackends("web", "worker-2", "worker-3")
	r.deleteNode("worker-2")
	r.waitBackends("web", "worker-3")
	equal(t, "ensures", len(r.cloud.Calls("web", ensure)), 1)
}

func TestCreationAndUpdateChooseTheSameNodes(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("before")
	r.addNode("old-master", labelled(masterRole, ""))
	r.addNode("unready", readiness(v1.ConditionUnknown))
	r.addNode("dedicated", tainted("gpu", v1.TaintEffectNoExecute))
	r.addNode("draining", cordoned)
	r.addNode("excluded", labelled(v1.LabelNodeExcludeBalancers, "true"))
	r.addNode("not-excluded", labelled(v1.LabelNodeExcludeBalancers, "false"))
	r.addNode("reluctant", tainted("spot", v1.TaintEffectPreferNoSchedule))
	want := append([]string{"not-excluded", "reluctant"}, workers...)
	r.waitBackends("before", want...)

	r.serve("after")
	equal(t, "the nodes of a creation", r.cloud.Calls("after", ensure)[0].NodeNames(), want)
}

func TestLocalTrafficIgnoresCordonsAndTaints(t *testing.T) {
	r := newRig(t)
	r.addNode("tainted-master", tainted(masterRole, v1.TaintEffectNoSchedule))
	r.start()
	r.serve("cluster")
	r.serve("local", localTraffic)
	r.EditNode("worker-1", cordoned)
	r.EditNode("worker-2", tainted("dedicated", v1.TaintEffectNoExecute))
	r.waitBackends("cluster", "worker-3")
	r.settle()
	r.waitBackends("local", workers...)
	r.wantCloudWrites("local", ensure)

	r.EditNode("worker-1", readiness(v1.ConditionFalse))
	r.waitBackends("local", "worker-2", "worker-3")
}

func lostContact(n *v1.Node) {
	readiness(v1.ConditionUnknown)(n)
	tainted(v1.TaintNodeUnreachable, v1.TaintEffectNoSchedule)(n)
	tainted(v1.TaintNodeNotReady, v1.TaintEffectNoExecute)(n)
}

func TestFlapWithinTheGraceCostsNoCall(t *testing.T) {
	r := newRig(t)
	r.start("--lb-unready-grace=1h")
	r.serve("web")
	r.addNode("never-ready", readiness(v1.ConditionFalse))
	r.EditNode("worker-1", lostContact)
	r.settleNodes()
	// Kubernetes lifts the taints a moment after the node is Ready again.
	r.EditNode("worker-1", readiness(v1.ConditionTrue))
	r.settleNodes()
	r.EditNode("worker-1", repaired)
	r.settleNodes()
	r.wantCloudWrites("web", ensure)

	r.EditNode("worker-1", lostContact)
	r.EditNode("worker-1", cordoned)
	r.waitBackends("web", "worker-2", "worker-3")
}

func TestUnreadyNodeLeavesWhenTheGraceEnds(t *testing.T) {
	r := newRig(t)
	r.start("--lb-unready-grace=500ms")
	r.serve("web")
	r.EditNode("worker-1", lostContact)
	r.waitBackends("web", "worker-2", "worker-3")
}

func TestToleratedTaintsAndMastersAreBackends(t *testing.T) {
	r := newRig(t)
	r.EditNode("worker-1", tainted("spot", v1.TaintEffectNoSchedule))
	r.EditNode("worker-2", tainted("broken", v1.TaintEffectNoSchedule))
	r.start("--lb-tolerate-taints=gpu, spot:NoSchedule,", "--lb-include-control-plane")
	r.serve("web")
	r.waitBackends("web", "control-plane", "worker-1", "worker-3")
}

func TestNodeSelectorNarrowsOneService(t *testing.T) {
	r := newRig(t)
	r.editNodes([]string{"control-plane", "worker-1"}, labelled("pool", "edge"))
	r.start()
	r.serve("all")
	r.serve("edge", annotated(nodeSelector, "pool=edge"))
	r.waitBackends("edge", "worker-1")
	r.EditNode("worker-2", labelled("pool", "edge"))
	r.waitBackends("edge", "worker-1", "worker-2")
	r.EditService("edge", annotated(nodeSelector, "pool notin (edge)"))
	r.waitBackends("edge", "worker-3")

	r.EditService("edge", annotated(nodeSelector, "pool in edge"))
	contains(t, conditionOf(r.WaitReason("edge", "Rejected")).Message, nodeSelector)
	r.settle()
	equal(t, "the backends under a bad selector", r.cloud.Balancers("edge")[0].Backends, []string{"worker-3"})
	r.wantCloudWrites("all", ensure)
}

func TestSameNodesGivesEveryServiceOneSet(t *testing.T) {
	r := newRig(t)
	r.EditNode("worker-1", cordoned)
	r.start("--lb-same-nodes")
	r.serve("plain")
	r.serve("local", localTraffic)
	r.serve("selective", annotated(nodeSelector, v1.LabelHostname+"=worker-2"))
	for _, name := range []string{"plain", "local", "selective"} {
		r.waitBackends(name, "worker-2", "worker-3")
	}
}

func TestBurstOfNodesCostsOneUpdate(t *testing.T) {
	r := newRig(t)
	r.start("--lb-node-settle=1s")
	r.serve("web")
	joining := []string{"new-1", "new-2", "new-3", "new-4", "new-5", "new-6"}
	r.frozen(func() {
		for _, name := range joining {
			r.addNode(name)
		}
	})
	r.waitBackends("web", slices.Concat(joining, workers)...)
	r.settle()
	r.wantCloudWrites("web", ensure, update)
}
