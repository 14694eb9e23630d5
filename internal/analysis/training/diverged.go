package training

import (
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// minDiverged is how many losses in a row must be infinite or NaN, since a job recovers from the one or two that a bad batch
// causes. At the end of the data, half as many are enough.
const minDiverged = 10

// findDivergence reports each run of steps whose loss was not finite. The cost is their time, in which nothing was learned.
func (j *job) findDivergence() {
	for a, attempt := range j.attempts {
		var spells []lossSpell
		for _, w := range attempt {
			if own := divergedSpells(w); stepsIn(own) > stepsIn(spells) {
				spells = own
			}
		}
		for _, s := range spells {
			f := j.describeDivergence(s, j.keptSteps(a, s.Worker))
			f.Ongoing = s.lasts && a == len(j.attempts)-1
			j.report(f)
		}
	}
}

// lossSpell is a run of a worker's steps whose loss was not finite.
type lossSpell struct {
	*steps.Worker
	rowRange
	// lasts says that no loss after it was finite.
	lasts bool
}

func stepsIn(spells []lossSpell) (count int) {
	for _, s := range spells {
		count += s.count()
	}
	return count
}

// divergedSpells ignores steps that recorded no loss. A loss that was not finite is stored as infinity.
func divergedSpells(w *steps.Worker) (spells []lossSpell) {
	var open rowRange
	count := 0
	for row, loss := range w.Signals[signalLoss] {
		switch {
		case finite(loss):
			if count >= minDiverged {
				spells = append(spells, lossSpell{w, open, false})
			}
			count = 0
		case math.IsInf(float64(loss), 0):
			if count == 0 {
				open.first = row
			}
			open.last = row
			count++
		}
	}
	if count >= minDiverged/2 {
		spells = append(spells, lossSpell{w, open, true})
	}
	return spells
}

// describeDivergence charges only the worker's first kept steps. Later ones were run again, and are charged to the restart.
func (j *job) describeDivergence(s lossSpell, kept int) finding.Finding {
	first, last := s.Steps[s.first], s.Steps[s.last]
	f := finding.Finding{
		Kind: finding.Diverged, Steps: &runs.Steps{first.Number, last.Number}, Began: runs.Instant(first.Start), Ended: runs.Instant(last.End),
		StepSecondsWithout: j.usualStep(),
		Advice: "Go back to a checkpoint from before that step, and look at its batch and learning rate. " +
			"Have the job stop when its loss is not finite.",
	}
	for _, step := range s.Steps[s.first:max(s.first, min(s.last+1, kept))] {
		f.CostSeconds += float64(step.Seconds)
	}
	// Time that other findings have explained in these steps is not charged again.
	if g := j.grid; g != nil && !s.Counted {
		from, _ := slices.BinarySearch(g.numbers, first.Number)
		to, _ := slices.BinarySearch(g.numbers, last.Number+1)
		f.CostSeconds = max(0, f.CostSeconds-sum(g.charged[from:to]))
	}
	f.Summary = fmt.Sprintf("The loss stopped being finite in step %d, and training on for %s cost %s.",
		first.Number, words.Count(s.count(), "step"), j.price(f.CostSeconds))
	if kept <= s.first {
		f.Summary = fmt.Sprintf("The loss stopped being finite in step %d, and the job trained on for %s before it went back.",
			first.Number, words.Count(s.count(), "step"))
		f.Advice = "Have the job stop when its loss is not finite."
	}
	if at := lastFinite(s.Signals[signalLoss][:s.first]); at >= 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("In step %d it was %.4g.", s.Steps[at].Number, s.Signals[signalLoss][at]))
	}
	if !s.lasts {
		f.Evidence = append(f.Evidence, fmt.Sprintf("After step %d it was finite again.", last.Number))
	}
	f.Evidence = append(f.Evidence, sameStep(f.StepSecondsWithout))
	return f
}
