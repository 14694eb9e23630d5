package calls

import (
	"cmp"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/support/stats"
)

// Queue is calls that waited for each other.
type Queue struct {
	// AtOnce is how many ran at a time.
	AtOnce int
	// Waits has the seconds that each call waited. Within says that those are part of its span, as with a lock inside it.
	Waits  []float64
	Within bool
}

// FindQueue returns nil unless some of the calls, which are in order of start, waited for others.
func FindQueue(all []Call) *Queue {
	if len(all) < minCalls {
		return nil
	}
	if q := queueWithin(all); q != nil {
		return q
	}
	return queueBefore(all)
}

// overlap is how long one call may seem to run into the next, by rounding.
const overlap = 1_000_000

// level is how many calls ran from an instant until the next level's.
type level struct {
	at      int64
	running int
}

// queueBefore finds a limit on how many run at once. Calls under a limit spend half their time at it, where
// free ones seldom reach their peak. A call then waited for as long as it was ready and the limit was reached.
func queueBefore(all []Call) *Queue {
	if !slices.ContainsFunc(all, func(c Call) bool { return c.Start-c.Ready > overlap }) {
		return nil
	}
	levels := make([]level, 0, 2*len(all))
	for _, c := range all {
		levels = append(levels, level{c.Start, 1}, level{max(c.End-overlap, (c.Start+c.End)/2), -1})
	}
	slices.SortFunc(levels, func(a, b level) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(b.running, a.running)) })
	var busy int64
	timeAt := make([]int64, len(all)+1)
	for i := 1; i < len(levels); i++ {
		before := levels[i-1]
		if levels[i].running += before.running; before.running > 0 {
			timeAt[before.running] += levels[i].at - before.at
			busy += levels[i].at - before.at
		}
	}
	limit := len(all)
	for above := int64(0); limit > 1 && above+timeAt[limit] < busy/100; limit-- {
		above += timeAt[limit]
	}
	if timeAt[limit] < busy/2 {
		return nil
	}
	// full has the time at the limit up to each level.
	full := make([]int64, len(levels))
	for i := 1; i < len(levels); i++ {
		if full[i] = full[i-1]; levels[i-1].running >= limit {
			full[i] += levels[i].at - levels[i-1].at
		}
	}
	fullUntil := func(at int64) int64 {
		i := sort.Search(len(levels), func(i int) bool { return levels[i].at > at }) - 1
		if i < 0 {
			return 0
		}
		if levels[i].running >= limit {
			return full[i] + at - levels[i].at
		}
		return full[i]
	}
	q := &Queue{AtOnce: limit, Waits: make([]float64, len(all))}
	for i, c := range all {
		q.Waits[i] = seconds(fullUntil(c.Start) - fullUntil(c.Ready))
	}
	return q
}

// inOrderShare of the calls that take turns at a lock end in the order in which they came. Of free ones half do.
const inOrderShare = 0.9

// queueWithin finds calls that overlap and yet are served one at a time: they end in order,
// each as long after the one before as a call takes that finds none ahead of it.
func queueWithin(all []Call) *Queue {
	var alone, behind, served []float64
	q, inOrder, busyUntil := &Queue{AtOnce: 1, Waits: make([]float64, len(all)), Within: true}, 0, int64(0)
	for i, c := range all {
		if c.Start+overlap >= busyUntil {
			alone = append(alone, c.Seconds())
		} else if behind = append(behind, c.Seconds()); c.End > busyUntil {
			inOrder, served, q.Waits[i] = inOrder+1, append(served, seconds(c.End-busyUntil)), seconds(busyUntil-c.Start)
		}
		busyUntil = max(busyUntil, c.End)
	}
	if len(behind) < 2*minCalls || float64(inOrder) < inOrderShare*float64(len(behind)) {
		return nil
	}
	if own := stats.Median(alone); stats.Median(served) < own/2 || stats.Median(behind) < 2*own {
		return nil
	}
	return q
}
