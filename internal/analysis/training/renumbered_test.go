package training

import (
	"testing"

	"github.com/steplens/steplens/internal/summary/steps"
)

func TestOnlyALeapToARoundStepIsARenumbering(t *testing.T) {
	for _, c := range []struct {
		before, after steps.Step
		want          bool
	}{
		{steps.Step{Number: 9}, steps.Step{Number: 1_000_000}, true},
		{steps.Step{Number: 999_990}, steps.Step{Number: 1_000_000}, false},
		{steps.Step{Number: 9}, steps.Step{Number: 50_000}, false},
	} {
		before, after := &steps.Worker{Steps: []steps.Step{c.before}}, &steps.Worker{Steps: []steps.Step{c.after}}
		if got := isRenumbered(before, after); got != c.want {
			t.Errorf("from step %d to %d: got %t", c.before.Number, c.after.Number, got)
		}
	}
}
