package main

import "testing"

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
