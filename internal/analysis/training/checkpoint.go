package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// save is one checkpoint of the whole job.
type save struct {
	// number may be unknown.Int. Start and end are on the clock of its attempt's first rank.
	number, start, end int64
	// blocked is the seconds that it took its slowest rank, for which the others wait.
	blocked float64
	// cycle is the usual seconds between saves at that time.
	cycle float64
}

func (s save) slow() bool { return s.blocked > sharedLoss*s.cycle }

// findCheckpoints reports the time for which saves blocked training. A save is measured against the
// time between saves, which may be far longer than a stretch. In a long run, each series of slow saves is a finding.
func (j *job) findCheckpoints() {
	// Without steps or a span around them, the run's spans need not show how long it was.
	if j.goodput == nil || j.goodput.Steps == 0 && j.goodput.Other == 0 {
		return
	}
	saves := j.listSaves()
	stretch := float64(stretchSeconds)
	found := false
	if j.grid != nil {
		stretch = j.grid.stretchLength()
	}
	if j.goodput.Total > stretch {
		for _, r := range slowSeries(saves, stretch) {
			blocked, lasted := sumSaves(within(saves, r))
			if blocked <= sharedLoss*max(lasted, stretch) {
				continue
			}
			price := j.priceInRun(blocked)
			if lasted < j.goodput.Total/2 {
				price = priceInStretch(blocked, lasted, false)
			}
			j.report(j.describeSaves(within(saves, r), price, j.stillSlow(saves, r.last)))
			found = true
		}
	}
	if blocked, _ := sumSaves(saves); !found && blocked > sharedLoss*(j.goodput.Total-j.goodput.Startup-j.goodput.Stalled) {
		last := len(saves) - 1
		for last > 0 && !saves[last].slow() {
			last--
		}
		j.report(j.describeSaves(saves, j.priceInRun(blocked), j.stillSlow(saves, last)))
	}
}

// listSaves returns the saves in order.
func (j *job) listSaves() (saves []save) {
	for _, attempt := range j.attempts {
		byKey := map[int64]save{}
		for _, w := range attempt {
			own := map[int64]float64{}
			skew := clockSkew(attempt[0], w)
			for i, span := range w.Interruptions {
				if span.Role != dialect.RoleCheckpoint {
					continue
				}
				key := span.Number
				if key == unknown.Int {
					key = int64(-1 - i)
				}
				s, known := byKey[key]
				if !known {
					s = save{number: span.Number, start: span.Start + skew}
				}
				own[key] += steps.Seconds(span.End - span.Start)
				s.blocked = max(s.blocked, own[key])
				s.end = s.start + int64(s.blocked*1e9)
				byKey[key] = s
			}
		}
		saves = append(saves, slices.SortedFunc(maps.Values(byKey), func(a, b save) int {
			return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.number, b.number))
		})...)
	}

	// A cycle is at least the median of its neighbours, so that a save does not count as slow only because it came right after
	// another.
	cycles := make([]float64, len(saves))
	previous, _ := j.bounds()
	previous += int64(j.goodput.Startup * 1e9)
	for i, s := range saves {
		cycles[i] = max(s.blocked, steps.Seconds(s.end-previous))
		previous = s.end
	}
	for i := range saves {
		saves[i].cycle = max(cycles[i], median(cycles[max(0, i-3):min(len(cycles), i+4)]))
	}
	return saves
}

// clockSkew returns what to add to a worker's times to have them on a peer's clock. Peers end a step
// together. It is zero if the peer did not run the worker's first step.
func clockSkew(peer, w *steps.Worker) int64 {
	if len(w.Steps) > 0 {
		if at, found := peer.FindStep(w.Steps[0].Number); found {
			return peer.Steps[at].End - w.Steps[0].End
		}
	}
	return 0
}

// bounds returns when the job's spans begin and end, on the clocks that saves are on.
func (j *job) bounds() (first, last int64) {
	for _, attempt := range j.attempts {
		for _, w := range attempt {
			if w.First == 0 {
				continue
			}
			skew := clockSkew(attempt[0], w)
			first = cmp.Or(first, w.First+skew)
			last = max(last, w.Last+skew)
		}
	}
	return first, last
}

// maxQuickSaves is the most quick saves in a row that may come within one fault.
const maxQuickSaves = 1

// slowSeries groups the slow saves that have only a few quick ones, or less than a stretch, between them.
func slowSeries(saves []save, stretch float64) (series []rowRange) {
	for i, s := range saves {
		if !s.slow() {
			continue
		}
		if n := len(series) - 1; n >= 0 {
			previous := series[n].last
			if i-previous-1 <= maxQuickSaves || steps.Seconds(s.start-saves[previous].end) <= stretch {
				series[n].last = i
				continue
			}
		}
		series = append(series, rowRange{i, i})
	}
	return series
}

func sumSaves(saves []save) (blocked, lasted float64) {
	for _, s := range saves {
		blocked += s.blocked
		lasted += s.cycle
	}
	return blocked, lasted
}

// stillSlow reports whether the fault still holds. It does not if the job has saved quickly since its last slow save, or has
// stopped saving that often.
func (j *job) stillSlow(saves []save, last int) bool {
	_, end := j.bounds()
	since := steps.Seconds(end - saves[last].end)
	return len(saves)-1-last <= maxQuickSaves && since <= quietGaps*saves[last].cycle
}

func (j *job) describeSaves(saves []save, price string, ongoing bool) finding.Finding {
	first, last := saves[0], saves[len(saves)-1]
	f := finding.Finding{
		Kind: finding.Checkpoint, Began: runs.Instant(first.start), Ended: runs.Instant(max(first.end, last.end)), Ongoing: ongoing,
		Summary: fmt.Sprintf("Saving checkpoints blocked training for %s.", price),
		Advice:  "Save asynchronously" + j.forMegatron("--async-save") + ", less often, or to faster storage.",
	}
	var longest float64
	for _, s := range saves {
		f.CostSeconds += s.blocked
		longest = max(longest, s.blocked)
		if s.number == unknown.Int {
			continue
		}
		if f.Steps == nil {
			f.Steps = &runs.Steps{s.number, s.number}
		}
		f.Steps[0], f.Steps[1] = min(f.Steps[0], s.number), max(f.Steps[1], s.number)
	}
	f.Evidence = []string{fmt.Sprintf("%s took %s on average, and %s at most.",
		words.Count(len(saves), "save"), words.Seconds(f.CostSeconds/float64(len(saves))), words.Seconds(longest))}
	j.explainSaves(&f, first.start, last.end)
	return f
}

// explainSaves names the job's own function that takes most of the saves, such as an upload.
func (j *job) explainSaves(f *finding.Finding, from, to int64) {
	sampled := &profile{}
	for _, w := range j.witness() {
		sampled.add(w, samples.Between(w.Samples, from, to))
	}
	if line, ok := sampled.mainLine(samples.PhaseOf("", dialect.RoleCheckpoint)); ok {
		nameLine(f, line, "that")
		f.Advice = "Move that work to another thread or process, or save less often."
	}
}
