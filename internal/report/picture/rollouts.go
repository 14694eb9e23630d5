package picture

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/runs"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// StepRef names a batch of rollouts. Round counts the batches of one step from 1.
type StepRef struct {
	Step  *int64 `json:"step,omitempty"`
	Round int    `json:"round"`
}

func refOf(b rollouts.Batch) *StepRef {
	ref := &StepRef{Round: b.Round}
	if b.Step != unknown.Int {
		ref.Step = new(int64(b.Step))
	}
	return ref
}

// RolloutSteps is the length of an RL run's steps.
type RolloutSteps struct {
	// Steps has the longest of the steps that share each column.
	Steps []*StepRef `json:"steps"`
	// Seconds is its length, and WithoutTail the time by which 95% of its rollouts had ended.
	Seconds     Values `json:"seconds"`
	WithoutTail Values `json:"without_slowest_5_percent"`
	// Stages have the mean self time of its rollouts.
	Stages []Part `json:"stages"`
	// Gaps are steps of which no rollout arrived. Each has one column, whose values are unknown.
	Gaps []Range `json:"gaps,omitempty"`
}

// tailOf has unknown times for a batch in which no attempt has ended.
func tailOf(b rollouts.Batch) *rollouts.Tail {
	return cmp.Or(b.Tail, &rollouts.Tail{Seconds: unknown.Float64, Without5: unknown.Float64})
}

// maxStages keeps a reply small where span names hold ids.
const maxStages = 24

// longestStages returns the names of the stages with most self time, in the order of the stages.
func (a *Album) longestStages() []string {
	r := a.Report.Rollouts
	longest := slices.Clone(r.StageOrder)
	slices.SortStableFunc(longest, func(a, b string) int { return cmp.Compare(r.SelfSeconds[b], r.SelfSeconds[a]) })
	longest = longest[:min(len(longest), maxStages)]
	return slices.DeleteFunc(slices.Clone(r.StageOrder), func(name string) bool { return !slices.Contains(longest, name) })
}

func (a *Album) rolloutSteps(o Options) *RolloutSteps {
	batches := a.batches()
	t := a.Report.Rollouts.Table
	// Batches without a step come first, and leave no gap before the numbered ones.
	firstNumbered := max(slices.IndexFunc(batches, func(b rollouts.Batch) bool { return b.Step != unknown.Int }), 0)
	columns := band{0, len(batches)}.stepColumns(func(i int) int64 { return int64(batches[max(i, firstNumbered)].Step) }, o.Width)
	s := &RolloutSteps{Gaps: gapsOf(columns)}
	for _, name := range a.longestStages() {
		s.Stages = append(s.Stages, Part{Name: name})
	}
	add := func(ref *StepRef, tail *rollouts.Tail, secondsIn func(stage string) float64) {
		s.Steps = append(s.Steps, ref)
		s.Seconds = append(s.Seconds, tail.Seconds)
		s.WithoutTail = append(s.WithoutTail, tail.Without5)
		for i, stage := range s.Stages {
			s.Stages[i].Seconds = append(stage.Seconds, secondsIn(stage.Name))
		}
	}
	for _, c := range columns {
		if c.isGap() {
			add(&StepRef{Step: new(c.steps[0]), Round: 1}, tailOf(rollouts.Batch{}), func(string) float64 { return unknown.Float64 })
			continue
		}
		b := batches[c.largest(func(i int) float64 { return tailOf(batches[i]).Seconds })]
		attempts := b.Attempts()
		sums := map[string]float64{}
		for _, attempt := range attempts {
			for _, v := range attempt.Visits {
				sums[t.Stages[v.Stage].Name] += float64(v.Self)
			}
		}
		add(refOf(b), tailOf(b), func(stage string) float64 { return sums[stage] / float64(len(attempts)) })
	}
	return s
}

// RolloutBars is one step's rollouts, in the order in which they ended.
type RolloutBars struct {
	rollouts.Step
	Previous *StepRef `json:"previous,omitempty"`
	Next     *StepRef `json:"next,omitempty"`
	Bars     []Bar    `json:"bars"`
}

// Bar stands for the attempts that share a row: one that is blamed, else one that failed, else the last to end.
type Bar struct {
	rollouts.Rollout
	// From and To are seconds from the step's start. For one that still runs, To is when it was last seen.
	From float64 `json:"from_seconds"`
	To   float64 `json:"to_seconds"`
	// Shared counts the attempts in the row.
	Shared int  `json:"shared"`
	Marked bool `json:"marked,omitempty"`
	Failed bool `json:"failed,omitempty"`
}

// blames returns the test of whether a finding names an attempt, or its worker.
func (m marks) blames(t *table.Table) func(*table.Attempt) bool {
	return func(attempt *table.Attempt) bool {
		if !m.steps().has(int64(attempt.Step)) && attempt.Step != unknown.Int {
			return false
		}
		return len(m.rollouts) > 0 && m.rollouts[t.Text(attempt.ID)] ||
			len(m.workers) > 0 && slices.ContainsFunc(attempt.Calls, func(c table.Call) bool { return m.workers[t.Workers[c.Worker].Name] })
	}
}

// batchToShow returns the batch that shows a finding best, and without one the latest that has rollouts to blame.
func (a *Album) batchToShow(m marks) int {
	batches := a.batches()
	blamed := m.blames(a.Report.Rollouts.Table)
	best, heaviest := len(batches)-1, 0.0
	for i, b := range batches {
		if !m.steps().has(int64(b.Step)) {
			continue
		}
		weight := 0.0
		for _, attempt := range b.Attempts() {
			if blamed(attempt) {
				weight++
			}
		}
		if b.Tail != nil && m.Kind == finding.LongTail && weight > 0 {
			weight = b.Tail.Cost
		} else if b.Tail != nil && (m.Kind == finding.SlowStage || m.Cause == finding.CauseSerial) {
			weight = b.Tail.Seconds
		}
		if weight >= heaviest && weight > 0 {
			best, heaviest = i, weight
		}
	}
	return best
}

// findBatch returns the index of a round of a step, or -1. Step is nil for rollouts that have none, and round 0 is the first.
func (a *Album) findBatch(step *int64, round int) int {
	number := *cmp.Or(step, new(int64(unknown.Int)))
	return slices.IndexFunc(a.batches(), func(b rollouts.Batch) bool { return int64(b.Step) == number && b.Round == max(round, 1) })
}

func (a *Album) rolloutBars(m marks, o Options) (*RolloutBars, error) {
	var at int
	if o.Step == nil && o.Round == 0 {
		at = a.batchToShow(m)
	} else {
		at = a.findBatch(o.Step, o.Round)
	}
	if at < 0 {
		return nil, absent("no rollout belongs to that step")
	}
	t := a.Report.Rollouts.Table
	batches := a.batches()
	b := batches[at]
	bars := &RolloutBars{Step: b.Describe()}
	bars.Last = nil // The bars have those rollouts.
	if at > 0 {
		bars.Previous = refOf(batches[at-1])
	}
	if at+1 < len(batches) {
		bars.Next = refOf(batches[at+1])
	}

	attempts := b.Attempts()
	blamed := m.blames(t)
	ending := func(attempt *table.Attempt) int64 {
		if attempt.State == table.Running && t.Rooted {
			return math.MaxInt64
		}
		return attempt.End
	}
	slices.SortStableFunc(attempts, func(x, y *table.Attempt) int { return cmp.Compare(ending(x), ending(y)) })
	// The step waited for its last attempt, so that has a row of its own.
	isLast := func(i int) bool { return i == len(attempts)-1 }
	for _, row := range bands(len(attempts), o.Height, isLast) {
		shown := attempts[row.largest(func(i int) float64 {
			weight := float64(i)
			if attempts[i].State == table.Failed {
				weight += float64(len(attempts))
			}
			if blamed(attempts[i]) {
				weight += 2 * float64(len(attempts))
			}
			return weight
		})]
		bars.Bars = append(bars.Bars, Bar{
			Rollout: rollouts.Describe(t, []*table.Attempt{shown}),
			From:    float64(shown.Start-b.Start) / 1e9, To: float64(shown.End-b.Start) / 1e9,
			Shared: row.to - row.from, Marked: blamed(shown), Failed: shown.State == table.Failed,
		})
	}
	return bars, nil
}

// exampleRollout returns the longest attempt that the finding blames, or else the longest of its step.
func (a *Album) exampleRollout(m marks) *Locator {
	t := a.Report.Rollouts.Table
	attempts := a.batches()[a.batchToShow(m)].Attempts()
	blamed := m.blames(t)
	if slices.ContainsFunc(attempts, blamed) {
		attempts = slices.DeleteFunc(attempts, func(attempt *table.Attempt) bool { return !blamed(attempt) })
	}
	longest := slices.MaxFunc(attempts, func(x, y *table.Attempt) int { return cmp.Compare(x.Seconds(), y.Seconds()) })
	return &Locator{ID: t.Text(longest.ID), At: runs.Instant(longest.Start)}
}
