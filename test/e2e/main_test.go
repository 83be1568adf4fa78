// Package e2e tests built managers against a real API server: Ballast's daemon
// with the local provider, and ./scripted, whose cloud fails on demand.
//
// To show that nothing happens, a test waits for something later that would have
// come after it. None asserts speed.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/ballast/ballast/test/harness"
)

var clusters harness.Pool

func TestMain(m *testing.M) {
	// Each test at once costs a control plane, so the number must not follow the cores.
	_ = flag.Set("test.parallel", "3") // the command line is parsed later, and wins
	// Inside a Pod, a manager would ask that cluster who may use its secure port.
	os.Unsetenv("KUBERNETES_SERVICE_HOST")
	m.Run()
	if err := clusters.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}
