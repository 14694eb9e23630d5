package rl

import (
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/support/words"
)

// fillStartup takes the first rollouts out of the start-up of a trainer that waited for them before its first step.
func (j *join) fillStartup() {
	w, b := j.Training.Longest.ReferenceLives[0], j.Training.Budget
	if len(w.Steps) == 0 || !w.Steps[0].WarmUp || generatesItself(w) {
		return
	}
	parts := j.otherWorkOf(w.Service).between(w.First, w.Steps[0].Start)
	for i, part := range [...]budget.Part{generationColumn: budget.Generation, toolsColumn: budget.Tools, rewardColumn: budget.Reward} {
		if seconds := min(parts[i], b.Parts[budget.Startup], j.Training.Goodput.Startup); seconds > 0 {
			b.Take(budget.Startup, seconds)
			b.Parts[part] += seconds
			j.Training.Goodput.MoveStartupToSteps(seconds, b.GapSeconds)
		}
	}
}

// minListedShare of the run makes a part of the unknown time worth naming.
const minListedShare = 0.01

// budgetOfRollouts returns the budget of a run whose trainer sent nothing. It is nil unless the rollouts have steps.
func (j *join) budgetOfRollouts() *budget.Budget {
	if j.timeline == nil || j.Rollouts.Steps == 0 || len(j.timeline.Running) == 0 {
		return nil
	}
	running := j.timeline.Running
	b := &budget.Budget{Seconds: float64(running[len(running)-1].End-running[0].Start) / 1e9, Parts: map[budget.Part]float64{}}
	var within, between float64
	for i, stretch := range running {
		p := j.timeline.Path(stretch.Start, stretch.End)
		b.Parts[budget.Generation] += p.Generation
		b.Parts[budget.Tools] += p.Tools
		b.Parts[budget.Reward] += p.Reward
		within += stretch.Seconds() - p.Generation - p.Tools - p.Reward
		if i > 0 {
			between += float64(stretch.Start-running[i-1].End) / 1e9
		}
	}
	b.Parts[budget.Unknown] = within + between
	// Taking nothing from a part removes it if it is negligible.
	for _, part := range b.Longest() {
		b.Take(part, 0)
	}
	unexplained := []budget.Span{
		{Name: "the pauses between rollouts", Seconds: between},
		{Name: waitColumns[otherColumn].Name, Seconds: within},
	}
	if within > between {
		slices.Reverse(unexplained)
	}
	for _, span := range unexplained {
		if span.Seconds >= minListedShare*b.Seconds {
			b.UnknownSpans = append(b.UnknownSpans, span)
		}
	}
	if between >= calls.MinShare*b.Seconds {
		j.hint("No rollout ran for %s of the time, in which the trainer sent no steps. "+
			"Start it with `steplens run`, under the same run id, to see training and weight sync.",
			words.Percent(between/b.Seconds))
	}
	return b
}
