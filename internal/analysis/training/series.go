package training

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/mathext"

	"github.com/steplens/steplens/internal/support/stats"
)

func sum[T stats.Float](values []T) (total float64) {
	for _, v := range values {
		total += float64(v)
	}
	return total
}

// quickSum is a faster sum. It adds four values at a time, so that the processor can overlap the additions, and rounds
// differently.
func quickSum(values []float32) (total float64) {
	for ; len(values) >= 4; values = values[4:] {
		total += (float64(values[0]) + float64(values[1])) + (float64(values[2]) + float64(values[3]))
	}
	return total + sum(values)
}

// median returns the median, without reordering the values.
func median[T stats.Float](values []T) float64 { return float64(stats.Median(slices.Clone(values))) }

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, v := range values {
		wide[i] = float64(v)
	}
	return wide
}

// bestRun returns the run of values, first and last, with the largest sum
// above an allowance. No value counts for or against by more than the limit,
// so that one spike neither makes nor breaks a run. It is empty, with
// last < first, if no value passes the allowance.
func bestRun[T stats.Float](values []T, allowance, limit float64) (first, last int) {
	var best, total float64
	from := 0
	last = -1
	for i, v := range values {
		gain := float64(v) - allowance
		if gain > limit {
			gain = limit
		} else if gain < -limit {
			gain = -limit
		}
		total += gain
		if total <= 0 {
			from, total = i+1, 0
		} else if total > best {
			best, first, last = total, from, i
		}
	}
	return first, last
}

// positiveRuns returns, in order, the runs of values that have a positive sum which extending them would not raise.
func positiveRuns(values []float64) (runs []rowRange) {
	for first := 0; first < len(values); first++ {
		var best, total float64
		last := first - 1
		for i := first; i < len(values); i++ {
			total += values[i]
			if !(total > 0) {
				break
			}
			if total > best {
				best, last = total, i
			}
		}
		if last >= first {
			runs = append(runs, rowRange{first, last})
			first = last
		}
	}
	return runs
}

// varianceInflation is by how much autocorrelation widens the variance of a mean of n values.
func varianceInflation(correlation float64, n int) float64 {
	return min((1+correlation)/(1-correlation), float64(n))
}

// binomialTail is the chance of at least k successes in n tries. It is 1 unless k is over its expectation.
func binomialTail(k, n int, chance float64) float64 {
	if float64(k) <= float64(n)*chance {
		return 1
	}
	// This is distuv.Binomial's survival function, without the subtraction from 1 that would round small chances to 0.
	return mathext.RegIncBeta(float64(k), float64(n-k+1), chance)
}

// groupInOrder groups items by a key, in the order in which the keys first come.
func groupInOrder[T any, K comparable](items []T, keyOf func(T) K) (groups [][]T) {
	indexes := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, known := indexes[key]; !known {
			indexes[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[indexes[key]] = append(groups[indexes[key]], item)
	}
	return groups
}

// heaviest returns the key whose items weigh most. There must be an item.
func heaviest[T any, K comparable](items []T, keyOf func(T) K, weigh func(T) float64) K {
	weights := map[K]float64{}
	for _, item := range items {
		weights[keyOf(item)] += weigh(item)
	}
	return keyOf(slices.MaxFunc(items, func(a, b T) int { return cmp.Compare(weights[keyOf(a)], weights[keyOf(b)]) }))
}
