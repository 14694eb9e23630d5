package stats

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestSelectAgreesWithSorting(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		values, distinct := make([]int, 1+rng.IntN(300)), 1+rng.IntN(100)
		for i := range values {
			values[i] = rng.IntN(distinct)
		}
		k := rng.IntN(len(values))
		want := slices.Sorted(slices.Values(values))[k]
		if got := Select(values, k); got != want || slices.Max(values[:k+1]) != want || slices.Min(values[k:]) != want {
			t.Fatalf("Select(%d) = %d leaving %v, want %d", k, got, values, want)
		}
	}
}

func TestMedianAndQuantile(t *testing.T) {
	if got := Median([]float64{9, 1, 4, 2}); got != 3 {
		t.Errorf("median = %v, want 3", got)
	}
	if got := Quantile([]float64{5, 1, 4, 2, 3}, 0.6); got != 3 {
		t.Errorf("quantile = %v, want 3", got)
	}
}

func BenchmarkMedian(b *testing.B) {
	// There are too many values for a processor to learn their order.
	rng, all := rand.New(rand.NewPCG(1, 2)), make([]float32, 1<<18)
	for i := range all {
		all[i] = rng.Float32()
	}
	for _, n := range []int{4, 8, 16, 127, 4000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			values := make([]float32, n)
			for from := 0; b.Loop(); from = (from + n) % (len(all) - n) {
				copy(values, all[from:])
				Median(values)
			}
		})
	}
}
