package e2e

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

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

func TestLeaseIsReleasedAfterTheDrain(t *testing.T) {
	r := newLocalRig(t)
	hourLong := []string{elect, "--leader-elect-lease-duration=1h", "--leader-elect-retry-period=250ms"}
	holder := func() string {
		lease, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), stockLease, metav1.GetOptions{})
		harness.Must(t, err)
		return *lease.Spec.HolderIdentity
	}
	letTheCallGo := r.drainWithACallRunning(hourLong...)
	leader, identity := r.daemon, holder()
	r.start(hourLong...).WaitOutput("to acquire leader lease")
	equal(t, "the lease has its holder during the drain", identity != "" && holder() == identity, true)
	letTheCallGo()
	equal(t, "the status", leader.ExitCode(), 0)
	r.serve("new")
}

// silenceable is a way to the API server that can stop passing bytes, without closing a connection.
func (r *rig) silenceable() (masterFlag string, silence func()) {
	target, err := url.Parse(r.Config.Host)
	harness.Must(r.t, err)
	transport, err := rest.TransportFor(r.Config)
	harness.Must(r.t, err)
	proxy := &httputil.ReverseProxy{Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(target) }, Transport: transport, ErrorLog: log.New(io.Discard, "", 0)}
	var silent atomic.Bool
	wait := func() {
		if silent.Load() {
			<-r.t.Context().Done()
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		wait()
		proxy.ServeHTTP(waitingWriter{w, wait}, request)
	}))
	r.t.Cleanup(server.Close)
	return "--master=" + server.URL, func() { silent.Store(true) }
}

type waitingWriter struct {
	http.ResponseWriter
	wait func()
}

func (w waitingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w waitingWriter) Write(data []byte) (int, error) {
	w.wait()
	return w.ResponseWriter.Write(data)
}

func TestLeaderThatThawsAfterItsLeaseCallsNothing(t *testing.T) {
	r := newRig(t)
	master, silence := r.silenceable()
	leader := r.start(append([]string{master, "--lb-verify-period=1s", "--concurrent-service-syncs=1"}, shortLease...)...)
	r.serve("doomed")
	r.serve("edited")
	// One call is running at the freeze, and another that a watch event asked for is waiting.
	running := r.cloud.Block(ensure, "running")
	r.CreateService("running")
	r.waitCalls("running", ensure, 1)
	r.CreateService("waiting")
	r.waitFinalizers("waiting", finalizer)
	leader.Signal(syscall.SIGSTOP)
	silence()
	running.End()

	r.start(shortLease...)
	r.EditService("edited", func(s *v1.Service) { s.Spec.Ports[0].Port = 81 })
	for _, name := range []string{"doomed", "waiting"} {
		r.DeleteService(name)
		r.WaitGone(name)
	}
	r.waitPort("edited", 81)
	r.WaitReason("running", "Ready")
	r.settle()
	calls := len(r.cloud.Calls("*"))

	leader.Signal(syscall.SIGCONT)
	equal(t, "the status", leader.ExitCode(), 1)
	equal(t, "calls", len(r.cloud.Calls("*")), calls)
}
