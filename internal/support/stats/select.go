// Package stats has distributions, and the robust statistics that more than one analysis uses.
package stats

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// Select returns the value at index k of the sorted values, in linear time. It
// reorders them so that none before k is larger and none after it is smaller.
func Select[T cmp.Ordered](values []T, k int) T {
	lo, hi := 0, len(values)-1
	// Sorting takes over on short ranges, and on input that defeats the pivots.
	for tries := 4 * bits.Len(uint(len(values))); hi-lo > 12 && tries > 0; tries-- {
		a, b, c := values[lo], values[lo+(hi-lo)/2], values[hi]
		pivot := max(min(a, b), min(max(a, b), c))
		i, j := lo, hi
		for i <= j {
			for values[i] < pivot {
				i++
			}
			for values[j] > pivot {
				j--
			}
			if i <= j {
				values[i], values[j] = values[j], values[i]
				i, j = i+1, j-1
			}
		}
		switch {
		case k <= j:
			hi = j
		case k >= i:
			lo = i
		default:
			return values[k]
		}
	}
	slices.Sort(values[lo : hi+1])
	return values[k]
}

// Float is either size of floating-point number.
type Float interface{ ~float32 | ~float64 }

// Median returns the middle value, or the mean of the middle two, and NaN if
// there are none. It reorders the values.
func Median[T Float](values []T) T {
	n := len(values)
	if n == 0 {
		return T(math.NaN())
	}
	upper := Select(values, n/2)
	if n%2 == 1 {
		return upper
	}
	return (slices.Max(values[:n/2]) + upper) / 2
}

// Quantile returns the nearest-rank quantile q, from 0 to 1, and NaN if there
// are no values. It reorders them.
func Quantile[T Float](values []T, q float64) T {
	n := len(values)
	if n == 0 {
		return T(math.NaN())
	}
	// The small term keeps 0.95 × 20 from rounding up to the 20th value.
	return Select(values, min(max(int(math.Ceil(q*float64(n)-1e-9))-1, 0), n-1))
}
