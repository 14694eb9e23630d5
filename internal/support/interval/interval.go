// Package interval measures sets of stretches of time.
package interval

import (
	"cmp"
	"slices"
	"sort"
)

// Interval runs from one instant up to another, in Unix nanoseconds.
type Interval struct{ Start, End int64 }

// Seconds is its length.
func (i Interval) Seconds() float64 { return float64(i.End-i.Start) / 1e9 }

// Set is intervals in order of time, of which none overlap.
type Set []Interval

// Union returns the time that any of some intervals covers. It takes over their memory.
func Union(all []Interval) Set {
	slices.SortFunc(all, func(a, b Interval) int { return cmp.Compare(a.Start, b.Start) })
	set := all[:0]
	for _, next := range all {
		if n := len(set); n > 0 && next.Start <= set[n-1].End {
			set[n-1].End = max(set[n-1].End, next.End)
		} else if next.End > next.Start {
			set = append(set, next)
		}
	}
	return set
}

// Overlapping returns the intervals that reach into the time between two instants.
func (s Set) Overlapping(from, to int64) Set {
	first := sort.Search(len(s), func(i int) bool { return s[i].End > from })
	s = s[first:]
	return s[:sort.Search(len(s), func(i int) bool { return s[i].Start >= to })]
}

// Within returns the seconds that the set has between two instants.
func (s Set) Within(from, to int64) (seconds float64) {
	for _, i := range s.Overlapping(from, to) {
		seconds += max(Interval{max(i.Start, from), min(i.End, to)}.Seconds(), 0)
	}
	return seconds
}

// Seconds is the time that the set covers.
func (s Set) Seconds() (seconds float64) {
	for _, i := range s {
		seconds += i.Seconds()
	}
	return seconds
}
