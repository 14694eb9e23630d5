package picture

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// stepToShow returns one of the finding's steps in which its ranks lost much time. Without a finding it returns a step of median length.
func (a *Album) stepToShow(m marks) int64 {
	l := a.Report.Training.Layout
	rows := make([]int, len(l.Steps))
	for i := range rows {
		rows[i] = i
	}
	if inside := within(len(rows), func(i int) int64 { return l.Steps[i] }, m.steps()); inside.to > inside.from {
		rows = rows[inside.from:inside.to]
	}
	weights := l.Seconds
	if len(m.ranks) > 0 {
		weights = make([]float64, len(l.Steps))
		for i, leads := range l.Measure("", m.Kind != finding.StageImbalance) {
			for row := 0; m.ranks[l.Ranks[i].Rank] && row < len(leads); row++ {
				weights[row] += float64(leads[row])
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b int) int { return cmp.Compare(weights[a], weights[b]) })
	switch {
	case m.Kind == finding.Pauses || m.Cause == finding.CauseStalls:
		return l.Steps[rows[len(rows)-1]]
	case m.Kind != "" || len(m.ranks) > 0:
		// The very worst step may be worst for another reason.
		return l.Steps[rows[len(rows)*9/10]]
	}
	return l.Steps[rows[len(rows)/2]]
}

// ranksIn returns each rank's part in a step. If the step was done again after a restart, it takes the last attempt.
func (a *Album) ranksIn(number int64) (ranks []rankStep) {
	l := a.Report.Training.Layout
	for i := len(l.Attempts) - 1; i >= 0 && len(ranks) == 0; i-- {
		for _, w := range l.Attempts[i] {
			if step := stepOf(w, number-l.Offsets[i]); step != nil {
				// It ends just before the next step begins, since Seconds is rounded.
				end := step.Start + int64(float64(step.Seconds)*1e9) - int64(time.Microsecond)
				ranks = append(ranks, rankStep{Worker: w, start: step.Start, end: max(step.End, end)})
			}
		}
	}
	return ranks
}

func stepOf(w *steps.Worker, number int64) *steps.Step {
	if at, ok := w.FindStep(number); ok {
		return &w.Steps[at]
	}
	return nil
}

// stoppedAttempt returns the index of the attempt that a crash ended, and otherwise of the last.
func (a *Album) stoppedAttempt(m marks) int {
	l := a.Report.Training.Layout
	for i := len(l.Attempts) - 1; i >= 0 && m.Kind == finding.Crash && m.Steps != nil; i-- {
		if slices.ContainsFunc(l.Attempts[i], func(w *steps.Worker) bool {
			ahead := m.Steps[0] - lastNumber(w) - l.Offsets[i]
			return ahead == 0 || ahead == 1
		}) {
			return i
		}
	}
	return len(l.Attempts) - 1
}

// lastSteps returns the last step that every rank finished, and for each rank the time from that step's start to its last span.
func (a *Album) lastSteps(m marks) (number int64, ranks []rankStep) {
	l := a.Report.Training.Layout
	if len(l.Attempts) == 0 {
		return 0, nil
	}
	attempt := a.stoppedAttempt(m)
	workers := l.Attempts[attempt]
	var lasts []int64
	for _, w := range workers {
		if n := len(w.Steps); n > 0 {
			lasts = append(lasts, w.Steps[n-1].Number)
		}
	}
	if len(lasts) > 0 {
		// A rank whose telemetry stopped long ago does not drag the others back.
		number = max(slices.Min(lasts), slices.Max(lasts)-2)
	}
	for _, w := range workers {
		t := rankStep{Worker: w, start: w.First, end: w.Last}
		if step := cmp.Or(stepOf(w, number), stepOf(w, lastNumber(w))); step != nil {
			t.start = step.Start
		}
		for _, open := range w.Tail.Open {
			t.start = cmp.Or(t.start, open.Start)
			t.end = max(t.end, open.Start)
		}
		ranks = append(ranks, t)
	}
	return number + l.Offsets[attempt], ranks
}

func lastNumber(w *steps.Worker) int64 {
	if len(w.Steps) == 0 {
		return unknown.Int
	}
	return w.Steps[len(w.Steps)-1].Number
}

// interruptionRoles has the kinds of finding that are about time between steps.
var interruptionRoles = map[finding.Kind]dialect.Role{finding.Checkpoint: dialect.RoleCheckpoint, finding.Evaluation: dialect.RoleEvaluate}

// exampleStep returns the longest save or evaluation if the finding is about those, else a step of a culprit, or of the busiest rank.
func (a *Album) exampleStep(m marks) *Locator {
	if a.Report.Training == nil {
		return nil
	}
	l := a.Report.Training.Layout
	var ranks []rankStep
	if role, ok := interruptionRoles[m.Kind]; ok {
		for _, w := range l.ReferenceLives {
			for _, i := range w.Interruptions {
				if i.Role == role && (ranks == nil || i.End-i.Start > ranks[0].end-ranks[0].start) {
					ranks = []rankStep{{Worker: w, start: i.Start, end: i.End}}
				}
			}
		}
	} else if m.stopped() || len(l.Steps) == 0 {
		_, ranks = a.lastSteps(m)
	} else {
		number := a.stepToShow(m)
		ranks = a.ranksIn(number)
		if len(m.ranks) == 0 {
			row, _ := slices.BinarySearch(l.Steps, number)
			leads := l.Measure("", true)
			busiest := band{0, len(leads)}.largest(func(i int) float64 { return float64(leads[i][row]) })
			m.ranks = map[int]bool{l.Ranks[busiest].Rank: true}
		}
	}
	if len(ranks) == 0 {
		return nil
	}
	t := ranks[max(0, slices.IndexFunc(ranks, func(t rankStep) bool { return m.ranks[t.Rank] }))]
	if t.start == 0 {
		return nil
	}
	example := &Locator{At: runs.Instant(t.start)}
	if m.stopped() && len(t.Steps) > 0 {
		// The step that never ended is not stored.
		last := t.Steps[len(t.Steps)-1]
		example.At = runs.Instant(last.Start)
		example.Before = new(last.Number + l.Offsets[a.stoppedAttempt(m)])
	}
	if t.Rank != unknown.Int {
		example.Rank = &t.Rank
	}
	return example
}
