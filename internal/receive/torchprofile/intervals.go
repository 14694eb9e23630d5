package torchprofile

import (
	"cmp"
	"iter"
	"slices"
	"sort"
)

// interval is in nanoseconds from the trace's base time.
type interval struct{ start, end int64 }

func (i interval) length() int64 { return i.end - i.start }

func (i interval) holds(other interval) bool { return i.start <= other.start && other.end <= i.end }

// overlap has no positive length if there is none.
func (i interval) overlap(other interval) interval {
	return interval{max(i.start, other.start), min(i.end, other.end)}
}

func (i interval) bounds() interval { return i }

// timed is anything that embeds an interval.
type timed interface{ bounds() interval }

// outermostFirst orders by start, and puts an interval before those that it holds.
func outermostFirst[T timed](a, b T) int {
	x, y := a.bounds(), b.bounds()
	if x.start != y.start {
		return cmp.Compare(x.start, y.start)
	}
	return cmp.Compare(y.end, x.end)
}

// union returns the time that the intervals cover, in order. It uses their memory.
func union(list []interval) []interval {
	slices.SortFunc(list, outermostFirst)
	merged := list[:0]
	for _, next := range list {
		merged = extend(merged, next)
	}
	return merged
}

// extend adds to a union an interval that starts no earlier than its last.
func extend(merged []interval, next interval) []interval {
	if last := len(merged) - 1; last >= 0 && next.start <= merged[last].end {
		merged[last].end = max(merged[last].end, next.end)
		return merged
	}
	return append(merged, next)
}

// touching returns those of some items that reach into an interval. They must be in order, and not overlap.
func touching[T timed](list []T, bounds interval) []T {
	list = list[sort.Search(len(list), func(i int) bool { return list[i].bounds().end > bounds.start }):]
	n := 0
	for n < len(list) && list[n].bounds().start < bounds.end {
		n++
	}
	return list[:n]
}

// covered returns how much of an interval some items cover. They must be in order, and not overlap.
func covered[T timed](list []T, bounds interval) (total int64) {
	for _, item := range touching(list, bounds) {
		total += max(0, item.bounds().overlap(bounds).length())
	}
	return total
}

// pieces cuts an interval at the edges of some items, and yields each piece with its item, or nil between items. The items
// must be in order, and not overlap.
func pieces[T timed](list []T, bounds interval) iter.Seq2[interval, *T] {
	return func(yield func(interval, *T) bool) {
		at, inside := bounds.start, touching(list, bounds)
		for i := range inside {
			part := inside[i].bounds().overlap(interval{at, bounds.end})
			if part.length() <= 0 {
				continue
			}
			if at < part.start && !yield(interval{at, part.start}, nil) || !yield(part, &inside[i]) {
				return
			}
			at = part.end
		}
		if at < bounds.end {
			yield(interval{at, bounds.end}, nil)
		}
	}
}

// labelled is an interval in which one label holds.
type labelled[L any] struct {
	interval
	label L
}

// flatten turns nested items, sorted outermost first, into intervals that do not overlap.
// An item's label is made from that of the item around it, which is zero if there is none.
func flatten[T timed, L any](items []T, labelOf func(item T, outer L) L) (flat []labelled[L]) {
	var open []labelled[L]
	var at int64
	advance := func(until int64) {
		for len(open) > 0 {
			top := open[len(open)-1]
			if end := min(top.end, until); end > at {
				flat = append(flat, labelled[L]{interval{at, end}, top.label})
				at = end
			}
			if top.end > until {
				break
			}
			open = open[:len(open)-1]
		}
		at = until
	}
	for _, item := range items {
		advance(item.bounds().start)
		var outer L
		if len(open) > 0 {
			outer = open[len(open)-1].label
		}
		open = append(open, labelled[L]{item.bounds(), labelOf(item, outer)})
	}
	advance(forever)
	return flat
}

// forever is later than any time in a trace.
const forever = 1<<63 - 1
