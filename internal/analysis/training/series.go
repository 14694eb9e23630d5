package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

func sum[T stats.Float](values []T) (total float64) {
	for _, v := range values {
		total += float64(v)
	}
	return total
}

// median leaves the values as they are.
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
		if total += gain; total <= 0 {
			from, total = i+1, 0
		} else if total > best {
			best, first, last = total, from, i
		}
	}
	return first, last
}

// varianceInflation is by how much autocorrelation widens the variance of a mean of n values.
func varianceInflation(correlation float64, n int) float64 {
	return min((1+correlation)/(1-correlation), float64(n))
}

// binomialTail bounds the chance of at least k successes in n tries from above,
// closely where k is well over its expectation, and is 1 elsewhere.
func binomialTail(k, n int, chance float64) float64 {
	ratio := float64(n-k) / float64(k+1) * chance / (1 - chance)
	if float64(k) <= float64(n)*chance || ratio >= 1 {
		return 1
	}
	logFactorial := func(x int) float64 {
		value, _ := math.Lgamma(float64(x + 1))
		return value
	}
	exactly := logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(chance) + float64(n-k)*math.Log1p(-chance)
	return min(1, math.Exp(exactly)/(1-ratio))
}
