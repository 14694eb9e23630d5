package lookup

import (
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Namesake is one of the spans that share a trace id and a span id. In a job that
// seeds Python's random, every rank draws the same ids, so ids alone do not name a span.
type Namesake struct {
	Sender runs.Sender
	// Start and End are Unix nanoseconds.
	Start, End int64
	// Open means that it is known only from a report, made at End, that it had not ended.
	Open bool
}

// Finishes reports whether n is the finished form of a span that was reported as open.
// The report may have come with another resource than the span.
func (n Namesake) Finishes(open Namesake) bool {
	a, b := n.Sender, open.Sender
	return !n.Open && !differ(a.Rank, b.Rank, unknown.Int) && !differ(a.PID, b.PID, unknown.Int) && !differ(a.Host, b.Host, "") &&
		(n.End >= open.Start || !record.Timed(n.Start, n.End))
}

// differ reports whether two values are both given, and unequal.
func differ[T comparable](a, b, absent T) bool { return a != b && a != absent && b != absent }

// distance is the nanoseconds by which an instant lies outside the span.
func (n Namesake) distance(unixNano int64) int64 {
	switch {
	case !record.Timed(n.Start, n.End) || !record.Timed(unixNano, unixNano):
		return 0
	case n.Open:
		return max(n.Start-unixNano, 0)
	}
	return max(n.Start-unixNano, unixNano-n.End, 0)
}

// MayOwn reports whether a log record with the span's ids can have been made within it.
// Another process can do so if the trace's context was passed to it, but another rank has only drawn the same ids.
func (n Namesake) MayOwn(from runs.Sender, unixNano int64) bool {
	return !differ(n.Sender.Rank, from.Rank, unknown.Int) && (n.Sender.ID == from.ID || n.distance(unixNano) < int64(maxTraceGap))
}

// Owner returns the index of the span within which a log record with their ids was made, or -1 if that span has not arrived.
func Owner(spans []Namesake, from runs.Sender, unixNano int64) int {
	// These are the grounds for the choice, the strongest first. Less is better.
	grounds := func(n Namesake) []int64 {
		s := n.Sender
		return []int64{
			zeroIf(s.ID == from.ID), zeroIf(s.Rank == from.Rank), zeroIf(s.Host == from.Host), zeroIf(s.PID == from.PID),
			n.distance(unixNano), -n.Start,
		}
	}
	best := -1
	for i, n := range spans {
		if n.MayOwn(from, unixNano) && (best < 0 || slices.Compare(grounds(n), grounds(spans[best])) < 0) {
			best = i
		}
	}
	return best
}

func zeroIf(condition bool) int64 {
	if condition {
		return 0
	}
	return 1
}
