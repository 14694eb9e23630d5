package main

import "testing"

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
