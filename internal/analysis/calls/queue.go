package calls

import (
	"cmp"
	"math"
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
	slices.SortFunc(levels, func(a, b level) int {
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return b.running - a.running
	})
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

// minBehind calls that had to wait show a pattern.
const minBehind = 2 * minCalls

// maxPool is the largest limit that is looked for within spans.
const maxPool = 64

// queueWithin finds calls whose spans overlap, and that yet are served only so many at a time.
func queueWithin(all []Call) *Queue {
	// The first to end after a pause found none ahead of it, and says how long a call takes by itself.
	var alone, lengths []float64
	busy, busyUntil, firstEnd := 0.0, int64(0), int64(0)
	for _, c := range all {
		if c.Start+overlap >= busyUntil {
			alone, firstEnd = append(alone, c.Seconds()), c.End
		} else if lengths = append(lengths, c.Seconds()); c.End < firstEnd {
			alone[len(alone)-1], firstEnd = c.Seconds(), c.End
		}
		busy, busyUntil = busy+seconds(max(c.End-max(c.Start, busyUntil), 0)), max(busyUntil, c.End)
	}
	own := stats.Median(alone)
	if len(lengths) < minBehind || stats.Median(lengths) < 2*own {
		return nil
	}
	// So many places would get through the calls in the time that it took. The first to end is a quick one, so this is low.
	least := max(int(own*float64(len(all))/busy), 1)
	var best *Queue
	closest := math.Inf(1)
	for places := least; places <= min(2*least+1, maxPool); places++ {
		if q, misfit := inOrderOfArrival(all, places, own); q != nil && misfit < closest {
			best, closest = q, misfit
		}
	}
	if best == nil {
		return oneAfterAnother(all, own)
	}
	return best
}

// inOrderShare of the calls that take turns end after a place fell free for them. Of free ones half do.
const inOrderShare = 0.9

// inOrderOfArrival tries a number of places. It fits if the calls that found none free then took as long as those that did.
func inOrderOfArrival(all []Call, places int, own float64) (_ *Queue, misfit float64) {
	var direct, served, behind []float64
	q, freeAt := &Queue{AtOnce: places, Waits: make([]float64, len(all)), Within: true}, make([]int64, places)
	for i, c := range all {
		if c.Start+overlap >= freeAt[0] {
			direct = append(direct, c.Seconds())
		} else if behind = append(behind, c.Seconds()); c.End > freeAt[0] {
			served, q.Waits[i] = append(served, seconds(c.End-freeAt[0])), seconds(freeAt[0]-c.Start)
		}
		freeAt[0] = max(freeAt[0], c.End)
		slices.Sort(freeAt)
	}
	if len(behind) < minBehind || float64(len(served)) < inOrderShare*float64(len(behind)) {
		return nil, 0
	}
	// Calls that merely grow longer as a step goes on end in order too, but at uneven gaps.
	usual, turn, waiting := stats.Median(direct), stats.Median(served), stats.Median(behind)
	misfit, even := math.Abs(turn/usual-1), stats.Quantile(served, 0.05) >= turn/2
	isLock := places == 1 && turn >= own/2 && float64(len(served)) >= lockedShare*float64(len(behind)) && (even || waiting >= deepQueue*own)
	if isLock || misfit <= poolFit && even && waiting >= 3*usual {
		// With a wrong number of places, turns hold parts of other calls and so differ more.
		return q, misfit + (stats.Quantile(served, 0.95)-stats.Quantile(served, 0.05))/turn
	}
	return nil, 0
}

const (
	// lockedShare is asked of one place, since of calls in a pool of two nine in ten can end in order.
	lockedShare = 0.98
	// poolFit is how far a turn may differ from a call that did not wait. With deepQueue calls ahead, turns may be of any length.
	poolFit, deepQueue = 0.15, 8
	// evenGaps is the least that the quick tenth of the gaps between ends may be of their median. By chance it is 0.15.
	evenGaps = 0.55
)

// oneAfterAnother finds a lock that is not taken in order of arrival. Its calls end evenly, each as long after the last as one takes alone.
func oneAfterAnother(all []Call, own float64) *Queue {
	order := make([]int, len(all))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(all[a].End, all[b].End) })
	var gaps []float64
	q := &Queue{AtOnce: 1, Waits: make([]float64, len(all)), Within: true}
	for n, i := range order[1:] {
		if freed := all[order[n]].End; all[i].Start+overlap < freed {
			gaps, q.Waits[i] = append(gaps, seconds(all[i].End-freed)), seconds(freed-all[i].Start)
		}
	}
	if gap := stats.Median(gaps); len(gaps) < 2*minBehind || math.Abs(gap/own-1) > 2*poolFit || stats.Quantile(gaps, 0.1) < evenGaps*gap {
		return nil
	}
	return q
}
