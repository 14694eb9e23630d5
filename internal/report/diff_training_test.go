package report

import (
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func simulated(t *testing.T, job sim.Job) *Run { return reportOn(t, sim.New(job).Source()) }

func reportOn(t *testing.T, source record.Source) *Run {
	all, _ := runs.All(t.Context(), source, dialect.Builtin())
	r, err := Build(t.Context(), source, all[0], Options{Dialect: dialect.Builtin()})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheGateCountsSaves(t *testing.T) {
	before := simulated(t, sim.Job{Seed: 1, Ranks: 2, Steps: 40, SaveEvery: 20, SaveSeconds: 1})
	for seconds, passes := range map[float64]bool{1.15: true, 4: false} {
		d := Compare(before, simulated(t, sim.Job{Seed: 2, Ranks: 2, Steps: 40, SaveEvery: 20, SaveSeconds: seconds}))
		d.ApplyGate(0.05)
		if d.Gate.Passed != passes {
			t.Errorf("with saves of %g s: %+v", seconds, d.Gate)
		}
	}
}

func TestAWaitNamesTheRankAndPhaseBehindIt(t *testing.T) {
	healthy := simulated(t, sim.Job{Seed: 1, Ranks: 32, Steps: 40})
	with := func(where sim.Where) *Run {
		return simulated(t, sim.Job{Seed: 2, Ranks: 32, Steps: 40, Faults: []sim.Fault{sim.Slow(where, 0.6)}})
	}
	waitOf := func(d *Diff) diff.Measure {
		return d.Measures[slices.IndexFunc(d.Measures, func(m diff.Measure) bool { return m.Name == "phase "+sim.Collective.Name() })]
	}
	slow := with(sim.Where{Ranks: []int{17}, Phases: []sim.Phase{sim.Forward}})
	for verdict, d := range map[diff.Verdict]*Diff{diff.Worse: Compare(healthy, slow), diff.Better: Compare(slow, healthy)} {
		m := waitOf(d)
		if b := m.Behind; !m.Waits || m.Verdict != verdict || b == nil || !slices.Equal(b.Ranks, []int{17}) || b.Phase != sim.Forward.Name() ||
			(b.AfterSeconds > b.BeforeSeconds) != (verdict == diff.Worse) {
			t.Errorf("got %+v, with %+v", m, b)
		}
	}
	// A slower network has no rank behind it.
	if m := waitOf(Compare(healthy, with(sim.Where{Phases: []sim.Phase{sim.Collective}}))); m.Verdict != diff.Worse || m.Behind != nil {
		t.Errorf("got %+v", m)
	}
}

func TestDifferencesInSetupAreListed(t *testing.T) {
	before, after := simulated(t, sim.Job{Ranks: 2, Steps: 10}), simulated(t, sim.Job{Ranks: 4, Steps: 10})
	before.Commit = "a1"
	before.Training.GPUModel = "A100"
	before.Training.Versions = map[string]string{"python": "3.13", "torch": "2.13"}
	after.Commit = "b2"
	after.Training.GPUModel = "H100"
	after.Training.Versions = map[string]string{"python": "3.13", "torch": "2.14", "deepspeed": "0.20"}
	want := []Difference{
		{"commit", "a1", "b2"}, {"ranks", "2", "4"}, {"GPU", "A100", "H100"}, {"deepspeed", "none", "0.20"}, {"torch", "2.13", "2.14"},
	}
	if got := Compare(before, after).Differences; !slices.Equal(got, want) || Compare(after, after).Differences != nil {
		t.Errorf("got %v", got)
	}
}

// Where the training spans take no time, a run's budget is that of its rollouts, and it has no goodput.
func TestOnlyBudgetsOfTrainingAreCompared(t *testing.T) {
	before, after := simulated(t, sim.Job{Ranks: 2, Steps: 10}), simulated(t, sim.Job{Ranks: 2, Steps: 10})
	if Compare(before, after).Budgets == nil {
		t.Error("two training runs have no budgets")
	}
	after.Training.Budget, after.Training.Goodput = nil, nil
	if budgets := Compare(before, after).Budgets; budgets != nil {
		t.Errorf("got %+v", budgets)
	}
}
