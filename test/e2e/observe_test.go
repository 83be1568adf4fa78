package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/test/e2e/fakecloud"
	"github.com/ballast/ballast/test/harness"
)

func differs[T any](what string, got, want T) error {
	if !cmp.Equal(got, want, cmpopts.EquateEmpty()) {
		return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
	}
	return nil
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if err := differs(what, got, want); err != nil {
		t.Error(err)
	}
}

func becomes[T any](t *testing.T, what string, got func() T, want T) {
	t.Helper()
	harness.Eventually(t, func() error { return differs(what, got(), want) })
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func linesWith(text, part string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return !strings.Contains(line, part) })
}

func addressOf(service *v1.Service) string {
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

func conditionOf(service *v1.Service) metav1.Condition {
	if c := meta.FindStatusCondition(service.Status.Conditions, conditionType); c != nil {
		return *c
	}
	return metav1.Condition{}
}

func (r *rig) address(name string) string { return addressOf(r.Service(name)) }

func (r *rig) waitAddress(name, address string) {
	r.t.Helper()
	becomes(r.t, "the address of "+name, func() string { return r.address(name) }, address)
}

func (r *rig) waitFinalizers(name string, finalizers ...string) {
	r.t.Helper()
	becomes(r.t, "the finalizers of "+name, func() []string { return r.Service(name).Finalizers }, finalizers)
}

// patches returns what the manager has written to a Service.
func (r *rig) patches(name string) []harness.Request {
	return slices.DeleteFunc(r.daemon.Writes(), func(w harness.Request) bool { return !strings.Contains(w.Path+"/", "/services/"+name+"/") })
}

// story gives the reason of each event, as often as it was recorded.
func (r *rig) story(name string) (reasons []string) {
	for _, event := range r.Events(name) {
		reasons = append(reasons, slices.Repeat([]string{event.Reason}, int(event.Count))...)
	}
	return reasons
}

func (r *rig) wantWarnings(name string, want ...string) {
	r.t.Helper()
	var reasons []string
	for _, event := range r.Events(name) {
		if event.Type == v1.EventTypeWarning {
			reasons = append(reasons, slices.Repeat([]string{event.Reason}, int(event.Count))...)
		}
	}
	equal(r.t, "the Warnings of "+name, reasons, want)
}

func (r *rig) waitWarning(name, reason, text string) v1.Event {
	r.t.Helper()
	event := r.WaitEvent(name, reason, text)
	equal(r.t, "the type of "+reason, event.Type, v1.EventTypeWarning)
	return event
}

// waitCalls returns at least count calls.
func (r *rig) waitCalls(names string, operation fakecloud.Operation, count int) (calls []fakecloud.Call) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		if calls = r.cloud.Calls(names, operation); len(calls) < count {
			return fmt.Errorf("%s has had %d of %d calls of %s", names, len(calls), count, operation)
		}
		return nil
	})
	return calls
}

func (r *rig) waitMoreCalls(names string, operation fakecloud.Operation, count int) {
	r.t.Helper()
	r.waitCalls(names, operation, len(r.cloud.Calls(names, operation))+count)
}

// wantCloudWrites checks every call so far that was not a read.
func (r *rig) wantCloudWrites(names string, want ...fakecloud.Operation) {
	r.t.Helper()
	var got []fakecloud.Operation
	for _, call := range r.cloud.Calls(names, ensure, update, remove) {
		got = append(got, call.Operation)
	}
	equal(r.t, "the cloud writes for "+names, got, want)
}

// waitBalancer waits until a name has exactly one load balancer, and check accepts it.
func (r *rig) waitBalancer(name string, check func(fakecloud.Balancer) error) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		balancers := r.cloud.Balancers(name)
		if len(balancers) != 1 {
			return fmt.Errorf("%s has %d load balancers", name, len(balancers))
		}
		return check(balancers[0])
	})
}

func (r *rig) waitBackends(name string, nodes ...string) {
	r.t.Helper()
	r.waitBalancer(name, func(b fakecloud.Balancer) error {
		return differs("the backends of "+name, b.Backends, slices.Sorted(slices.Values(nodes)))
	})
}

func (r *rig) waitPort(name string, port int32) {
	r.t.Helper()
	r.waitBalancer(name, func(b fakecloud.Balancer) error {
		return differs("the port of "+name, b.Service.Spec.Ports[0].Port, port)
	})
}

func (r *rig) waitNoBalancer(names string) {
	r.t.Helper()
	becomes(r.t, "load balancers of "+names, func() int { return len(r.cloud.Balancers(names)) }, 0)
}

func (r *rig) localState() localproxy.State {
	r.t.Helper()
	state, err := localproxy.Load(r.stateDir)
	harness.Must(r.t, err)
	return state
}

func (r *rig) hasLocalBalancer(service *v1.Service) bool {
	_, found := r.localState().Find(string(service.UID))
	return found
}

// metric returns a series, written as in a scrape, or -1 if it is absent.
func (r *rig) metric(series string) float64 {
	r.t.Helper()
	_, scrape := r.daemon.Get("/metrics")
	for line := range strings.Lines(scrape) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			harness.Must(r.t, err)
			return value
		}
	}
	return -1
}

func (r *rig) waitMetric(series string, want float64) {
	r.t.Helper()
	becomes(r.t, series, func() float64 { return r.metric(series) }, want)
}

func (r *rig) waitMetricAtLeast(series string, least float64) {
	r.t.Helper()
	becomes(r.t, series, func() float64 { return min(r.metric(series), least) }, least)
}

// leases returns the names of the leases that managers hold.
func (r *rig) leases() (names []string) {
	r.t.Helper()
	list, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).List(r.t.Context(), metav1.ListOptions{LabelSelector: "!apiserver.kubernetes.io/identity"})
	harness.Must(r.t, err)
	for _, lease := range list.Items {
		names = append(names, lease.Name)
	}
	return names
}

// otherControllers returns the log lines of the manager trying any but the service controller.
func otherControllers(daemon *harness.Daemon) []string {
	tried := slices.Concat(linesWith(daemon.Output(), `] Started "`), linesWith(daemon.Output(), `] Skipping "`))
	return slices.DeleteFunc(tried, func(line string) bool { return strings.Contains(line, "service-lb-controller") })
}
