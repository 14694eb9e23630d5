package rollouts

import (
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	sim "github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

// TestSample runs a few seeds of each scenario but the two large ones. The command measures the rates.
func TestSample(t *testing.T) {
	const seeds = 3
	for _, s := range scenarios {
		if c, _ := s.draw(1); c.Steps > 100 || len(c.Workers) > 100 {
			continue
		}
		score, err := s.score(t.Context(), 1, seeds)
		if err != nil {
			t.Fatal(err)
		}
		for _, fault := range score.faults {
			t.Errorf("%s: %s", s.name, fault)
		}
	}
}

// TestLongRuns runs four days of each scenario of a month.
func TestLongRuns(t *testing.T) {
	for i, s := range monthScenarios {
		for _, problem := range s.measure(uint64(1+i), 1, 4).Problems {
			t.Errorf("%s: %s", s.name, problem)
		}
	}
}

func TestOngoingIsSteadyWhileARunGrows(t *testing.T) {
	for _, s := range monthScenarios {
		if s.kind == "" {
			continue
		}
		closesWithin := 6
		if s.kind == finding.Failures {
			closesWithin = 9 // At two failures a step, fewer clean steps could be luck.
		}
		if o := s.watch(1, 1, 35); o.Flips > 0 || o.Opened > 6 || o.Closed > closesWithin {
			t.Errorf("%s: %+v", s.name, o)
		}
	}
}

// In this run, the first calls of the fourth step after the fault are quick and the whole step is not.
func TestAStepThatStillRunsClearsNoWorker(t *testing.T) {
	s := monthScenario{kind: finding.SlowWorker, fault: sim.Fault{Kind: sim.SlowWorker, Amount: 2}, lengths: minutesToDays}
	if o := s.watch(40003, 1, 100); o.Flips > 0 || o.Closed > 7 {
		t.Errorf("%+v", o)
	}
}
