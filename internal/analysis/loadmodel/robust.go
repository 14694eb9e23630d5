package loadmodel

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// MADToDeviation turns a median absolute value into a normal deviation.
const MADToDeviation = 1.4826

// DeviationOfChanges estimates the standard deviation of normal noise from the absolute differences between its values. A change
// of level hardly moves the estimate. It reorders sizes, and returns zero if there are none.
func DeviationOfChanges(sizes []float64) float64 {
	if len(sizes) == 0 {
		return 0
	}
	return stats.Quantile(sizes, 0.5) * MADToDeviation / math.Sqrt2
}

// MedianWithout returns the median of two or more sorted values, leaving out the given one of them.
func MedianWithout(sorted []float64, value float64) float64 {
	skipped, _ := slices.BinarySearch(sorted, value)
	at := func(i int) float64 {
		if i >= skipped {
			i++
		}
		return sorted[i]
	}
	n := len(sorted) - 1
	return (at((n-1)/2) + at(n/2)) / 2
}
