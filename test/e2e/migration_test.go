package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestStockToBallastAndBackRecreatesNothing(t *testing.T) {
	r := newRig(t)
	r.addNode("unready", readiness(v1.ConditionFalse))
	r.addNode("draining", cordoned)
	r.addNode("dedicated", tainted("gpu", v1.TaintEffectNoSchedule))
	r.addNode("excluded", labelled(v1.LabelNodeExcludeBalancers, ""))
	r.addNode("scaled-down", tainted("ToBeDeletedByClusterAutoscaler", v1.TaintEffectNoSchedule))
	addresses := map[string]string{}
	var stockNodes []string
	wantUnmoved := func() {
		t.Helper()
		for name, address := range addresses {
			equal(t, "the address of "+name, r.address(name), address)
			equal(t, "the finalizers of "+name, r.Service(name).Finalizers, []string{finalizer})
			equal(t, "deletes of "+name, len(r.cloud.Calls(name, remove)), 0)
			equal(t, "the backends of "+name, r.cloud.Balancers(name)[0].Backends, stockNodes)
		}
	}

	r.startStock()
	for name, edit := range map[string]func(*v1.Service){"web": onPort(80), "local": localTraffic, "doomed": onPort(80)} {
		r.CreateService(name, edit)
		r.WaitEvent(name, "EnsuredLoadBalancer", "")
		addresses[name] = r.cloud.Balancers(name)[0].Address
		r.waitAddress(name, addresses[name]) // the stock controller's event comes first
	}
	stockNodes = r.cloud.Balancers("web")[0].Backends
	r.daemon.Kill()

	r.start("--lb-node-policy=stable")
	for name := range addresses {
		r.WaitReason(name, "Ready")
	}
	addresses["born-here"] = addressOf(r.serve("born-here"))
	wantUnmoved()
	r.DeleteService("doomed")
	r.WaitGone("doomed")
	r.waitNoBalancer("doomed")
	delete(addresses, "doomed")
	r.daemon.Kill()

	ensures := map[string]int{}
	for name := range addresses {
		ensures[name] = len(r.cloud.Calls(name, ensure))
	}
	r.startStock()
	for name := range addresses {
		r.waitCalls(name, ensure, ensures[name]+1)
	}
	r.CreateService("sentinel")
	r.WaitEvent("sentinel", "EnsuredLoadBalancer", "")
	wantUnmoved()
	for name := range addresses {
		r.DeleteService(name)
		r.WaitGone(name)
		r.waitNoBalancer(name)
	}
}
