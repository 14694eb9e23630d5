package rl

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/calls"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// A finding whose cost falls below minFeltShare of its steps' time is kept, but with no cost.
const minFeltShare = 0.03

// capByWaiting scales down the costs of slow rollouts in an asynchronous loop, so that together they are no more than the
// trainer waited.
func (j *join) capByWaiting() {
	if !j.asynchronous {
		return
	}
	total := map[*finding.Finding]float64{}
	for i := range j.Findings {
		for _, other := range j.Findings {
			if f := &j.Findings[i]; holdsUpRollouts(&other) && overlap(f, &other) {
				total[f] += other.CostSeconds
			}
		}
	}
	j.drop(func(f *finding.Finding) bool {
		in := j.between(f)
		wait := sumOf(in, waited)
		// Other rollouts go on beside a long one, unless the loop only works a whole batch ahead.
		if f.Kind == finding.LongTail && (j.timeline == nil || !j.timeline.InBatches) {
			return true
		}
		if !holdsUpRollouts(f) || len(in) == 0 || total[f] <= wait {
			return false
		}
		f.CostSeconds *= wait / max(total[f], wait)
		if f.CostSeconds >= minFeltShare*sumOf(in, length) {
			f.Summary = fmt.Sprintf("%s, which cost up to %s.", f.SummaryWithoutCost(), j.price(f.CostSeconds))
		} else {
			f.Summary = f.SummaryWithoutCost() + ", though the trainer hardly waited."
			f.CostSeconds = 0
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("The loop is asynchronous, and the trainer waited for %s in all meanwhile.", words.Seconds(wait)))
		return f.Kind == finding.LongTail && f.CostSeconds == 0
	})
}

// priceInRun restates the costs of the rollouts' findings as shares of the run, like all others. A finding that is set against
// its own part of a long run keeps its wording.
func (j *join) priceInRun() {
	for i := range j.Findings {
		f := &j.Findings[i]
		if strings.HasSuffix(f.Summary, " of the rollout time.") {
			f.Summary = fmt.Sprintf("%s, which cost %s.", f.SummaryWithoutCost(), j.price(f.CostSeconds))
		}
		if gpu := j.Training.GPU; gpu != nil && f.CostGPUHours == 0 && holdsUpRollouts(f) {
			f.SetGPUCost(gpu.Count)
		}
	}
}

// columnOf returns a column of that name, of any team, or nil.
func (j *join) columnOf(phase string) *steps.Column {
	for _, w := range slices.Concat(slices.Concat(j.Training.Longest.Attempts, j.Training.Layout.Attempts)...) {
		if at := slices.IndexFunc(w.Columns, func(c steps.Column) bool { return c.Name == phase }); at >= 0 {
			return &w.Columns[at]
		}
	}
	return nil
}

func (j *join) roleOf(phase string) dialect.Role {
	if c := j.columnOf(phase); c != nil {
		return c.Role
	}
	return dialect.RoleWork
}

// chargeOnce drops or rewrites the findings of training that are really about generation, rewards, tools or weight sync. The
// analysis of training takes those for ordinary phases.
func (j *join) chargeOnce() {
	j.drop(func(f *finding.Finding) bool {
		if f.Kind == finding.UnevenWork && j.report.Colocated {
			return j.explainUnevenWork(f)
		}
		c := j.columnOf(f.Phase)
		if c == nil || f.Phase == "" || !slices.Contains([]finding.Kind{finding.Straggler, finding.Pauses, finding.Slowdown}, f.Kind) {
			return false
		}
		switch {
		case c.Role == dialect.RoleWeightSync:
			return f.Kind != finding.Slowdown || len(j.lossyRuns(calls.MinShare, synced)) > 0
		case c.Role == dialect.RoleWaiting, c.Elsewhere:
			// Every rank waits for the same rollouts, whose own analysis knows their lengths.
			return f.Kind != finding.Slowdown || j.Rollouts != nil && c.Role != dialect.RoleWaiting ||
				j.during(f, append(rolloutKinds, finding.Slowdown)...) != nil
		case c.Role == dialect.RoleReward, c.Role == dialect.RoleTool:
			other := j.during(f, finding.SlowCall)
			return other != nil && (other.Phase == "" || other.Phase == string(training.PartOf(c.Role)))
		case c.Role == dialect.RoleGeneration && f.Kind == finding.Slowdown:
			return j.explainLongerSteps(f)
		case c.Role == dialect.RoleGeneration:
			return j.explainLateRanks(f)
		}
		return false
	})
	// A rank that generates for itself is a worker too, so a straggler and a slow worker may be one fault.
	j.drop(func(f *finding.Finding) bool {
		isWorker := func(rank int) bool { return f.Worker == fmt.Sprint("rank ", rank) }
		return f.Kind == finding.SlowWorker && slices.ContainsFunc(j.Findings, func(s finding.Finding) bool {
			return s.Kind == finding.Straggler && overlap(f, &s) && slices.ContainsFunc(s.Ranks, isWorker)
		})
	})
}

const adviceOnTail = "A rank's batch is generated as one, and all ranks wait for the longest answer. " +
	"Lower the token limit, or generate asynchronously."

// explainUnevenWork handles uneven work in a trainer that generates for itself, where it comes from the lengths of the
// answers. It adds the cost to a long tail if there is one, and reports whether it did.
func (j *join) explainUnevenWork(f *finding.Finding) (charged bool) {
	tail := j.during(f, finding.LongTail)
	if tail == nil {
		f.Advice = "The ranks' answers differ in length, and each trains on its own. Share them out by their tokens once they have been generated."
		return false
	}
	tail.CostSeconds += f.CostSeconds
	tail.Summary = fmt.Sprintf("%s, which cost %s.", tail.SummaryWithoutCost(), j.price(tail.CostSeconds))
	tail.Evidence = append(tail.Evidence, fmt.Sprintf("Of that cost, %s is the other ranks' wait while one trained on its longer answers.",
		words.Seconds(f.CostSeconds)))
	return true
}

// generationOf returns a rank's seconds of generation in a step, and the tokens of its longest answer, which may be unknown.
func generationOf(w *steps.Worker, number int64) (seconds, tokens float64) {
	row, found := w.FindStep(number)
	if !found || w.Signals[steps.SignalGenerated] == nil {
		return 0, unknown.Float64
	}
	for i := range w.Columns {
		if c := &w.Columns[i]; c.Role == dialect.RoleGeneration {
			seconds += float64(c.Seconds[row])
		}
	}
	return seconds, float64(w.Signals[steps.SignalGenerated][row])
}

// explainLateRanks turns ranks that were late with their generation into a long tail, if longer answers explain half of their lead.
func (j *join) explainLateRanks(f *finding.Finding) (charged bool) {
	var lead, explained float64
	for _, s := range j.between(f) {
		var seconds, tokens []float64
		at := slices.IndexFunc(j.Training.Longest.Attempts, func(attempt []*steps.Worker) bool { return slices.Contains(attempt, s.Worker) })
		for _, w := range j.Training.Longest.Attempts[at] {
			if own, longest := generationOf(w, s.Worker.Steps[s.Row].Number); longest > 0 {
				seconds = append(seconds, own)
				tokens = append(tokens, longest)
			}
		}
		if len(seconds) < 2 {
			continue
		}
		last := slices.Index(seconds, slices.Max(seconds))
		own, longest := seconds[last], tokens[last]
		usual := stats.Median(slices.Delete(seconds, last, last+1))
		usualTokens := stats.Median(slices.Delete(tokens, last, last+1))
		lead = lead + own - usual
		explained += min(own-usual, max(longest/usualTokens-1, 0)*usual)
	}
	if !(explained > lead/2) {
		return false
	}
	if j.during(f, finding.LongTail) != nil {
		return true
	}
	f.Summary = fmt.Sprintf("Ranks waited for whichever had the longest answer, which cost %s.", j.price(f.CostSeconds))
	f.Evidence = []string{fmt.Sprintf("In %s, longer answers explain %s of the time by which the last rank's generation outlasted the others'.",
		words.Steps(f.Steps[0], f.Steps[1]), words.Percent(explained/lead))}
	f.Kind = finding.LongTail
	f.Stage = f.Phase
	f.Advice = adviceOnTail
	// A long tail accuses no rank and no line.
	f.Ranks = nil
	f.Host = ""
	f.Phase = ""
	f.Cause = ""
	f.Function = ""
	f.Place = ""
	return false
}

// explainLongerSteps reports whether longer answers explain a slowdown in generation, as when a model learns to reason, or
// another finding does.
func (j *join) explainLongerSteps(f *finding.Finding) (cleared bool) {
	if j.during(f, finding.SlowStage, finding.SlowWorker, finding.SlowCall) != nil {
		return true
	}
	var usual, slow struct{ seconds, tokens, count float64 }
	for _, s := range j.report.Steps[1:] {
		// A slowdown that began with the run has no steps before it, so its second half is compared with its first.
		hasPast := f.Steps[0] > j.report.Steps[1].Number
		sum := &usual
		if s.Number >= f.Steps[0] && s.Number <= f.Steps[1] && (hasPast || 2*s.Number > f.Steps[0]+f.Steps[1]) {
			sum = &slow
		}
		if own, longest := generationOf(s.Worker, s.Worker.Steps[s.Row].Number); longest > 0 {
			sum.seconds += own
			sum.tokens += longest
			sum.count++
		}
	}
	if usual.count == 0 || slow.count == 0 {
		if strings.HasPrefix(f.Advice, "The data does not show why") {
			f.Advice = "The answers may only have grown longer, and their tokens were not recorded. Compare their lengths then with those before."
		}
		return false
	}
	slower := slow.seconds / slow.count / (usual.seconds / usual.count)
	longer := slow.tokens / slow.count / (usual.tokens / usual.count)
	return math.Abs(longer-1) >= math.Abs(slower-1)/2 && (longer > 1) == (slower > 1)
}
