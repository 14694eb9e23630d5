package rollouts

import (
	table "github.com/steplens/steplens/internal/summary/rollouts"
)

// Batch is the attempts that one step waited for, as Analyze groups them, for drawing.
type Batch struct {
	// Step may be unknown.Int. Round counts the batches of one step from 1.
	Step, Round int
	// Start is the first attempt's, in Unix nanoseconds.
	Start int64
	// Tail is nil if no attempt has ended.
	Tail *Tail

	analysis *analysis
	batch    *batch
}

// Batches returns all of a table's batches, in order of step.
func Batches(t *table.Table) []Batch {
	a := &analysis{Table: t, report: &Report{}}
	a.surveyStages()
	a.splitBatches()
	all := make([]Batch, len(a.batches))
	for i, b := range a.batches {
		all[i] = Batch{Step: int(b.step), Round: b.round + 1, Start: b.start, Tail: tailOf(b), analysis: a, batch: b}
	}
	return all
}

// Describe returns the batch's figures, as in Report.ByStep, which lists only some batches.
func (b Batch) Describe() Step { return b.analysis.describeStep(b.batch) }

// Attempts returns the batch's attempts, in order of start.
func (b Batch) Attempts() []*table.Attempt {
	attempts := make([]*table.Attempt, len(b.batch.entries))
	for i, e := range b.batch.entries {
		attempts[i] = b.analysis.attempt(e)
	}
	return attempts
}
