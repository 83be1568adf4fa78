package e2e

import (
	"slices"
	"testing"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

const theirAddress = "127.7.7.7"

func TestImplementedElsewhereIsLeftToItsOwner(t *testing.T) {
	t.Parallel()
	for _, fault := range []fakecloud.Fault{fakecloud.Elsewhere, fakecloud.WrappedElsewhere} {
		t.Run(string(fault), func(t *testing.T) {
			r := newRig(t)
			r.cloud.Inject(ensure, "web", fault, "")
			r.cloud.Inject(update, "web", fault, "")
			r.start("--lb-verify-period=100ms")
			r.CreateService("web", heldBy("example.com/theirs"))
			r.waitCalls("web", ensure, 1)
			r.WaitReason("web", "")
			r.waitFinalizers("web", "example.com/theirs", finalizer)
			r.publish("web", theirAddress)
			theirs := r.Service("web")

			r.editNodes(workers, cordoned)
			r.settle(localTraffic)
			r.editNodes(workers, repaired)
			r.outlastRetries()
			equal(t, "ensures", len(r.cloud.Calls("web", ensure)), 1)
			r.daemon.Kill()
			r.start()
			r.waitCalls("web", ensure, 2)
			r.settle()
			equal(t, "the resourceVersion", r.Service("web").ResourceVersion, theirs.ResourceVersion)

			r.DeleteService("web")
			r.waitFinalizers("web", "example.com/theirs")
			r.settle()
			equal(t, "the status", r.Service("web").Status, theirs.Status)
			equal(t, "deletes", len(r.cloud.Calls("web", remove)), 1)
			r.wantWarnings("web")
			for _, claim := range []string{"EnsuredLoadBalancer", "UpdatedLoadBalancer", "DeletedLoadBalancer"} {
				equal(t, claim+" was recorded", slices.Contains(r.story("web"), claim), false)
			}
		})
	}
}

func TestServiceThatMovesElsewhereLosesOurConditionAndLeaksNothing(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	r.cloud.Inject(ensure, "web", fakecloud.Elsewhere, "")
	r.EditService("web", annotated("example.com/type", "external"))
	r.WaitReason("web", "")
	r.publish("web", theirAddress)
	r.settle()
	equal(t, "the address", r.address("web"), theirAddress)
	r.DeleteService("web")
	r.WaitGone("web")
	equal(t, "load balancers left", len(r.cloud.Balancers("web")), 0)
}

func TestAnotherClassIsNeverTouched(t *testing.T) {
	r := newRig(t)
	r.start()
	r.CreateService("plain", ofClass("example.com/other"))
	// Other controllers use the stock finalizer too.
	r.CreateService("finalized", ofClass("example.com/other"), heldBy(finalizer))
	names := []string{"plain", "finalized"}
	for _, name := range names {
		r.publish(name, theirAddress)
	}
	r.EditNode("worker-1", cordoned)
	r.settleNodes()
	for _, name := range names {
		r.DeleteService(name)
	}
	r.settle()
	for _, name := range names {
		equal(t, "calls, patches and events for "+name, len(r.cloud.Calls(name))+len(r.patches(name))+len(r.Events(name)), 0)
	}
}

func TestServiceThatChangedHandsIsCleanedUp(t *testing.T) {
	r := newRig(t)
	handOver := func(name string) {
		r.EditService(name, toClusterIP) // a class can change only by way of another type
		r.EditService(name, ofClass("example.com/other"))
		r.publish(name, theirAddress)
	}
	wantCleanedUp := func(name string) {
		r.waitFinalizers(name)
		r.settle()
		service := r.Service(name)
		equal(t, "the conditions", service.Status.Conditions, nil)
		equal(t, "the address", addressOf(service), theirAddress)
		equal(t, "load balancers left", len(r.cloud.Balancers(name)), 0)
	}
	r.start()
	r.serve("while-up")
	r.serve("while-down")
	r.frozen(func() { handOver("while-up") })
	wantCleanedUp("while-up")

	r.daemon.Kill()
	handOver("while-down")
	r.start()
	wantCleanedUp("while-down")
}
