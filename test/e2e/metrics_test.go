package e2e

import (
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ballast/ballast/test/e2e/fakecloud"
)

func TestMetricsCountWhatHappened(t *testing.T) {
	r := newRig(t)
	r.cloud.Inject(ensure, "acme-rejected", fakecloud.Reject, "port 8080 is reserved")
	r.startSecure()
	r.serveMany("acme-ready", 2)
	r.CreateService("acme-rejected")
	r.WaitReason("acme-rejected", "Rejected")
	r.cloud.Inject(update, "acme-ready-1", fakecloud.Reject, "too few backends")
	r.EditNode("worker-1", readiness(v1.ConditionFalse))

	for series, want := range map[string]float64{
		"service_controller_loadbalancer_sync_total":                        2,
		"service_controller_nodesync_error_total":                           1,
		"service_controller_nodesync_latency_seconds_count":                 1,
		"service_controller_update_loadbalancer_host_latency_seconds_count": 2,
		"ballast_time_to_ready_seconds_count":                               2,
		"ballast_drift_repairs_total":                                       0,
		"ballast_orphans":                                                   0,

		`ballast_provider_calls_total{operation="ensure",outcome="success"}`:   2,
		`ballast_provider_calls_total{operation="ensure",outcome="permanent"}`: 1,
		`ballast_provider_calls_total{operation="update",outcome="success"}`:   1,

		`ballast_services{reason="Ready"}`:      1,
		`ballast_services{reason="Rejected"}`:   2,
		`ballast_nodes{reason="eligible"}`:      2,
		`ballast_nodes{reason="not_ready"}`:     1,
		`ballast_nodes{reason="control_plane"}`: 1,
	} {
		r.waitMetric(series, want)
	}
	r.waitMetricAtLeast(`workqueue_adds_total{name="service"}`, 3)
	r.waitMetric(`workqueue_depth{name="service"}`, 0)

	r.cloud.Block(remove, "*")
	r.DeleteService("acme-ready-0")
	r.waitMetric(`ballast_services{reason="Deleting"}`, 1)
	r.waitMetricAtLeast("ballast_oldest_deleting_seconds", 0.1)
	_, scrape := r.daemon.Get("/metrics")
	equal(t, "series that name a Service", linesWith(scrape, "acme"), nil)
}

func (r *rig) waitHealth(want int) {
	r.t.Helper()
	becomes(r.t, "/healthz", func() int { status, _ := r.daemon.Get("/healthz"); return status }, want)
}

func TestHealthCheckPassesWhileTheCloudIsDown(t *testing.T) {
	r := newRig(t)
	r.cloud.Inject(ensure, "failing", fakecloud.Fail, "service unavailable")
	r.cloud.Block(ensure, "timing-out")
	r.startSecure("--concurrent-service-syncs=1", "--lb-call-timeout=200ms")
	for _, name := range []string{"failing", "timing-out"} {
		r.CreateService(name)
		r.waitCalls(name, ensure, 3)
		status, report := r.daemon.Get("/healthz?verbose")
		if status != http.StatusOK || !strings.Contains(report, "[+]service-lb-controller") {
			t.Errorf("with a Service %s, /healthz gives %d:\n%s", name, status, report)
		}
	}
}

func TestAtOneCallTheCapBeatsTheDeadlineAndHealthFails(t *testing.T) {
	r := newRig(t)
	hanging := r.cloud.Block(ensure, "hung")
	r.startSecure("--concurrent-service-syncs=1", "--lb-call-timeout=300ms")
	r.CreateService("hung", annotated(fakecloud.DeafAnnotation, ""))
	r.waitWarning("hung", "SyncLoadBalancerFailed", "--lb-call-timeout")
	r.waitHealth(http.StatusInternalServerError)
	r.CreateService("next")
	r.waitMetric(callsWaiting, 1)
	r.wantCloudWrites("next")

	hanging.End()
	r.WaitReason("next", "Ready")
	r.WaitReason("hung", "Ready")
	r.waitHealth(http.StatusOK)
}
