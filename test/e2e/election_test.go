package e2e

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast/ballast/test/harness"
)

var shortLease = []string{elect, "--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=250ms"}

func TestStandbyWaitsAndTakesOver(t *testing.T) {
	r := newLocalRig(t)
	leader := r.start(shortLease...)
	web := r.serve("web")
	r.startSecure(shortLease...)
	r.waitHealth(http.StatusOK)
	r.daemon.WaitOutput("to acquire leader lease")
	r.serve("doomed")
	equal(t, "the leases", r.leases(), []string{stockLease})
	equal(t, "the standby's writes", r.daemon.Writes(), nil)

	leader.Kill()
	r.DeleteService("doomed")
	r.EditNode("worker-1", cordoned)
	r.serve("new")
	r.WaitGone("doomed")
	r.waitAnswers(web, "tcp", "worker-2", "worker-3")
	equal(t, "the address", r.address("web"), addressOf(web))
}

func TestLeaderThatLosesItsLeaseExits(t *testing.T) {
	r := newLocalRig(t)
	r.start(shortLease...)
	r.settle()
	_, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Patch(t.Context(), stockLease, types.MergePatchType,
		[]byte(`{"spec":{"holderIdentity":"another","leaseDurationSeconds":3600}}`), metav1.PatchOptions{})
	harness.Must(t, err)
	equal(t, "the status", r.daemon.ExitCode(), 1)
}
