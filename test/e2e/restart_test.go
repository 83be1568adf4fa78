package e2e

import (
	"fmt"
	"testing"
)

func TestRestartEnsuresOnceAndWritesNothing(t *testing.T) {
	r := newRig(t)
	r.start()
	names := []string{"web-1", "web-2", "web-3"}
	for _, name := range names {
		r.serve(name)
	}
	r.daemon.Kill()

	r.start("--lb-verify-period=100ms")
	for _, name := range names {
		r.waitCalls(name, ensure, 2)
		r.waitMoreCalls(name, get, 2)
	}
	equal(t, "API writes", r.daemon.Writes(), nil)
	for _, name := range names {
		r.wantCloudWrites(name, ensure, ensure)
	}
}

func TestRestartCatchesUpWithWhatItMissed(t *testing.T) {
	r := newRig(t)
	r.start()
	for _, name := range []string{"edited", "retyped", "deleted", "stripped"} {
		r.serve(name)
	}
	destroyed := r.serve("destroyed")
	creation := r.cloud.Block(ensure, "half-made")
	r.CreateService("half-made")
	r.waitCalls("half-made", ensure, 1)
	r.daemon.Kill()

	creation.End()
	r.EditService("edited", onPort(9090))
	r.EditService("retyped", toClusterIP)
	r.DeleteService("deleted")
	r.EditService("stripped", heldBy())
	r.cloud.Destroy(destroyed.UID)
	r.CreateService("new")
	r.EditNode("worker-1", cordoned)

	r.start()
	r.WaitGone("deleted")
	r.waitFinalizers("retyped")
	r.waitPort("edited", 9090)
	live := []string{"edited", "stripped", "destroyed", "half-made", "new"}
	for _, name := range live {
		r.waitBackends(name, "worker-2", "worker-3")
		r.waitAddress(name, r.cloud.Balancers(name)[0].Address)
		r.waitFinalizers(name, finalizer)
		r.WaitReason(name, "Ready")
	}
	equal(t, "load balancers", len(r.cloud.Balancers("*")), len(live))
}

// serveMany returns the names of count new Services.
func (r *rig) serveMany(prefix string, count int) (names []string) {
	r.t.Helper()
	for i := range count {
		names = append(names, fmt.Sprint(prefix, "-", i))
		r.CreateService(names[i])
	}
	for _, name := range names {
		r.WaitReason(name, "Ready")
	}
	return names
}
