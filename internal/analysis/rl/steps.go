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

	// waited is the seconds of generation, tools and rewards, generated those of generation alone, and synced those of weight
	// sync.
	waited, generated, synced float64
}

// maxCompared is how many ranks are read for each step. One would not do, since often rank 0 alone moves the weights.
const maxCompared = 16

// describeSteps lists the trainer's steps in j.report, which stays nil if the run is not RL.
func (j *join) describeSteps() {
	layout := j.Training.Longest
	r := &Report{Asynchronous: j.asynchronous, Marks: j.Marks}
	generates, showsRL := false, j.Rollouts != nil
	for i, attempt := range layout.Attempts {
		reference := slices.MaxFunc(attempt, func(a, b *steps.Worker) int { return cmp.Compare(len(a.Steps), len(b.Steps)) })
		r.Colocated = r.Colocated || generatesItself(reference)
		for row, own := range reference.Steps {
			s := Step{
				Number: own.Number + layout.Offsets[i], Interval: interval.Interval{Start: own.Start, End: reference.CycleEnd(row)},
				Seconds: float64(own.Seconds), Worker: reference, Row: row,
			}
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
	j.report = r
	r.Seconds = sumOf(warm, length)
	r.TrainerIdle = sumOf(warm, waited)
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

// take raises each of a step's figures to one rank's, if that is higher.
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
	s.waited = max(s.waited, min(waited+generated, s.Seconds))
	s.generated = max(s.generated, generated)
	s.synced = max(s.synced, synced)
}

// generatorsIdle returns the time in some steps in which no generation was under way. Without the rollouts' own spans it is
// the time outside the trainer's wait for generation, which is known only if the two sides take turns.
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

// judgedSteps is the length of a stretch. A loss is set against its own stretches, so that a healthy past does not hide it.
const judgedSteps = 100

// minSteps is the number of steps, after the first, below which nothing is judged.
const minSteps = 3

// lossyRuns cuts the steps after the first into stretches. It returns each run of consecutive stretches in which
// a loss is over some share of the time.
func (j *join) lossyRuns(share float64, loss func([]Step) float64) (found [][]Step) {
	all := j.report.Steps[1:]
	if len(all) < minSteps {
		return nil
	}
	inRun, runStart := false, 0
	for from, to := 0, 0; from < len(all); from = to {
		to = from + judgedSteps
		if len(all)-to < judgedSteps/4 {
			to = len(all) // The rest is too short to be judged by itself.
		}
		switch stretch := all[from:to]; {
		case !(loss(stretch) > share*sumOf(stretch, length)):
			inRun = false
		case inRun:
			found[len(found)-1] = all[runStart:to]
		default:
			inRun, runStart = true, from
			found = append(found, stretch)
		}
	}
	return found
}

// finding returns a finding with the numbers and times of some steps.
func (j *join) finding(kind finding.Kind, in []Step, cost float64) finding.Finding {
	first, last := in[0], in[len(in)-1]
	return finding.Finding{
		Kind: kind, CostSeconds: cost, Steps: &runs.Steps{min(first.Number, last.Number), max(first.Number, last.Number)},
		Began: runs.Instant(first.Start), Ended: runs.Instant(last.End), Ongoing: last.End == j.report.Steps[len(j.report.Steps)-1].End,
	}
}

// add reports a finding about some steps, with what a step would take without it.
func (j *join) add(f finding.Finding, in []Step) {
	if took, count := sumOf(in, length), float64(len(in)); f.CostSeconds > 0 && took > f.CostSeconds {
		f.Predict((took-f.CostSeconds)/count, took/count)
	}
	if gpu := j.Training.GPU; gpu != nil {
		f.SetGPUCost(gpu.Count)
	}
	j.Findings = append(j.Findings, f)
}
