package providers_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ballast/ballast/providers"
)

func TestMarksKeepTheCauseAndNil(t *testing.T) {
	cause := errors.New("cause")
	for name, mark := range map[string]func(error) error{
		"DoNotRetry": providers.DoNotRetry, "Throttled": providers.Throttled, "NeedsAdmin": providers.NeedsAdmin,
	} {
		if err := mark(cause); !errors.Is(err, cause) || err.Error() != "cause" || mark(nil) != nil {
			t.Errorf("%s gives %v, and %v for nil", name, err, mark(nil))
		}
	}
}

func TestPlanText(t *testing.T) {
	for want, plan := range map[string]providers.Plan{
		"nothing": nil,
		"add listener TCP/80\nchange health check (30 -> 10)\nremove backend a": {
			{Action: providers.Add, Resource: "listener TCP/80"},
			{Action: providers.Modify, Resource: "health check", Detail: "30 -> 10"},
			{Action: providers.Remove, Resource: "backend a"},
		},
	} {
		if plan.String() != want {
			t.Errorf("got %q, want %q", plan, want)
		}
	}
}

func TestWarningsReachOnlyTheirContext(t *testing.T) {
	var got []providers.Warning
	ctx := providers.WithWarnings(t.Context(), func(w providers.Warning) { got = append(got, w) })
	want := providers.Warning{Message: "heard", ManualChange: true}
	providers.Warn(t.Context(), providers.Warning{Message: "unheard"})
	providers.Warn(ctx, want)
	if !slices.Equal(got, []providers.Warning{want}) {
		t.Fatalf("got %v", got)
	}
}
