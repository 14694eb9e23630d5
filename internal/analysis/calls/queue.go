package calls

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/support/stats"
)

// Queue describes calls that waited for each other.
type Queue struct {
	// AtOnce is how many ran at a time.
	AtOnce int
	// Waits has the seconds that each call waited.
	Waits []float64
	// Within says that the waits are part of the calls' spans, as when the function itself takes a lock.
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

// level is the number of calls that ran from an instant until the next level's.
type level struct {
	at      int64
	running int
}

// queueBefore finds calls that waited before their spans began, because only so many may run at once. Under such a limit, that
// many run for at least half of the busy time, whereas unlimited calls seldom reach their peak. A call is taken to have waited
// for as long as it was ready and the limit was reached.
func queueBefore(all []Call) *Queue {
	if !slices.ContainsFunc(all, func(c Call) bool { return c.Start-c.Ready > Tolerance }) {
		return nil
	}
	levels := make([]level, 0, 2*len(all))
	for _, c := range all {
		levels = append(levels, level{c.Start, 1}, level{max(c.End-Tolerance, (c.Start+c.End)/2), -1})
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
		levels[i].running += before.running
		if before.running > 0 {
			timeAt[before.running] += levels[i].at - before.at
			busy += levels[i].at - before.at
		}
	}
	// The limit is the highest level but for the top 1% of the time.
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
		full[i] = full[i-1]
		if levels[i-1].running >= limit {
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

// minBehind is the number of calls that must have found others under way, to show a pattern.
const minBehind = 2 * minCalls

// maxPool is the largest limit that is looked for within spans.
const maxPool = 64

// queueWithin finds calls whose spans overlap, but which are served only so many at a time.
func queueWithin(all []Call) *Queue {
	// Of the calls between two pauses, the first to end had none ahead of it. So it shows how long a call takes by itself.
	var alone, overlapping []float64
	var busySeconds float64
	var busyUntil, firstEnd int64
	for _, c := range all {
		if c.Start+Tolerance >= busyUntil {
			alone = append(alone, c.Seconds())
			firstEnd = c.End
		} else {
			overlapping = append(overlapping, c.Seconds())
			if c.End < firstEnd {
				alone[len(alone)-1] = c.Seconds()
				firstEnd = c.End
			}
		}
		busySeconds += seconds(max(c.End-max(c.Start, busyUntil), 0))
		busyUntil = max(busyUntil, c.End)
	}
	solo := stats.Median(alone)
	if len(overlapping) < minBehind || stats.Median(overlapping) < 2*solo {
		return nil
	}
	// A pool of minSize would get through the calls in the time that they took. The first call to end is a quick one,
	// so the true size may be larger.
	minSize := max(int(solo*float64(len(all))/busySeconds), 1)
	var best *Queue
	minMisfit := math.Inf(1)
	for size := minSize; size <= min(2*minSize+1, maxPool); size++ {
		if q, misfit := inOrderOfArrival(all, size, solo); q != nil && misfit < minMisfit {
			best, minMisfit = q, misfit
		}
	}
	if best == nil {
		return oneAfterAnother(all, solo)
	}
	return best
}

// inOrderShare is the share of the calls that found a pool full which must end after a slot fell free for them. Of calls that
// wait for nothing, about half do.
const inOrderShare = 0.9

// inOrderOfArrival tests whether a pool of some size served the calls, first come first served. It fits if the calls that
// found it full took as long, once a slot fell free, as those that did not wait. Solo is the seconds that a call takes by itself.
// The queue is nil if the size does not fit, and a lower misfit is a better fit.
func inOrderOfArrival(all []Call, size int, solo float64) (_ *Queue, misfit float64) {
	// direct and behind have the lengths of the calls that found a slot free, and of those that did not.
	// served has the time from when a slot fell free for one of the latter to its end.
	var direct, behind, served []float64
	q := &Queue{AtOnce: size, Waits: make([]float64, len(all)), Within: true}
	freeAt := make([]int64, size)
	for i, c := range all {
		if c.Start+Tolerance >= freeAt[0] {
			direct = append(direct, c.Seconds())
		} else {
			behind = append(behind, c.Seconds())
			if c.End > freeAt[0] {
				served = append(served, seconds(c.End-freeAt[0]))
				q.Waits[i] = seconds(freeAt[0] - c.Start)
			}
		}
		freeAt[0] = max(freeAt[0], c.End)
		slices.Sort(freeAt)
	}
	if len(behind) < minBehind || float64(len(served)) < inOrderShare*float64(len(behind)) {
		return nil, 0
	}
	usual, service, withWait := stats.Median(direct), stats.Median(served), stats.Median(behind)
	misfit = math.Abs(service/usual - 1)
	// Calls that merely grow longer as a step goes on end in order too, but at uneven gaps.
	even := stats.Quantile(served, 0.05) >= service/2
	isLock := size == 1 && service >= solo/2 && float64(len(served)) >= lockedShare*float64(len(behind)) &&
		(even || withWait >= deepQueue*solo)
	if isLock || misfit <= poolFit && even && withWait >= 3*usual {
		// With a wrong size, the times of service hold parts of other calls and so vary more.
		return q, misfit + (stats.Quantile(served, 0.95)-stats.Quantile(served, 0.05))/service
	}
	return nil, 0
}

const (
	// lockedShare replaces inOrderShare for a lock, since in a pool of two, nine calls in ten can end in order as well.
	lockedShare = 0.98
	// poolFit is the share by which the median time of service may differ from that of the calls that did not wait.
	poolFit = 0.15
	// Where calls typically find deepQueue others ahead at a lock, their times of service need not be even.
	deepQueue = 8
	// evenGaps is the minimum ratio of the 10th percentile of the gaps between ends to their median. Random ends give 0.15.
	evenGaps = 0.55
)

// oneAfterAnother finds a lock that is not taken in order of arrival. Its calls end at even gaps, each as long as the solo
// seconds that one call takes by itself.
func oneAfterAnother(all []Call, solo float64) *Queue {
	order := make([]int, len(all))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(all[a].End, all[b].End) })
	var gaps []float64
	q := &Queue{AtOnce: 1, Waits: make([]float64, len(all)), Within: true}
	for n, i := range order[1:] {
		if freed := all[order[n]].End; all[i].Start+Tolerance < freed {
			gaps = append(gaps, seconds(all[i].End-freed))
			q.Waits[i] = seconds(freed - all[i].Start)
		}
	}
	if gap := stats.Median(gaps); len(gaps) < 2*minBehind || math.Abs(gap/solo-1) > 2*poolFit || stats.Quantile(gaps, 0.1) < evenGaps*gap {
		return nil
	}
	return q
}
