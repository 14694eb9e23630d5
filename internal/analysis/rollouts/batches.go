package rollouts

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/unknown"
)

// batch is the attempts that were waited for together. A step has one, and
// more if evaluation, or a job that restarted, used its number again.
type batch struct {
	step int32
	// round counts the batches of one step from zero.
	round int
	// entries are in order of start.
	entries []entry
	// start is when the first attempt began, and last is the latest end or sign of progress, in Unix nanoseconds.
	start, last int64
	// ends are the seconds from start to each finished attempt's end, in ascending order.
	ends []float64
	// open means that some of its rollouts may yet end, or some of its spans arrive.
	open bool
	// ordinal is its step's place in the order of time.
	ordinal int
	// compared says that it is among the analysis's compared batches.
	compared bool
}

// entry repeats what sorting needs of an attempt, since attempts lie in memory in no useful order.
type entry struct {
	start, end int64
	// index is the attempt's in the table.
	index int32
	ended bool
	// complete means that no usual stage is missing, which would inflate its parent's self time.
	complete bool
	reused   bool
}

func (a *analysis) attempt(e entry) *table.Attempt { return a.Attempts[e.index] }

// since returns the seconds from the batch's start to an instant.
func (b *batch) since(unixNano int64) float64 { return float64(unixNano-b.start) / 1e9 }

// percentile returns the nearest-rank percentile of values that are sorted.
func percentile(sorted []float64, percent int) float64 { return sorted[(len(sorted)*percent+99)/100-1] }

// seconds is the time from the batch's start to its last end. Some attempt must have ended.
func (b *batch) seconds() float64 { return percentile(b.ends, 100) }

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

// maxSurveyed bounds the attempts that surveyStages reads. They lie in no order of time, so the first are a fair sample.
const maxSurveyed = 50_000

// surveyStages learns which stages nearly every rollout has, and which make tokens.
func (a *analysis) surveyStages() {
	settled, having := 0, make([]int, len(a.Stages))
	// generating counts the visits that make tokens, less those that do not.
	generating := make([]int, len(a.Stages))
	a.rootless = !a.Rooted
	for _, attempt := range a.Attempts[:min(len(a.Attempts), maxSurveyed)] {
		a.rootless = a.rootless && attempt.State == table.Running
		counts := attempt.State == table.Completed && attempt.End < a.End-exportLag
		if counts {
			settled++
		}
		for _, v := range attempt.Visits {
			if counts {
				having[v.Stage]++
			}
			if v.Generating {
				generating[v.Stage]++
			} else {
				generating[v.Stage]--
			}
		}
	}
	a.usual, a.perToken = make([]bool, len(a.Stages)), make([]bool, len(a.Stages))
	for stage, n := range having {
		a.perToken[stage] = generating[stage] > 0
		a.usual[stage] = n > 0 && float64(n) >= usualShare*float64(settled)
		if a.usual[stage] {
			a.usualCount++
		}
	}
}

// splitBatches groups the attempts into batches, in order of step, and decides which of those can be compared.
func (a *analysis) splitBatches() {
	counts := map[int32]int{}
	for _, attempt := range a.Attempts {
		counts[attempt.Step]++
	}
	steps := slices.Sorted(maps.Keys(counts))
	entries, indexOf := make([][]entry, len(steps)), make(map[int32]int, len(steps))
	for i, step := range steps {
		entries[i] = make([]entry, 0, counts[step])
		indexOf[step] = i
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
			// An attempt with no stage has only a late outcome, which does not say when the rollout ended.
			ended: (attempt.State != table.Running || a.rootless) && len(attempt.Visits) > 0, complete: usual == a.usualCount,
		})
	}
	rounds := make([][]*batch, len(steps))
	parallel.Each(len(steps), func() func(int) {
		return func(i int) { rounds[i] = a.splitStep(steps[i], entries[i]) }
	})
	a.batches = slices.Concat(rounds...)
	a.longest = a.longestRecent()

	a.independent = a.ByAgents && !a.Trained && len(steps) == 1 && steps[0] == unknown.Int
	latestStart := int64(0)
	for _, b := range a.batches {
		latestStart = max(latestStart, b.start)
	}
	for _, b := range a.batches {
		// Rollouts that have no step, in a run whose others do, were not waited for together.
		stray := b.step == unknown.Int && len(steps) > 1
		b.open = len(b.ends) == 0 || b.last >= latestStart && a.unsettled(b)
		b.compared = !b.open && !stray && b.seconds() > 0
		if b.compared {
			a.compared = append(a.compared, b)
			a.seconds += a.timeOf(b)
		}
	}
}

// minBatchSize keeps rollouts that run one at a time from making a batch each.
const minBatchSize = 8

// maxUnbroken is the length at which rollouts that have no step and never pause are cut into batches, so that a fault in one
// part of a long run is not judged against all of it.
const maxUnbroken = int64(time.Hour)

// splitStep splits one step's entries into batches. A new batch begins after a pause in which no rollout ran, if the next
// rollout reuses an earlier one's id or has another batch name, as those of evaluation do. Where no step is known, the pause
// is enough.
func (a *analysis) splitStep(step int32, entries []entry) (batches []*batch) {
	slices.SortFunc(entries, func(x, y entry) int {
		if x.start == y.start {
			return cmp.Compare(x.index, y.index)
		}
		return cmp.Compare(x.start, y.start)
	})
	for len(entries) > 0 {
		b := &batch{step: step, round: len(batches), last: math.MinInt64}
		n := 0
		for ; n < len(entries); n++ {
			e := entries[n]
			if n >= minBatchSize && step == unknown.Int && e.start-entries[0].start > maxUnbroken {
				break
			}
			if n >= minBatchSize && e.start > b.last &&
				(step == unknown.Int || e.reused || a.attempt(e).Batch != a.attempt(entries[n-1]).Batch) {
				break
			}
			b.last = max(b.last, e.end)
		}
		b.entries = entries[:n]
		entries = entries[n:]
		b.ends = make([]float64, 0, n)
		// An attempt without a root is timed by another host's clock, so the batch starts with the first that ended.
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
		return !e.complete && e.end >= a.End-exportLag && a.attempt(e).State == table.Completed
	})
}
