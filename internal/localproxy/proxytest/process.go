package proxytest

import (
	"os"
	"strings"
	"testing"
)

// SkipRaceExitDelay spares child processes the second that the race detector
// sleeps at exit.
func SkipRaceExitDelay() { _ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0") }

// WantNoCrash fails on a race or a panic in a proxy's log, which nobody else would read.
func WantNoCrash(t *testing.T, logPath string) {
	t.Helper()
	log, _ := os.ReadFile(logPath)
	if text := string(log); strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic") || strings.Contains(text, "fatal error") {
		t.Errorf("the proxy's log:\n%s", text)
	}
}
