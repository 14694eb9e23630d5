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
	"github.com/steplens/steplens/internal/support/words"
)

// leastShare of its steps' time keeps a finding that the trainer hardly felt.
const leastShare = 0.03

// capByWaiting is for an asynchronous loop, where slow rollouts cost no more than the trainer waited.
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
		if felt := f.CostSeconds >= leastShare*sumOf(in, length); felt {
			f.Summary = fmt.Sprintf("%s, which cost up to %s.", f.Claim(), j.price(f.CostSeconds))
		} else {
			f.Summary, f.CostSeconds = f.Claim()+", though the trainer hardly waited.", 0
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("The loop is asynchronous, and the trainer waited for %s in all meanwhile.", words.Seconds(wait)))
		return f.Kind == finding.LongTail && f.CostSeconds == 0
	})
}

// priceInRun gives the findings of rollouts the same measure as the rest, but for those set against their own part of a long run.
func (j *join) priceInRun() {
	for i := range j.Findings {
		f := &j.Findings[i]
		if strings.HasSuffix(f.Summary, " of the rollout time.") {
			f.Summary = fmt.Sprintf("%s, which cost %s.", f.Claim(), j.price(f.CostSeconds))
		}
		if gpu := j.Training.GPU; gpu != nil && f.CostGPUHours == 0 && holdsUpRollouts(f) {
			f.PriceOnGPUs(gpu.Count)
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

// chargeOnce sets right what the analysis of training made of an RL step's other parts, which to it are phases like any other.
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
			return f.Kind != finding.Slowdown || len(j.spells(calls.MinShare, synced)) > 0
		case c.Role == dialect.RoleWaiting, c.Elsewhere:
			// Every rank waits for the same rollouts, whose own analysis knows their lengths.
			return f.Kind != finding.Slowdown || j.Rollouts != nil && c.Role != dialect.RoleWaiting || j.during(f, append(ofRollouts, finding.Slowdown)...) != nil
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
	// A rank that generates for itself is a worker too.
	j.drop(func(f *finding.Finding) bool {
		return f.Kind == finding.SlowWorker && slices.ContainsFunc(j.Findings, func(s finding.Finding) bool {
			return s.Kind == finding.Straggler && overlap(f, &s) && slices.ContainsFunc(s.Ranks, func(rank int) bool { return f.Worker == fmt.Sprint("rank ", rank) })
		})
	})
}

const adviceOnTail = "A rank's batch is generated as one, and all ranks wait for the longest answer. Lower the token limit, or generate asynchronously."

// explainUnevenWork lays the uneven batches of a trainer that generates at the door of its answers' lengths.
func (j *join) explainUnevenWork(f *finding.Finding) (charged bool) {
	tail := j.during(f, finding.LongTail)
	if tail == nil {
		f.Advice = "The ranks' answers differ in length, and each trains on its own. Share them out by their tokens once they have been generated."
		return false
	}
	tail.CostSeconds += f.CostSeconds
	tail.Summary = fmt.Sprintf("%s, which cost %s.", tail.Claim(), j.price(tail.CostSeconds))
	tail.Evidence = append(tail.Evidence, fmt.Sprintf("Of that cost, %s is the other ranks' wait while one trained on its longer answers.", words.Seconds(f.CostSeconds)))
	return true
}

// generationOf returns a rank's seconds of generation in a step, and the tokens of its longest answer, which are NaN if unknown.
func generationOf(w *steps.Worker, number int64) (seconds, tokens float64) {
	row, found := w.FindStep(number)
	if !found || w.Signals[steps.SignalGenerated] == nil {
		return 0, math.NaN()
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
				seconds, tokens = append(seconds, own), append(tokens, longest)
			}
		}
		if len(seconds) < 2 {
			continue
		}
		last := slices.Index(seconds, slices.Max(seconds))
		own, longest := seconds[last], tokens[last]
		usual, usualTokens := stats.Median(slices.Delete(seconds, last, last+1)), stats.Median(slices.Delete(tokens, last, last+1))
		lead, explained = lead+own-usual, explained+min(own-usual, max(longest/usualTokens-1, 0)*usual)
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
	f.Kind, f.Stage, f.Advice = finding.LongTail, f.Phase, adviceOnTail
	f.Ranks, f.Host, f.Phase, f.Cause, f.Function, f.Place = nil, "", "", "", "", ""
	return false
}

// explainLongerSteps clears a slowdown in generation if the answers grew longer, as they do when a model learns to reason.
func (j *join) explainLongerSteps(f *finding.Finding) (cleared bool) {
	if j.during(f, finding.SlowStage, finding.SlowWorker, finding.SlowCall) != nil {
		return true
	}
	// These are sums for the other steps, and for the finding's.
	var seconds, tokens, count [2]float64
	for _, s := range j.report.Steps[1:] {
		side := 0
		if s.Number >= f.Steps[0] && s.Number <= f.Steps[1] && (f.Steps[0] > j.report.Steps[1].Number || 2*s.Number > f.Steps[0]+f.Steps[1]) {
			side = 1
		}
		if own, longest := generationOf(s.Worker, s.Worker.Steps[s.Row].Number); longest > 0 {
			seconds[side], tokens[side], count[side] = seconds[side]+own, tokens[side]+longest, count[side]+1
		}
	}
	if count[0] == 0 || count[1] == 0 {
		if strings.HasPrefix(f.Advice, "The data does not show why") {
			f.Advice = "The answers may only have grown longer, and their tokens were not recorded. Compare their lengths then with those before."
		}
		return false
	}
	slower, longer := seconds[1]/count[1]/(seconds[0]/count[0]), tokens[1]/count[1]/(tokens[0]/count[0])
	return math.Abs(longer-1) >= math.Abs(slower-1)/2 && (longer > 1) == (slower > 1)
}
