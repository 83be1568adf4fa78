package e2e

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/test/harness"
)

const (
	sweepOften  = "--lb-verify-period=200ms"
	sweepsTotal = `ballast_provider_calls_total{operation="list",outcome="success"}`
)

var deleteOrphansAtOnce = []string{sweepOften, "--lb-orphans=delete", "--lb-orphan-grace=0"}

func (r *rig) waitSweeps() {
	r.t.Helper()
	r.waitMetricAtLeast(sweepsTotal, max(r.metric(sweepsTotal), 0)+3)
}

func (r *rig) waitLocalBalancerGone(service *v1.Service) {
	r.t.Helper()
	becomes(r.t, service.Name+" has a load balancer", func() bool { return r.hasLocalBalancer(service) }, false)
}

func TestOrphanIsReportedAndDeletedOnlyWhenAskedAndDue(t *testing.T) {
	r := newLocalRig(t)
	r.start()
	kept, leaked := r.serve("kept"), r.serve("leaked")
	r.daemon.Kill()
	r.ForceDeleteService("leaked")

	r.startSecure(sweepOften, "--lb-orphan-grace=0")
	r.waitWarning("leaked", "OrphanedLoadBalancer", string(leaked.UID))
	r.waitWarning("leaked", "OrphanedLoadBalancer", addressOf(leaked))
	r.waitMetric("ballast_orphans", 1)
	r.waitSweeps()
	equal(t, "log lines about the orphan", len(linesWith(r.daemon.Output(), "default/leaked")), 1)
	equal(t, "the orphan stands by default", r.hasLocalBalancer(leaked), true)
	r.daemon.Kill()

	r.startSecure(sweepOften, "--lb-orphans=delete", "--lb-orphan-grace=1h")
	r.waitSweeps()
	equal(t, "the orphan stands during its grace", r.hasLocalBalancer(leaked), true)
	r.daemon.Kill()

	r.startSecure(sweepOften, "--lb-orphans=delete", "--lb-orphan-grace=500ms")
	r.waitLocalBalancerGone(leaked)
	r.WaitEvent("leaked", "DeletedLoadBalancer", "")
	r.waitMetric("ballast_orphans", 0)
	r.waitAnswers(kept, "tcp", workers...)
	r.wantWarnings("kept")
}

func TestServiceRecreatedDuringDowntimeReplacesItsLoadBalancer(t *testing.T) {
	r := newLocalRig(t)
	r.start()
	old := r.serve("web")
	r.daemon.Kill()
	r.ForceDeleteService("web")
	// Only the old load balancer's deletion frees this address.
	r.CreateService("web", func(s *v1.Service) { s.Spec.LoadBalancerIP = addressOf(old) })

	r.start()
	web := r.WaitReason("web", "Ready")
	equal(t, "the old load balancer stands", r.hasLocalBalancer(old), false)
	r.waitAnswers(web, "tcp", workers...)
	r.settle()
	r.wantWarnings("web")
}

func TestOrphanIsNotDeletedWithoutALiveRead(t *testing.T) {
	r := newLocalRig(t)
	r.start("--lb-owner-id=one")
	leaked := r.serve("leaked")
	r.daemon.Kill()
	r.ForceDeleteService("leaked")
	hidden, _ := r.localState().Find(string(leaked.UID))
	r.editLocalState(func(state localproxy.State) localproxy.State { return state.Without(hidden.UID) })

	user := r.grantStockRole()
	r.startWith(harness.DaemonOptions{As: user, Secure: true, Flags: append([]string{"--lb-owner-id=one"}, deleteOrphansAtOnce...)})
	r.settle()
	// The open watch goes on, so the cache still says that there is no such Service.
	r.revoke(user)
	r.editLocalState(func(state localproxy.State) localproxy.State { return state.With(hidden) })
	r.waitSweeps()
	equal(t, "the orphan stands while the API server refuses", r.hasLocalBalancer(leaked), true)

	r.bind(user)
	r.waitLocalBalancerGone(leaked)
}

func TestTwoClustersInOneCloudNeverTouchEachOther(t *testing.T) {
	a := newLocalRig(t)
	b := &rig{Cluster: clusters.Borrow(t), t: t, localFlags: a.localFlags, stateDir: a.stateDir}
	b.SimulateNodes()
	b.EditNode("worker-1", cordoned) // tells the clusters' answers apart
	a.startSecure(deleteOrphansAtOnce...)
	b.startSecure(deleteOrphansAtOnce...)
	webA, leakedA := a.serve("web"), a.serve("leaked")
	webB, leakedB, onlyB := b.serve("web"), b.serve("leaked"), b.serve("only-b")

	for r, service := range map[*rig]*v1.Service{a: webA, b: webB} {
		system, err := r.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
		harness.Must(t, err)
		balancer, _ := r.localState().Find(string(service.UID))
		equal(t, "the marks", []string{balancer.Owner, balancer.Namespace, balancer.Name}, []string{string(system.UID), "default", "web"})
	}

	a.daemon.Kill()
	b.daemon.Kill()
	a.ForceDeleteService("leaked")
	b.ForceDeleteService("leaked")
	a.startSecure(deleteOrphansAtOnce...)
	a.waitLocalBalancerGone(leakedA)
	a.waitAnswers(webA, "tcp", workers...)
	a.DeleteService("web")
	a.WaitGone("web")
	a.waitSweeps()
	for _, service := range []*v1.Service{webB, leakedB, onlyB} {
		equal(t, "the other cluster's "+service.Name+" stands", b.hasLocalBalancer(service), true)
	}
	equal(t, "events about the other cluster's Service", a.story("only-b"), nil)
	b.waitAnswers(webB, "tcp", "worker-2", "worker-3")

	b.start(deleteOrphansAtOnce...)
	b.waitLocalBalancerGone(leakedB)
	equal(t, "load balancers", len(b.localState().LoadBalancers), 2)
	equal(t, "the other cluster saw drift", slices.Contains(b.story("web"), "DriftedLoadBalancer"), false)
}

func TestClusterWithACopiedOwnerIDOnlyReports(t *testing.T) {
	a := newLocalRig(t)
	b := &rig{Cluster: clusters.Borrow(t), t: t, localFlags: a.localFlags, stateDir: a.stateDir}
	b.SimulateNodes()
	flags := append([]string{"--lb-owner-id=copied"}, deleteOrphansAtOnce...)
	a.start(flags...)
	web := a.serve("web")
	b.CreateService("web")
	b.startSecure(flags...)
	b.waitWarning("web", "OrphanedLoadBalancer", "another cluster")
	b.waitAnswers(b.WaitReason("web", "Ready"), "tcp", workers...)
	b.waitSweeps()
	a.waitAnswers(web, "tcp", workers...)
	equal(t, "the first cluster saw drift", slices.Contains(a.story("web"), "DriftedLoadBalancer"), false)
}
