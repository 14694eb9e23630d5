// Package stats has distributions, and the robust statistics that more than one analysis uses.
package stats

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/steplens/steplens/internal/support/unknown"
)

// Select returns the value at index k of the sorted values, in linear time. It
// reorders them so that none before k is larger and none after it is smaller.
// None may be NaN.
//
// Comparisons of measurements come out at random, and a processor that guesses
// a branch wrongly loses the time of ten comparisons. So the loops here add up
// the results of comparisons, and do not branch on them.
func Select[T cmp.Ordered](values []T, k int) T {
	for tries := 4 * bits.Len(uint(len(values))); len(values) > maxCounted; tries-- {
		if tries == 0 {
			// The input defeats the pivots.
			slices.Sort(values)
			return values[k]
		}
		a := values[0]
		b := values[len(values)/2]
		c := values[len(values)-1]
		pivot := max(min(a, b), min(max(a, b), c))
		split := moveSmallerFirst(values, pivot)
		if split == 0 {
			// The pivot is the smallest value, and may be most of them.
			split = moveEqualFirst(values, pivot)
			if k < split {
				return pivot
			}
		}
		if k < split {
			values = values[:split]
		} else {
			values = values[split:]
			k -= split
		}
	}
	sortByCounting(values)
	return values[k]
}

// moveSmallerFirst moves the values below a pivot to the front, and counts them.
func moveSmallerFirst[T cmp.Ordered](values []T, pivot T) (count int) {
	for i, v := range values {
		values[i], values[count] = values[count], v
		count += oneIf(v < pivot)
	}
	return count
}

// moveEqualFirst moves the values that equal a pivot to the front, and counts them.
func moveEqualFirst[T cmp.Ordered](values []T, pivot T) (count int) {
	for i, v := range values {
		values[i], values[count] = values[count], v
		count += oneIf(v == pivot)
	}
	return count
}

// maxCounted is the number of values up to which comparing every pair is quicker than splitting them.
const maxCounted = 8

// sortByCounting places each of a few values by the number of those that belong before it.
func sortByCounting[T cmp.Ordered](values []T) {
	var sorted [maxCounted]T
	for i, v := range values {
		place := 0
		for _, earlier := range values[:i] {
			place += oneIf(earlier <= v)
		}
		for _, later := range values[i+1:] {
			place += oneIf(later < v)
		}
		sorted[place] = v
	}
	copy(values, sorted[:])
}

// oneIf compiles to no branch.
func oneIf(is bool) int {
	if is {
		return 1
	}
	return 0
}

// Float is either size of floating-point number.
type Float interface{ ~float32 | ~float64 }

// Median returns the middle value, or the mean of the middle two, and unknown if
// there are none. It reorders the values.
func Median[T Float](values []T) T {
	n := len(values)
	if n == 0 {
		return T(unknown.Float64)
	}
	upper := Select(values, n/2)
	if n%2 == 1 {
		return upper
	}
	return (slices.Max(values[:n/2]) + upper) / 2
}

// Quantile returns the nearest-rank quantile q, from 0 to 1, and unknown if there
// are no values. It reorders them.
func Quantile[T Float](values []T, q float64) T {
	n := len(values)
	if n == 0 {
		return T(unknown.Float64)
	}
	// The small term keeps 0.95 × 20 from rounding up to the 20th value.
	return Select(values, min(max(int(math.Ceil(q*float64(n)-1e-9))-1, 0), n-1))
}
