package rl

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/support/words"
)

func synced(in []Step) float64 { return sumOf(in, func(s Step) float64 { return s.synced }) }

// findWeightSync reports the stretches in which moving weights takes a tenth of the step.
func (j *join) findWeightSync() {
	for _, in := range j.lossyRuns(calls.MinShare, synced) {
		f := j.finding(finding.WeightSync, in, synced(in))
		syncs := len(slices.DeleteFunc(slices.Clone(in), func(s Step) bool { return s.synced == 0 }))
		f.Summary = fmt.Sprintf("Moving weights to the generators cost %s.", j.price(f.CostSeconds))
		f.Evidence = []string{fmt.Sprintf("That was in %s of %s, and took %s each time: %s of the time in those steps.",
			words.Number(syncs), words.Count(len(in), "step"), words.Seconds(f.CostSeconds/float64(syncs)),
			words.Percent(f.CostSeconds/sumOf(in, length)))}
		f.Advice = "Sync less often, send only an adapter's weights, " +
			"or send them from GPU to GPU in large buckets and not through a disk or the host."
		j.add(f, in)
	}
}

// unexplained is the share of the trainer's wait in some steps that no finding has been charged with.
func (j *join) unexplained(in []Step) float64 {
	charged := 0.0
	for i := range j.Findings {
		if f := &j.Findings[i]; holdsUpRollouts(f) && f.Ended.After(f.Began) {
			shared := min(f.Ended.UnixNano(), in[len(in)-1].End) - max(f.Began.UnixNano(), in[0].Start)
			charged += f.CostSeconds * float64(max(shared, 0)) / float64(f.Ended.Sub(f.Began))
		}
	}
	if charged == 0 {
		return 1
	}
	return max(1-charged/sumOf(in, waited), 0)
}

// haveOwnGPUs reports whether the two sides are known not to share GPUs: their framework says so, or they work at the same time.
func (j *join) haveOwnGPUs() bool {
	return !j.report.Colocated && (j.asynchronous || hasSeparateGenerators(j.report.Steps[0].Worker))
}

// minGeneratorsIdle is the share of the time that generators must idle for a finding in an asynchronous loop. One side always
// waits a little.
const minGeneratorsIdle = 1.0 / 3

// overlapSaves is how much shorter some steps would be if each side worked while the other does.
func (j *join) overlapSaves(in []Step) float64 {
	waiting := sumOf(in, waited)
	return max(min(waiting*j.unexplained(in), sumOf(in, length)-synced(in)-waiting), 0)
}

func (j *join) findIdleSide() {
	switch {
	case !j.haveOwnGPUs():
	case j.takesTurns():
		for _, in := range j.lossyRuns(calls.MinShare, j.overlapSaves) {
			j.reportTurns(in)
		}
	default:
		trainerWaited := func(in []Step) float64 { return sumOf(in, waited) * j.unexplained(in) }
		for _, in := range j.lossyRuns(calls.MinShare, trainerWaited) {
			f := j.finding(finding.IdleSide, in, trainerWaited(in))
			f.Cause = finding.CauseTrainer
			f.Summary = fmt.Sprintf("The trainer waited for rollouts, which cost %s.", j.price(f.CostSeconds))
			f.Evidence = j.describeIdling(in)
			f.Advice = "Rollouts come more slowly than it uses them. Move GPUs from the trainer to the generators, or let more rollouts run at once."
			if idle, known := j.generatorsIdle(in); known && idle >= minGeneratorsIdle*sumOf(in, length) {
				f.Advice = "The generators idle too, so more of them would not help. " +
					"Let more rollouts run at once, so that some generate while others are in tools or rewards."
			}
			j.add(f, in)
		}
		for _, in := range j.lossyRuns(minGeneratorsIdle, j.generatorsWaited) {
			f := j.finding(finding.IdleSide, in, 0)
			f.Cause = finding.CauseGenerators
			f.Summary = fmt.Sprintf("The generators waited for the trainer, for %s.", j.price(j.generatorsWaited(in)))
			f.Evidence = j.describeIdling(in)
			f.Advice = "Move GPUs from the generators to the trainer, or give them up: steps would be no slower."
			j.add(f, in)
		}
	}
}

// generatorsWaited is the time in some steps in which no rollout ran. It is zero if the trainer was short of rollouts meanwhile.
func (j *join) generatorsWaited(in []Step) float64 {
	// Rollouts that make no tokens may be an environment's, which has no GPU to spare.
	if j.timeline == nil || j.Rollouts.OutputTokens == nil || sumOf(in, waited) > calls.MinShare*sumOf(in, length) {
		return 0
	}
	return sumOf(in, func(s Step) float64 { return max(s.Seconds-s.synced-j.timeline.Running.Within(s.Start, s.End), 0) })
}

func (j *join) reportTurns(in []Step) {
	f := j.finding(finding.IdleSide, in, j.overlapSaves(in))
	f.Cause = finding.CauseTrainer
	if idle, _ := j.generatorsIdle(in); idle > sumOf(in, waited) {
		f.Cause = finding.CauseGenerators
	}
	f.Summary = fmt.Sprintf("The trainer and the generators have GPUs of their own and take turns, which cost %s.", j.price(f.CostSeconds))
	f.Evidence = j.describeIdling(in)
	f.Advice = "Generate the next batch while training on this one, if the algorithm can bear weights a step old. " +
		"Otherwise let both sides share all the GPUs."
	j.add(f, in)
}

// describeIdling returns the evidence for an idle side in some steps.
func (j *join) describeIdling(in []Step) []string {
	seconds := sumOf(in, length)
	text := fmt.Sprintf("In %s the trainer waited for %s of the time",
		words.Steps(in[0].Number, in[len(in)-1].Number), words.Percent(sumOf(in, waited)/seconds))
	if idle, known := j.generatorsIdle(in); known {
		text += ", and the generators had nothing to do for " + words.Percent(idle/seconds)
	}
	evidence := []string{text + "."}
	if !hasSeparateGenerators(in[0].Worker) {
		evidence = append(evidence, "The two sides are taken to have GPUs of their own because they work at the same time. "+
			"Hosts whose clocks differ by a large part of a step would look the same.")
	}
	return evidence
}

// A part with largeShare of the time gets a hint, even though the job may have chosen that work.
const largeShare = 1.0 / 3

func (j *join) addHints() {
	r := j.report
	b := j.Training.Budget
	seconds := sumOf(j.report.Steps, length)
	if saved := j.overlapSaves(r.Steps); !r.Colocated && !j.haveOwnGPUs() && j.Training.GPU != nil && saved >= calls.MinShare*seconds {
		j.hint("The trainer and the generators take turns, and nothing says whether they share GPUs. "+
			"If each has its own, letting them work at once would save up to %s.", j.price(saved))
	}
	j.hintAtMixes(dialect.RoleReward)
	j.hintAtMixes(dialect.RoleTool)
	if j.Rollouts == nil && !r.Colocated && b.Parts[budget.Generation] >= largeShare*seconds {
		j.hint("No single rollout was traced, so a long tail, a slow tool or a slow server could hide in the %s of generation. "+
			"docs/reference/producers.md says how to trace them.",
			words.Seconds(b.Parts[budget.Generation]))
	}
	hasSlowCall := slices.ContainsFunc(j.Findings, func(f finding.Finding) bool { return f.Kind == finding.SlowCall })
	if b.Parts[budget.Reward] >= largeShare*seconds && !hasSlowCall {
		if f, ok := j.longest(dialect.RoleReward); ok && !f.Remote {
			j.hint("Rewards take %s of the time in steps, mostly in %s, which is given a whole batch. "+
				"If it scores one answer after another, score them side by side.",
				words.Percent(min(1, b.Parts[budget.Reward]/seconds)), f.Name)
		}
	}
}

// hintAtWaiting names what the driver waited for, if that leaves much of an actor's time unknown.
func (j *join) hintAtWaiting() {
	b := j.Training.Budget
	for _, span := range b.UnknownSpans {
		if j.roleOf(span.Name) != dialect.RoleWaiting || span.Seconds < calls.MinShare*(b.Seconds-b.Parts[budget.Startup]) {
			continue
		}
		text := fmt.Sprintf("For %s the trainer waited for others, in time that no span explains (%s).", j.price(span.Seconds), span.Name)
		if f, ok := j.longest(dialect.RoleWaiting); ok {
			text += fmt.Sprintf(" Of the other actors' methods, its driver waited longest for %s. "+
				"A --dialect can say which part of the step that is.", f.Name)
		}
		j.hint("%s", text)
	}
}

// longest returns the function of a role whose calls took longest, other than the trainer's own methods.
func (j *join) longest(role dialect.Role) (longest marks.Function, found bool) {
	maxSeconds := 0.0
	for _, f := range j.functions(role) {
		seconds := 0.0
		for _, c := range f.spans {
			seconds += c.Seconds()
		}
		if seconds > maxSeconds {
			longest = f.Function
			maxSeconds = seconds
		}
	}
	return longest, maxSeconds > 0
}
