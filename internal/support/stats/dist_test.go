package stats

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestDistIsNearestRank(t *testing.T) {
	var s Sample
	if s.Dist() != nil {
		t.Error("an empty sample has a distribution")
	}
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(20) {
		s.Add(float64(i + 1))
	}
	want := &Dist{Count: 20, Mean: 10.5, P50: 10, P90: 18, P95: 19, P99: 20, Max: 20}
	if diff := cmp.Diff(want, s.Dist()); diff != "" {
		t.Error(diff)
	}
}

func TestDistIsExactToAMillionAndCloseBeyond(t *testing.T) {
	for n, tolerance := range map[int]float64{maxExactValues: 0, maxExactValues + 100: 0.01, 2*maxExactValues + 100: 0.01} {
		var halves [2]Sample
		for i := range n {
			halves[i%2].Add(float64(i+1) / 1e3)
		}
		halves[0].Merge(&halves[1])
		d := halves[0].Dist()
		for percent, got := range map[int]float64{50: d.P50, 90: d.P90, 99: d.P99, 100: d.Max} {
			if want := float64(n*percent/100) / 1e3; math.Abs(got-want) > tolerance*want {
				t.Errorf("p%d of %d values is %v, want %v", percent, n, got, want)
			}
		}
	}
}
