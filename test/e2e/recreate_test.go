package e2e

import (
	"testing"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestOldLoadBalancerGoesBeforeTheNewIsMade(t *testing.T) {
	r := newRig(t)
	r.start()
	old := r.serve("web")
	failing := r.cloud.Inject(remove, "web", fakecloud.Fail, "dependency violation")
	r.frozen(func() {
		r.ForceDeleteService("web")
		r.CreateService("web")
	})
	for _, call := range r.waitCalls("web", remove, 4) {
		equal(t, "the UID deleted", call.Service.UID, old.UID)
	}
	equal(t, "ensures while the old one stands", len(r.cloud.Calls("web", ensure)), 1)
	equal(t, "the new Service's address", r.address("web"), "")
	r.waitWarning("web", "DeleteLoadBalancerFailed", "dependency violation")

	failing.End()
	web := r.WaitReason("web", "Ready")
	r.waitBalancer("web", func(b fakecloud.Balancer) error { return differs("the UID served", b.Service.UID, web.UID) })
	equal(t, "the address", addressOf(web), r.cloud.Balancers("web")[0].Address)
}

func TestFailedDeletesOfSeveralNamesakesAreAllRemembered(t *testing.T) {
	r := newRig(t)
	r.start()
	r.serve("web")
	failing := r.cloud.Inject(remove, "web", fakecloud.Fail, "dependency violation")
	for range 2 {
		r.frozen(func() {
			r.ForceDeleteService("web")
			r.CreateService("web")
		})
		r.waitMoreCalls("web", remove, 2)
	}
	r.DeleteService("web")
	r.waitMoreCalls("web", remove, 2)
	failing.End()
	r.WaitGone("web")
	r.waitNoBalancer("web")
}

func TestOldAddressNeverLandsOnTheNewService(t *testing.T) {
	r := newRig(t)
	creation, deletion := r.cloud.Block(ensure, "web"), r.cloud.Block(remove, "web")
	r.start()
	r.CreateService("web")
	r.waitCalls("web", ensure, 1)
	r.ForceDeleteService("web")
	r.CreateService("web")

	creation.End()
	r.waitCalls("web", remove, 1)
	stale := r.cloud.Balancers("web")[0].Address
	equal(t, "the new Service's address", r.address("web"), "")
	deletion.End()
	if address := addressOf(r.WaitReason("web", "Ready")); address == stale {
		t.Errorf("the new Service has the old address %s", address)
	}
	r.settle()
	r.wantCloudWrites("web", ensure, remove, ensure)
	r.wantWarnings("web")
}
