package diff_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/support/stats"
)

// noisy returns values around a level, each like the one before by the given correlation.
func noisy(rng *rand.Rand, n int, level, spread, correlation float64) []float64 {
	values := make([]float64, n)
	x := rng.NormFloat64()
	for i := range values {
		x = correlation*x + math.Sqrt(1-correlation*correlation)*rng.NormFloat64()
		values[i] = level * math.Exp(spread*x)
	}
	return values
}

func scaled(values []float64, from, to int, factor float64) []float64 {
	values = slices.Clone(values)
	for i := from; i < to; i++ {
		values[i] *= factor
	}
	return values
}

type run map[string][]float64

func compare(before, after run) map[string]diff.Measure {
	side := func(r run) (s diff.Side) {
		for name, values := range r {
			s.Series = append(s.Series, stats.Series{Name: name, Seconds: values})
			s.Size = max(s.Size, int64(len(values)))
		}
		return s
	}
	measures := map[string]diff.Measure{}
	job := diff.Job{
		Name: "training", Before: side(before), After: side(after), Headlines: []string{"step"}, Whole: func(string) string { return "step" },
	}
	for _, m := range diff.Compare([]diff.Job{job}) {
		measures[m.Name] = m
	}
	return measures
}

func TestRunsOfOneSettingAlmostNeverDiffer(t *testing.T) {
	const pairs = 300
	for _, c := range []struct {
		before, after       int
		spread, correlation float64
	}{
		{4, 4, 0.2, 0}, {12, 12, 0.1, 0}, {60, 60, 0.05, 0.5}, {200, 200, 0.1, 0.9}, {400, 400, 1, 0.5}, {1000, 40, 0.3, 0.3},
	} {
		rng := rand.New(rand.NewPCG(1, uint64(c.before)))
		differed := 0
		draw := func(n int) run {
			r := run{}
			for _, name := range []string{"step", "a", "b", "c", "d", "e"} {
				r[name] = noisy(rng, n, 1, c.spread, c.correlation)
			}
			return r
		}
		for range pairs {
			for _, m := range compare(draw(c.before), draw(c.after)) {
				if m.Verdict != diff.Same {
					differed++
					break
				}
			}
		}
		t.Logf("%+v: %d of %d differed", c, differed, pairs)
		if differed > pairs*3/100 {
			t.Errorf("%+v: %d of %d pairs differed", c, differed, pairs)
		}
	}
}

func TestVerdicts(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	before, like := noisy(rng, 100, 1, 0.02, 0.3), noisy(rng, 100, 1, 0.02, 0.3)
	for name, c := range map[string]struct {
		after   []float64
		verdict diff.Verdict
		change  float64
		inPart  bool
	}{
		"alike":             {like, diff.Same, 0, false},
		"8% slower":         {scaled(like, 0, 100, 1.08), diff.Worse, 0.08, false},
		"20% faster":        {scaled(like, 0, 100, 0.8), diff.Better, -0.2, false},
		"a slow warm-up":    {scaled(like, 0, 2, 50), diff.Same, 0, false},
		"slow from midway":  {scaled(like, 50, 100, 1.4), diff.Worse, 0.2, true},
		"slow for a fifth":  {scaled(like, 40, 60, 3), diff.Worse, 0.4, true},
		"with a NaN":        {append([]float64{math.NaN()}, like...), diff.Same, 0, false},
		"of only two steps": {[]float64{2, 2}, diff.TooFew, 1, false},
	} {
		m := compare(run{"step": before}, run{"step": c.after})["step"]
		if m.Verdict != c.verdict || m.InPart != c.inPart || math.Abs(*m.Change-c.change) > 0.015 {
			t.Errorf("%s: %s by %.3f, in part %v; want %s by %v, %v", name, m.Verdict, *m.Change, m.InPart, c.verdict, c.change, c.inPart)
		}
	}
}

func TestOnlyPartsThatMatterExceedALimit(t *testing.T) {
	steady := func(seconds float64) []float64 { return slices.Repeat([]float64{seconds}, 30) }
	got := compare(
		run{"step": steady(1), "large": steady(0.5), "small": steady(0.01), "tiny": steady(1e-4), "new": steady(0), "gone": steady(0.49)},
		run{"step": steady(1.04), "large": steady(0.6), "small": steady(0.02), "tiny": steady(3e-4), "new": steady(0.1), "added": steady(0.32)},
	)
	for name, want := range map[string]struct {
		verdict diff.Verdict
		exceeds bool
	}{
		"step": {diff.Worse, false}, "large": {diff.Worse, true}, "small": {diff.Worse, false}, "tiny": {diff.Negligible, false},
		"new": {diff.Worse, true}, "gone": {diff.OnlyBefore, false}, "added": {diff.OnlyAfter, false},
	} {
		if m := got[name]; m.Verdict != want.verdict || m.Exceeds(0.05) != want.exceeds {
			t.Errorf("%s is %s and exceeds 5%%: %v; want %+v", name, m.Verdict, m.Exceeds(0.05), want)
		}
	}
	if got["new"].Change != nil || got["gone"].AfterSeconds != nil {
		t.Error("a change from zero, or a missing side, has a value")
	}
}

func TestASmallPartThatALargeChangeStirsIsNegligible(t *testing.T) {
	steady := func(seconds float64) []float64 { return slices.Repeat([]float64{seconds}, 30) }
	got := compare(
		run{"step": steady(1), "data": steady(0.5), "passes": steady(0.48), "stirred": steady(0.01), "slower": steady(0.01)},
		run{"step": steady(0.6), "data": steady(0.055), "passes": steady(0.48), "stirred": steady(0.02), "slower": steady(0.045)},
	)
	for name, want := range map[string]diff.Verdict{"data": diff.Better, "passes": diff.Same, "stirred": diff.Negligible, "slower": diff.Worse} {
		if got[name].Verdict != want {
			t.Errorf("%s is %s, want %s", name, got[name].Verdict, want)
		}
	}
}
