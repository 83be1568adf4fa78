package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestStrippedFinalizerIsPutBack(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	for range 2 {
		r.EditService("web", heldBy())
		r.waitFinalizers("web", finalizer)
		equal(t, "the reason", conditionOf(r.Service("web")).Reason, "Ready")
	}
	r.settle()
	r.wantCloudWrites("web", ensure)
}

func TestVanishedServiceIsDeletedFromTheLastObjectSeen(t *testing.T) {
	r := newRig(t)
	r.start()
	web := r.serve("web", annotated("example.com/scheme", "internal"))
	r.frozen(func() { r.ForceDeleteService("web") })
	r.waitNoBalancer("web")
	deleted := r.cloud.Calls("web", remove)[0].Service
	equal(t, "the annotations", deleted.Annotations, web.Annotations)
	equal(t, "the spec", deleted.Spec, web.Spec)
}

func TestServiceThatVanishesWhileItsDeleteFailsIsNotForgotten(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	failing := r.cloud.Inject(remove, "web", fakecloud.Fail, "dependency violation")
	r.DeleteService("web")
	r.waitCalls("web", remove, 2)
	r.ForceDeleteService("web")
	r.WaitGone("web")
	r.waitMoreCalls("web", remove, 3)
	failing.End()
	r.waitNoBalancer("web")
}

func TestDeleteIsCalledWhateverGetSays(t *testing.T) {
	r := newRig(t)
	r.start()
	faults := map[string]fakecloud.Fault{"absent": fakecloud.Nothing, "failing": fakecloud.Fail}
	for name, fault := range faults {
		r.cloud.Inject(get, name+"-*", fault, "internal error")
		r.serve(name + "-live")
		r.serve(name + "-down")
		r.DeleteService(name + "-live")
		r.WaitGone(name + "-live")
	}
	r.daemon.Kill()
	for name := range faults {
		// As the stock controller leaves it: only the finalizer speaks for the load balancer.
		r.editStatus(name+"-down", func(s *v1.ServiceStatus) { s.Conditions = nil })
		r.DeleteService(name + "-down")
	}
	r.start()
	for name := range faults {
		r.WaitGone(name + "-down")
	}
	equal(t, "load balancers left", len(r.cloud.Balancers("*")), 0)
}

func TestTypeChangeCleansUpWithTheLastServiceApplied(t *testing.T) {
	r := newRig(t)
	r.start()
	web := r.serve("web", annotated("example.com/scheme", "internal"))
	r.EditService("web", func(s *v1.Service) { s.Spec.Type, s.Annotations = v1.ServiceTypeNodePort, nil })
	r.waitFinalizers("web")
	equal(t, "the status", r.Service("web").Status, v1.ServiceStatus{})
	r.wantCloudWrites("web", ensure, remove)
	deleted := r.waitCalls("web", remove, 1)[0].Service
	equal(t, "the annotations", deleted.Annotations, web.Annotations)
	equal(t, "the spec", deleted.Spec, web.Spec)
}

func TestServiceHeldBySomeoneElseIsDeletedOnceAndLeftAlone(t *testing.T) {
	const theirs = "example.com/backup"
	r := newRig(t)
	r.CreateService("never-ours", heldBy(theirs))
	r.DeleteService("never-ours")
	r.start()
	r.serve("orderly", heldBy(theirs))
	r.serve("stripped", heldBy(theirs))
	r.DeleteService("orderly")
	r.frozen(func() {
		r.EditService("stripped", heldBy(theirs))
		r.DeleteService("stripped")
	})
	names, patches := []string{"orderly", "stripped"}, map[string]int{}
	for _, name := range names {
		r.waitNoBalancer(name)
		r.waitFinalizers(name, theirs)
	}
	r.settle()
	for _, name := range names {
		patches[name] = len(r.patches(name))
		r.EditService(name, onPort(9090))
	}
	r.EditNode("worker-1", cordoned)
	r.settleNodes()
	for _, name := range names {
		equal(t, "patches of "+name, len(r.patches(name)), patches[name])
	}

	r.daemon.Kill()
	r.start()
	r.settle()
	for _, name := range names {
		equal(t, "patches after a restart", len(r.patches(name)), 0)
		r.wantCloudWrites(name, ensure, remove)
		r.wantWarnings(name)
	}
	r.wantCloudWrites("never-ours")
	equal(t, "the events of a Service never served", r.story("never-ours"), nil)
}
