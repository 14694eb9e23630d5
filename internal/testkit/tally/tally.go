// Package tally scores long simulated runs, for the accuracy benches of rollouts and serving.
package tally

import "github.com/steplens/steplens/internal/support/parallel"

// Months counts the planted faults, those that were found, those found but wrongly called ongoing or over, and the false alarms.
type Months struct {
	Planted, Found, WrongState, Alarms int
	Problems                           []string
}

// SumMonths tries n seeds in parallel, and adds up their counts.
func SumMonths(firstSeed uint64, n int, try func(seed uint64) Months) (sum Months) {
	for _, m := range eachSeed(firstSeed, n, try) {
		sum.Planted += m.Planted
		sum.Found += m.Found
		sum.WrongState += m.WrongState
		sum.Alarms += m.Alarms
		sum.Problems = append(sum.Problems, m.Problems...)
	}
	return sum
}

// MeetsGoal asks that 95% of faults are found with the right state, with a false alarm in 20 months at most.
func (m Months) MeetsGoal(months int) bool {
	return 100*(m.Found-m.WrongState) >= 95*m.Planted && 20*m.Alarms <= months
}

// Live is what a monitor would have seen of growing runs with one fault each. T counts steps or time.
type Live[T ~int | ~int64] struct {
	Reports int
	// Flips counts the times that a finding closed while its fault lasted, or opened before or after it.
	Flips int
	// Opened and Closed are the longest delays from a fault's beginning and end until the finding followed.
	// For one run they start as its length, which stays if the finding never follows.
	Opened, Closed T
	Problems       []string

	wasOpen bool
}

// See takes the next report on one run: whether it has the finding open, whether the fault
// lasts, and how long ago that began and ended. It reports whether the finding flipped.
func (l *Live[T]) See(open, lasts bool, sinceBegan, sinceEnded T) (flipped bool) {
	l.Reports++
	switch {
	case open == l.wasOpen:
	case open && lasts:
		l.Opened = min(l.Opened, sinceBegan)
	case !open && sinceEnded > 0:
		l.Closed = min(l.Closed, sinceEnded)
	default:
		l.Flips++
		flipped = true
	}
	l.wasOpen = open
	return flipped
}

// SumLive tries n seeds in parallel. It adds up their counts, and keeps the longest delays.
func SumLive[T ~int | ~int64](firstSeed uint64, n int, try func(seed uint64) Live[T]) (sum Live[T]) {
	for _, l := range eachSeed(firstSeed, n, try) {
		sum.Reports += l.Reports
		sum.Flips += l.Flips
		sum.Problems = append(sum.Problems, l.Problems...)
		sum.Opened, sum.Closed = max(sum.Opened, l.Opened), max(sum.Closed, l.Closed)
	}
	return sum
}

func eachSeed[T any](first uint64, n int, try func(seed uint64) T) []T {
	results := make([]T, n)
	parallel.Each(n, func() func(int) { return func(i int) { results[i] = try(first + uint64(i)) } })
	return results
}
