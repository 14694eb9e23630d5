package picture

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/runs"
	table "github.com/steplens/steplens/internal/summary/rollouts"
)

// StepRef names a batch of rollouts. Round counts the batches of one step from 1.
type StepRef struct {
	Step  *int64 `json:"step,omitempty"`
	Round int    `json:"round"`
}

func refOf(b rollouts.Batch) *StepRef {
	ref := &StepRef{Round: b.Round}
	if b.Step != table.Unknown {
		ref.Step = new(int64(b.Step))
	}
	return ref
}

// RolloutSteps is the length of an RL run's steps.
type RolloutSteps struct {
	// Steps has the longest of the steps that share each column.
	Steps []*StepRef `json:"steps"`
	// Seconds is its length, and Most the time by which 95% of its rollouts had ended.
	Seconds Values `json:"seconds"`
	Most    Values `json:"without_slowest_5_percent"`
	// Stages have the mean self time of its rollouts.
	Stages []Part `json:"stages"`
}

func lengthOf(b rollouts.Batch) float64 {
	if b.Tail == nil {
		return math.NaN()
	}
	return b.Tail.Seconds
}

// maxStages keeps a reply small where span names hold ids.
const maxStages = 24

func (a *Album) rolloutSteps(o Options) *RolloutSteps {
	batches, t, s := a.batches(), a.Report.Rollouts.Table, &RolloutSteps{}
	self := a.Report.Rollouts.SelfSeconds
	names := slices.SortedStableFunc(slices.Values(a.Report.Rollouts.StageOrder), func(a, b string) int { return cmp.Compare(self[b], self[a]) })
	for _, name := range a.Report.Rollouts.StageOrder {
		if slices.Contains(names[:min(len(names), maxStages)], name) {
			s.Stages = append(s.Stages, Part{Name: name})
		}
	}
	for _, c := range bands(len(batches), o.Width, nil) {
		b := batches[c.largest(func(i int) float64 { return lengthOf(batches[i]) })]
		s.Steps, s.Seconds = append(s.Steps, refOf(b)), append(s.Seconds, lengthOf(b))
		s.Most = append(s.Most, cmp.Or(b.Tail, &rollouts.Tail{Without5: math.NaN()}).Without5)
		sums, attempts := map[string]float64{}, b.Attempts()
		for _, attempt := range attempts {
			for _, v := range attempt.Visits {
				sums[t.Stages[v.Stage].Name] += float64(v.Self)
			}
		}
		for i := range s.Stages {
			s.Stages[i].Seconds = append(s.Stages[i].Seconds, sums[s.Stages[i].Name]/float64(len(attempts)))
		}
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

// Bar is the attempt that ended last of those that share a row.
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
		if !m.steps().has(int64(attempt.Step)) && attempt.Step != table.Unknown {
			return false
		}
		return len(m.rollouts) > 0 && m.rollouts[t.Text(attempt.ID)] ||
			len(m.workers) > 0 && slices.ContainsFunc(attempt.Calls, func(c table.Call) bool { return m.workers[t.Workers[c.Worker].Name] })
	}
}

// tellingBatch returns the batch that shows a finding best, and without one the latest that has rollouts to blame.
func (a *Album) tellingBatch(m marks) int {
	batches, blamed := a.batches(), m.blames(a.Report.Rollouts.Table)
	best, most := len(batches)-1, 0.0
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
		if weight >= most && weight > 0 {
			best, most = i, weight
		}
	}
	return best
}

func (a *Album) rolloutBars(m marks, o Options) (*RolloutBars, error) {
	batches, t := a.batches(), a.Report.Rollouts.Table
	var at int
	if step := cmp.Or(o.Step, new(int64(table.Unknown))); o.Step == nil && o.Round == 0 {
		at = a.tellingBatch(m)
	} else if at = slices.IndexFunc(batches, func(b rollouts.Batch) bool { return int64(b.Step) == *step && b.Round == max(o.Round, 1) }); at < 0 {
		return nil, absent("no rollout belongs to that step")
	}
	b := batches[at]
	bars := &RolloutBars{Step: b.Describe()}
	if bars.Last = nil; at > 0 {
		bars.Previous = refOf(batches[at-1])
	}
	if at+1 < len(batches) {
		bars.Next = refOf(batches[at+1])
	}

	attempts, blamed := b.Attempts(), m.blames(t)
	ending := func(attempt *table.Attempt) int64 {
		if attempt.State == table.Running && t.Rooted {
			return math.MaxInt64
		}
		return attempt.End
	}
	slices.SortStableFunc(attempts, func(x, y *table.Attempt) int { return cmp.Compare(ending(x), ending(y)) })
	for _, row := range bands(len(attempts), o.Height, nil) {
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
		if row.to == len(attempts) && !blamed(shown) {
			// The step waited for this one.
			shown = attempts[row.to-1]
		}
		bars.Bars = append(bars.Bars, Bar{
			rollouts.Describe(t, []*table.Attempt{shown}), float64(shown.Start-b.Start) / 1e9, float64(shown.End-b.Start) / 1e9,
			row.to - row.from, blamed(shown), shown.State == table.Failed,
		})
	}
	return bars, nil
}

// exampleRollout returns the longest attempt that the finding blames, or else the longest of its step.
func (a *Album) exampleRollout(m marks) *Locator {
	t := a.Report.Rollouts.Table
	attempts, blamed := a.batches()[a.tellingBatch(m)].Attempts(), m.blames(t)
	if slices.ContainsFunc(attempts, blamed) {
		attempts = slices.DeleteFunc(attempts, func(attempt *table.Attempt) bool { return !blamed(attempt) })
	}
	longest := slices.MaxFunc(attempts, func(x, y *table.Attempt) int { return cmp.Compare(x.Seconds(), y.Seconds()) })
	return &Locator{ID: t.Text(longest.ID), At: runs.Instant(longest.Start)}
}
