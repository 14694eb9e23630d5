package torchprofile

import (
	"cmp"
	"slices"
	"sort"
)

// deviceClock says when the GPU reached each moment of the host's program: once
// it had finished all the compute that was launched before. A span's time on
// the GPU is the difference of two readings, as two CUDA events would give it.
type deviceClock struct{ launched, finished []int64 }

// compute returns the kernels of the stream that computes most. Other streams
// prefetch and copy beside it, and hold the step up only where they stall it.
func (t *Trace) compute() []kernel {
	busy, busiest := map[int64]int64{}, int64(0)
	for _, k := range t.kernels {
		if k.collective == "" {
			if busy[k.stream] += k.end - k.start; busy[k.stream] > busy[busiest] {
				busiest = k.stream
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(t.kernels), func(k kernel) bool { return k.collective != "" || k.stream != busiest })
}

func (t *Trace) deviceClock(compute []kernel) deviceClock {
	var work []interval // from the launch to the kernel's end
	for _, k := range compute {
		if launch, ok := t.launches[k.correlation]; ok {
			work = append(work, interval{launch, k.end})
		}
	}
	sortByStart(work)
	var c deviceClock
	latest := int64(0)
	for _, w := range work {
		latest = max(latest, w.end)
		c.launched, c.finished = append(c.launched, w.start), append(c.finished, latest)
	}
	return c
}

func (c deviceClock) at(host int64) int64 {
	if before, _ := slices.BinarySearch(c.launched, host); before > 0 {
		return max(host, c.finished[before-1])
	}
	return host
}

func (c deviceClock) during(host interval) interval {
	return interval{c.at(host.start), c.at(host.end)}
}

func sortByStart(list []interval) {
	slices.SortFunc(list, func(a, b interval) int { return cmp.Compare(a.start, b.start) })
}

// union returns the time that the intervals cover, in order.
func union(list []interval) (merged []interval) {
	sortByStart(list)
	for _, next := range list {
		if last := len(merged) - 1; last >= 0 && next.start <= merged[last].end {
			merged[last].end = max(merged[last].end, next.end)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// waits returns the time in which a rank stood idle for a collective: the gaps
// in its work that last until about the collective's end, which a busy host
// stamps late. Where work runs on well past a gap, the collective was hidden.
func waits(work, collectives []interval) (idle []interval) {
	work = union(work)
	for _, c := range collectives {
		from := c.start
		for _, next := range append(within(work, c), interval{c.end, c.end}) {
			if gap := next.start - from; gap > 2*(c.end-next.start) {
				idle = append(idle, interval{from, next.start})
			}
			from = next.end
		}
	}
	return union(idle)
}

// within returns the parts of an ordered list that lie in an interval.
func within(list []interval, bounds interval) (parts []interval) {
	for i := sort.Search(len(list), func(i int) bool { return list[i].end > bounds.start }); i < len(list) && list[i].start < bounds.end; i++ {
		parts = append(parts, interval{max(list[i].start, bounds.start), min(list[i].end, bounds.end)})
	}
	return parts
}
