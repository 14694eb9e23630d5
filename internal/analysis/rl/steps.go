package rl

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/interval"
)

// Step is one of the trainer's steps.
type Step struct {
	Number int64
	// Interval reaches to the next step. Seconds leaves out saves and evaluations.
	interval.Interval
	Seconds float64
	// Worker and Row find it in the table of steps.
	Worker *steps.Worker
	Row    int

	// waited is for generation, tools and rewards, and generated is the first of those.
	waited, generated, synced float64
}

// maxCompared ranks show what any of them waited for. Often rank 0 alone moves the weights.
const maxCompared = 16

// describeSteps leaves the report nil for a run that is no RL.
func (j *join) describeSteps() {
	layout := j.Training.Longest
	r := &Report{Asynchronous: j.asynchronous, Marks: j.Marks}
	generates, showsRL := false, j.Rollouts != nil
	for i, attempt := range layout.Attempts {
		reference := slices.MaxFunc(attempt, func(a, b *steps.Worker) int { return cmp.Compare(len(a.Steps), len(b.Steps)) })
		r.Colocated = r.Colocated || generatesItself(reference)
		for row, own := range reference.Steps {
			s := Step{own.Number + layout.Offsets[i], interval.Interval{Start: own.Start, End: reference.CycleEnd(row)}, float64(own.Seconds), reference, row, 0, 0, 0}
			for _, w := range attempt[:min(len(attempt), maxCompared)] {
				s.take(w, own.Number)
			}
			generates = generates || s.generated > 0
			r.Steps = append(r.Steps, s)
		}
		showsRL = showsRL || slices.ContainsFunc(attempt, hasSignOfRL)
	}
	if !generates || !showsRL {
		return
	}
	warm := slices.DeleteFunc(slices.Clone(r.Steps), func(s Step) bool { return s.Worker.Steps[s.Row].WarmUp })
	if len(warm) == 0 {
		warm = r.Steps
	}
	j.report, r.Seconds, r.TrainerIdle = r, sumOf(warm, length), sumOf(warm, waited)
	if idle, known := j.generatorsIdle(warm); known {
		r.GeneratorsIdle = &idle
	}
}

// hasSignOfRL reports whether a worker shows more of an RL loop than a phase that is named for generation.
// Any job may have such a phase, to make its data or to print samples.
func hasSignOfRL(w *steps.Worker) bool {
	return w.Signals[steps.SignalGenerated] != nil || hasSeparateGenerators(w) || slices.ContainsFunc(w.Columns, func(c steps.Column) bool {
		return c.Elsewhere || c.Role.InLoop() && c.Role != dialect.RoleGeneration
	})
}

// take raises a step's figures to those of one rank.
func (s *Step) take(w *steps.Worker, number int64) {
	row, found := w.FindStep(number)
	if !found {
		return
	}
	var waited, generated, synced float64
	for i := range w.Columns {
		switch c := &w.Columns[i]; {
		case c.Role == dialect.RoleWeightSync:
			synced += float64(c.Seconds[row])
		case c.Role == dialect.RoleGeneration:
			generated += float64(c.Seconds[row])
		case c.Role.InLoop():
			waited += float64(c.Seconds[row])
		}
	}
	s.waited, s.generated, s.synced = max(s.waited, min(waited+generated, s.Seconds)), max(s.generated, generated), max(s.synced, synced)
}

// generatorsIdle is the time in some steps in which no generation was under way. Without the rollouts' own spans
// that is all but the trainer's wait for it, if the two are known to take turns.
func (j *join) generatorsIdle(in []Step) (seconds float64, known bool) {
	var generating interval.Set
	if j.timeline != nil {
		generating = j.timeline.Generating()
	}
	for _, s := range in {
		if len(generating) > 0 {
			seconds += max(s.Seconds-generating.Within(s.Start, s.End), 0)
		} else {
			seconds += max(s.Seconds-s.generated, 0)
		}
	}
	return seconds, len(generating) > 0 || j.takesTurns()
}

// takesTurns reports whether the trainer is known to wait for all of the generation.
func (j *join) takesTurns() bool {
	w := j.report.Steps[0].Worker
	return !j.asynchronous && (w.Signals[steps.SignalGenerated] != nil || !hasSeparateGenerators(w) || j.timeline != nil)
}

// between returns the steps that overlap a finding's time.
func (j *join) between(f *finding.Finding) []Step {
	from, to := f.Began.UnixNano(), f.Ended.UnixNano()
	return slices.DeleteFunc(slices.Clone(j.report.Steps), func(s Step) bool { return s.End <= from || s.Start > to })
}

func sumOf(in []Step, seconds func(Step) float64) (sum float64) {
	for _, s := range in {
		sum += seconds(s)
	}
	return sum
}

func length(s Step) float64 { return s.Seconds }
func waited(s Step) float64 { return s.waited }

// judgedSteps make one stretch. A loss is set against its own stretches, so that a healthy past does not hide it.
const judgedSteps = 100

// minSteps are the fewest that are judged, besides the first, which warms up.
const minSteps = 3

// spells returns the runs of stretches in which a loss reaches some share of the time.
func (j *join) spells(share float64, loss func([]Step) float64) (spells [][]Step) {
	all := j.report.Steps[1:]
	begun := -1
	for from, to := 0, 0; from < len(all) && len(all) >= minSteps; from = to {
		if to = from + judgedSteps; len(all)-to < judgedSteps/4 {
			to = len(all)
		}
		switch stretch := all[from:to]; {
		case !(loss(stretch) > share*sumOf(stretch, length)):
			begun = -1
		case begun < 0:
			begun, spells = from, append(spells, stretch)
		default:
			spells[len(spells)-1] = all[begun:to]
		}
	}
	return spells
}

// finding returns one with the numbers and times of some steps.
func (j *join) finding(kind finding.Kind, in []Step, cost float64) finding.Finding {
	first, last := in[0], in[len(in)-1]
	f := finding.Finding{
		Kind: kind, CostSeconds: cost, Steps: &runs.Steps{min(first.Number, last.Number), max(first.Number, last.Number)},
		Began: runs.Instant(first.Start), Ended: runs.Instant(last.End), Ongoing: last.End == j.report.Steps[len(j.report.Steps)-1].End,
	}
	return f
}

// add reports a finding about some steps, with what a step would take without it.
func (j *join) add(f finding.Finding, in []Step) {
	if took, count := sumOf(in, length), float64(len(in)); f.CostSeconds > 0 && took > f.CostSeconds {
		f.Predict((took-f.CostSeconds)/count, took/count)
	}
	if gpu := j.Training.GPU; gpu != nil {
		f.PriceOnGPUs(gpu.Count)
	}
	j.Findings = append(j.Findings, f)
}
