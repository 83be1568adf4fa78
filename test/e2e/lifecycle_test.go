package e2e

import (
	"encoding/json"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/test/harness"
)

func TestServiceIsFollowedThroughItsLife(t *testing.T) {
	r := newRig(t)
	r.start()
	r.CreateService("internal", toClusterIP)
	web := r.serve("web")
	r.waitBackends("web", workers...)
	equal(t, "the address", addressOf(web), r.cloud.Balancers("web")[0].Address)
	equal(t, "the condition", conditionOf(web).Status, metav1.ConditionTrue)

	r.EditService("web", onPort(9090))
	r.waitPort("web", 9090)

	r.EditService("web", toClusterIP)
	r.waitFinalizers("web")
	r.waitNoBalancer("web")
	equal(t, "the status of a ClusterIP Service", r.Service("web").Status, v1.ServiceStatus{})

	r.EditService("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
	web = r.WaitReason("web", "Ready")
	equal(t, "the second address", addressOf(web), r.cloud.Balancers("web")[0].Address)

	r.DeleteService("web")
	r.WaitGone("web")
	r.settle()
	r.wantCloudWrites("web", ensure, ensure, remove, ensure, remove)
	r.wantWarnings("web")
	equal(t, "calls and patches for a ClusterIP Service", len(r.cloud.Calls("internal"))+len(r.patches("internal")), 0)
}

func TestFinalizerEnclosesEveryCloudWrite(t *testing.T) {
	r := newRig(t)
	creation, deletion := r.cloud.Block(ensure, "web"), r.cloud.Block(remove, "web")
	r.start()
	r.CreateService("web")
	r.waitCalls("web", ensure, 1)
	web := r.Service("web")
	equal(t, "the finalizers during the first call", web.Finalizers, []string{finalizer})
	equal(t, "the reason during the first call", conditionOf(web).Reason, "Provisioning")
	equal(t, "patches for the finalizer and Provisioning", len(r.patches("web")), 1)

	r.DeleteService("web")
	creation.End()
	r.waitCalls("web", remove, 1)
	r.settle()
	equal(t, "the finalizers during the last call", r.Service("web").Finalizers, []string{finalizer})
	deletion.End()
	r.WaitGone("web")
	equal(t, "load balancers left", len(r.cloud.Balancers("web")), 0)
}

func TestEveryPatchCarriesUIDAndResourceVersion(t *testing.T) {
	r := newRig(t)
	r.start()
	web := r.serve("web")
	r.editNodes(workers, cordoned)
	r.WaitReason("web", "NoEligibleNodes")
	r.DeleteService("web")
	r.WaitGone("web")

	patches := r.patches("web")
	if len(patches) < 4 {
		t.Errorf("%d patches cannot hold the finalizer, the address, the condition and the release", len(patches))
	}
	for _, patch := range patches {
		var body v1.Service
		harness.Must(t, json.Unmarshal(patch.Body, &body))
		equal(t, "the request", patch.Method+" "+patch.Path, http.MethodPatch+" /api/v1/namespaces/default/services/web/status")
		if body.UID != web.UID || body.ResourceVersion == "" {
			t.Errorf("a patch lacks its preconditions: %s", patch.Body)
		}
	}
}

func TestOthersConditionsAndFinalizersSurvive(t *testing.T) {
	r := newRig(t)
	creation := r.cloud.Block(ensure, "web")
	r.start()
	r.CreateService("web")
	r.waitCalls("web", ensure, 1)
	r.EditService("web", heldBy(finalizer, "example.com/dns"))
	r.editStatus("web", func(s *v1.ServiceStatus) {
		meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: "DNSReady", Status: metav1.ConditionTrue, Reason: "Published"})
	})
	creation.End()
	r.WaitReason("web", "Ready")

	r.EditService("web", toClusterIP)
	web := r.WaitReason("web", "")
	equal(t, "the finalizers", web.Finalizers, []string{"example.com/dns"})
	equal(t, "the other condition stands", meta.IsStatusConditionTrue(web.Status.Conditions, "DNSReady"), true)
	r.settle()
	r.wantWarnings("web") // the first address met a newer resourceVersion
}
