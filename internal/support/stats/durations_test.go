package stats

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestDurationsGiveTheDistOfASample(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, count := range []int{1, 1000, maxExactValues, maxExactValues + 1000} {
		var durations Durations
		var sample Sample
		for left := count; left > 0; {
			batch := make([]int64, min(left, random.IntN(5000)))
			for i := range batch {
				// About one in twenty is too long for 32 bits.
				batch[i] = int64(math.Exp(19 + 2*random.NormFloat64()))
				sample.Add(float64(batch[i]) / 1e9)
			}
			durations.Add(batch)
			left -= len(batch)
		}
		if got, want := *durations.Dist(), *sample.Dist(); got != want {
			t.Errorf("%d values: got %+v, want %+v", count, got, want)
		}
	}
}
