// Package loadmodel has the statistics by which rollouts and serving tell a
// server that is slow from one that is only busier than its peers.
package loadmodel

import "slices"

// MedianWithout returns the median of sorted values, less one of them.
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
