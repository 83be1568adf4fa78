package events

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/ballast/ballast/internal/errclass"
	"github.com/ballast/ballast/internal/nodesets"
)

func TestHugeCauseKeepsItsCureAndIsSafeToPrint(t *testing.T) {
	message := SyncFailed(errclass.Permanent, Cause(errors.New("a\x1b[2J\n"+strings.Repeat("é", 1<<20)))).Message
	if len(message) > 1024 || !utf8.ValidString(message) || strings.ContainsAny(message, "\x1b\n") || !strings.HasSuffix(message, "kubectl ballast retry.") {
		t.Fatalf("%d bytes: %q", len(message), message)
	}
}

func TestChangesNameTheFirstNodes(t *testing.T) {
	got := Changes(nodesets.Diff{Added: strings.Split("a b c d e f g", " "), Removed: []string{"worker-1: not ready"}})
	if want := "added a, b, c, d, e and 2 more; removed worker-1: not ready"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestEventsYieldToOtherRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, start := flowcontrol.NewTokenBucketRateLimiter(1, 1), time.Now()
		shared.Accept()
		sent := make(chan time.Duration)
		go func() {
			_ = yielding{shared, nil}.Wait(t.Context())
			sent <- time.Since(start)
		}()
		synctest.Wait()
		for range 5 {
			go shared.Accept()
		}
		if after := <-sent; after != 6*time.Second {
			t.Fatalf("the event went after %s, want after the five patches that came later", after)
		}
	})
}
