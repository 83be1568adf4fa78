package e2e

import (
	"syscall"
	"testing"

	"github.com/ballast/ballast/internal/localproxy"
	"github.com/ballast/ballast/test/harness"
)

func TestEndOfTheContextCancelsCallsAndStartsNone(t *testing.T) {
	r := newRig(t)
	r.cloud.Block(ensure, "running")
	stopped := r.startSecure("--concurrent-service-syncs=1")
	r.CreateService("running")
	r.waitCalls("running", ensure, 1)
	r.CreateService("waiting")
	r.waitMetric(callsWaiting, 1)

	stopped.Signal(syscall.SIGUSR1)
	becomes(t, "the call was cancelled", func() bool { return r.cloud.Calls("running")[0].Cancelled }, true)
	r.CreateService("late")
	// The stopped controller can give no sign, so another instance marks the time.
	r.start("--lb-class=" + blue)
	r.settle(ofClass(blue))
	equal(t, "the process runs", stopped.Running(), true)
	r.wantCloudWrites("running", ensure)
	r.wantCloudWrites("waiting")
	r.wantCloudWrites("late")
	r.wantWarnings("running")
}

func TestInstallHandlesNoSignals(t *testing.T) {
	const killedBySignal = -1
	r := newRig(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		r.start()
		r.settle()
		r.daemon.Signal(signal)
		equal(t, "the status after "+signal.String(), r.daemon.ExitCode(), killedBySignal)
	}
}

// drainWithACallRunning sends SIGTERM while the local provider waits for its
// state directory, on behalf of the Service "running".
func (r *rig) drainWithACallRunning(flags ...string) (letTheCallGo func()) {
	r.start(flags...)
	r.settle()
	unlock, err := localproxy.NewDir(r.stateDir).Lock(r.t.Context())
	harness.Must(r.t, err)
	r.CreateService("running")
	r.WaitEvent("running", "EnsuringLoadBalancer", "")
	r.daemon.Signal(syscall.SIGTERM)
	r.daemon.WaitOutput("Finishing the running provider calls")
	return unlock
}

func TestDaemonDrainsOnSIGTERM(t *testing.T) {
	r := newLocalRig(t)
	letTheCallGo := r.drainWithACallRunning(elect)
	late := r.CreateService("late")
	letTheCallGo()
	equal(t, "the status", r.daemon.ExitCode(), 0)
	running := r.Service("running")
	equal(t, "the reason of the Service in flight", conditionOf(running).Reason, "Ready")
	r.waitAnswers(running, "tcp", workers...)
	equal(t, "a later Service has a load balancer", r.hasLocalBalancer(late), false)
}

func TestSecondSignalCutsTheDrainShort(t *testing.T) {
	r := newLocalRig(t)
	defer r.drainWithACallRunning()()
	r.daemon.Signal(syscall.SIGTERM)
	equal(t, "the status, -1 for a signal", r.daemon.ExitCode(), -1)
}
