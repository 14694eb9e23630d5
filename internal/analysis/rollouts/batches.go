package rollouts

import (
	"maps"
	"math"
	"slices"
	"time"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
)

// batch is the attempts that were waited for together. A step has one, and
// more if evaluation, or a job that restarted, used its number again.
type batch struct {
	step int32
	// round counts the batches of one step from zero.
	round int
	// entries are in order of start.
	entries []entry
	// start is the first attempt's, and last is when the last was seen.
	start, last int64
	// ends are the seconds from start to each finished attempt's end, in ascending order.
	ends []float64
	open bool
	// turn is its place in the order of time, and compared says that it is among the analysis's compared batches.
	turn     int
	compared bool
}

// entry repeats what sorting needs of an attempt, since attempts lie in memory in no useful order.
type entry struct {
	start, end int64
	// index is the attempt's in the table.
	index int32
	ended bool
	// whole means that no usual stage is missing, which would inflate its parent's self time.
	whole  bool
	reused bool
}

func (a *analysis) attempt(e entry) *table.Attempt { return a.Attempts[e.index] }

func (b *batch) since(unixNano int64) float64 { return float64(unixNano-b.start) / 1e9 }

// by returns the nearest-rank time by which that percentage of the sorted ends had come.
func by(ends []float64, percent int) float64 { return ends[(len(ends)*percent+99)/100-1] }

func (b *batch) seconds() float64 { return by(b.ends, 100) }

// timeOf is a batch's part of the rollout time.
func (a *analysis) timeOf(b *batch) (seconds float64) {
	if !a.independent {
		return b.seconds()
	}
	for _, e := range b.entries {
		seconds += float64(e.end-e.start) / 1e9
	}
	return seconds
}

// exportLag is longer than any exporter holds a span back. A rollout that ended
// within it of the run's last span may have spans that are still on their way.
const exportLag = int64(30 * time.Second)

// usualShare is the share of completed rollouts that must have a stage for its absence to mean a lost span.
const usualShare = 0.98

// surveyed is the most attempts that surveyStages reads. They lie in no order of time, so the first are a fair sample.
const surveyed = 50_000

func (a *analysis) surveyStages() {
	settled, having := 0, make([]int, len(a.Stages))
	generating := make([]int, len(a.Stages))
	a.endless = !a.Rooted
	for _, attempt := range a.Attempts[:min(len(a.Attempts), surveyed)] {
		a.endless = a.endless && attempt.State == table.Running
		counts := attempt.State == table.Completed && attempt.End < a.End-exportLag
		if counts {
			settled++
		}
		for _, v := range attempt.Visits {
			if counts {
				having[v.Stage]++
			}
			if generating[v.Stage]--; v.Generating {
				generating[v.Stage] += 2
			}
		}
	}
	a.usual, a.perToken = make([]bool, len(a.Stages)), make([]bool, len(a.Stages))
	for stage, n := range having {
		a.perToken[stage] = generating[stage] > 0
		if a.usual[stage] = n > 0 && float64(n) >= usualShare*float64(settled); a.usual[stage] {
			a.usualCount++
		}
	}
}

func (a *analysis) splitBatches() {
	counts := map[int32]int{}
	for _, attempt := range a.Attempts {
		counts[attempt.Step]++
	}
	steps := slices.Sorted(maps.Keys(counts))
	entries, indexOf := make([][]entry, len(steps)), make(map[int32]int, len(steps))
	for i, step := range steps {
		entries[i], indexOf[step] = make([]entry, 0, counts[step]), i
	}
	for i, attempt := range a.Attempts {
		usual := 0
		for _, v := range attempt.Visits {
			if a.usual[v.Stage] {
				usual++
			}
		}
		list := &entries[indexOf[attempt.Step]]
		*list = append(*list, entry{
			start: attempt.Start, end: attempt.End, index: int32(i), reused: attempt.Reused,
			// A verdict whose rollout's spans never came does not say when that ended.
			ended: (attempt.State != table.Running || a.endless) && len(attempt.Visits) > 0, whole: usual == a.usualCount,
		})
	}
	rounds := make([][]*batch, len(steps))
	parallel.Each(len(steps), func() func(int) {
		return func(i int) { rounds[i] = a.splitStep(steps[i], entries[i]) }
	})
	a.batches = slices.Concat(rounds...)
	a.longest = a.longestOfLate()

	a.independent = a.ByAgents && !a.Trained && len(steps) == 1 && steps[0] == table.Unknown
	latestStart := int64(0)
	for _, b := range a.batches {
		latestStart = max(latestStart, b.start)
	}
	for _, b := range a.batches {
		// Rollouts that have no step, in a run whose others do, were not waited for together.
		stray := b.step == table.Unknown && len(steps) > 1
		b.open = len(b.ends) == 0 || b.last >= latestStart && a.unsettled(b)
		b.compared = !b.open && !stray && b.seconds() > 0
		if b.compared {
			a.compared, a.seconds = append(a.compared, b), a.seconds+a.timeOf(b)
		}
	}
}

// smallestRound keeps rollouts that run one at a time from making a batch each.
const smallestRound = 8

// maxUnbroken is where rollouts that have no step and never pause are cut all the same,
// so that a fault in one part of a long run is not judged against all of it.
const maxUnbroken = int64(time.Hour)

// splitStep starts a new batch where, with no rollout running, one begins that
// is of another sampler: it has an earlier rollout's id, or another batch's
// name. Where no step is known, the pause alone will do.
func (a *analysis) splitStep(step int32, entries []entry) (batches []*batch) {
	slices.SortFunc(entries, func(x, y entry) int {
		if x.start == y.start {
			return int(x.index - y.index)
		}
		return int(x.start - y.start)
	})
	for len(entries) > 0 {
		b := &batch{step: step, round: len(batches), last: math.MinInt64}
		n := 0
		for ; n < len(entries); n++ {
			e := entries[n]
			if n >= smallestRound && step == table.Unknown && e.start-entries[0].start > maxUnbroken {
				break
			}
			if n >= smallestRound && e.start > b.last &&
				(step == table.Unknown || e.reused || a.attempt(e).Batch != a.attempt(entries[n-1]).Batch) {
				break
			}
			b.last = max(b.last, e.end)
		}
		b.entries, entries, b.ends = entries[:n], entries[n:], make([]float64, 0, n)
		// An attempt without a root is timed by another host's clock.
		b.start = b.entries[max(slices.IndexFunc(b.entries, func(e entry) bool { return e.ended }), 0)].start
		for _, e := range b.entries {
			if e.ended {
				b.ends = append(b.ends, b.since(e.end))
			}
		}
		slices.Sort(b.ends)
		batches = append(batches, b)
	}
	return batches
}

// unsettled reports whether a batch has rollouts that may yet end, or spans that may yet arrive.
func (a *analysis) unsettled(b *batch) bool {
	return slices.ContainsFunc(b.entries, func(e entry) bool {
		if !e.ended {
			return len(a.attempt(e).Visits) > 0 && !a.isStuck(a.attempt(e))
		}
		return !e.whole && e.end >= a.End-exportLag && a.attempt(e).State == table.Completed
	})
}
