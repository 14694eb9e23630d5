package serving

import (
	"testing"
	"time"
)

// TestSample runs a little of each scenario. The command measures the rates.
func TestSample(t *testing.T) {
	const firstSeed, runs = 1_000_000, 2
	for i, s := range scenarios {
		sum, err := s.measure(t.Context(), uint64(firstSeed+i*runs), runs)
		if err != nil {
			t.Fatal(err)
		}
		if !s.passes(sum, runs) || s.busier && sum.busier < runs {
			t.Errorf("%s: %+v", s.name, sum)
		}
	}
}

func TestDiffSample(t *testing.T) {
	const pairs = 3
	if differed, caught, err := measureDiff(t.Context(), 1_000_000, pairs); err != nil || differed > 0 || caught < pairs {
		t.Errorf("of %d pairs, %d healthy ones differed and %d slower ones were caught: %v", pairs, differed, caught, err)
	}
}

// TestLongRuns runs three days of each scenario of a month.
func TestLongRuns(t *testing.T) {
	for i, s := range monthScenarios {
		for _, problem := range s.measure(uint64(1+i), 1, 3).Problems {
			t.Errorf("%s: %s", s.name, problem)
		}
	}
}

func TestOngoingIsSteadyWhileARunGrows(t *testing.T) {
	for _, s := range monthScenarios {
		if s.kind == "" {
			continue
		}
		// A mild fault takes a quarter of an hour to be sure of, and a queue as long again to drain.
		if o := s.watch(1, 1, 90*time.Minute, 3*time.Minute); o.Flips > 0 || o.Opened > 20*time.Minute || o.Closed > 30*time.Minute {
			t.Errorf("%s: %+v", s.name, o)
		}
	}
}
