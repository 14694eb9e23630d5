package rollouts

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// A step's long tail begins at tailFactor times the time by which 95% of its rollouts had ended.
	tailFactor = 2
	// minTailShare is the share of the rollout time around them that tails must cost, so that a few chance ones are no
	// finding.
	minTailShare = 0.03
	// minSmallTailShare replaces it for small batches, whose last rollout is more often late by chance.
	minSmallTailShare = 0.1
	// loneTailSteps is the number of steps against which a tail that may be chance is set. It must then cost as much as 30
	// steps.
	loneTailSteps = 1000
)

// findLongTail reports the steps that took over twice as long as 95% of their
// rollouts needed. The cost is the time after those 95% had ended, or what the
// repairs would leave of it; a tail that they would remove is not reported.
func (a *analysis) findLongTail(repairs []*repair) {
	if a.independent {
		return
	}
	var tailed fault
	costs := map[*batch]float64{}
	for _, b := range a.compared {
		if cost := a.tailCost(b, repairs); cost > 0 {
			tailed = append(tailed, b)
			costs[b] = cost
		}
	}
	slices.SortStableFunc(tailed, byStart)
	// report adds a finding if the sure share of a fault's cost is enough, set against that many steps around it.
	report := func(f fault, steps int, sure float64) bool {
		cost := 0.0
		for _, b := range f {
			cost += costs[b]
		}
		minShare := minTailShare
		if a.isSmall(f[0]) {
			minShare = minSmallTailShare
		}
		if sure*cost < minShare*a.secondsAround(f, steps) {
			return false
		}
		a.Findings = append(a.Findings, a.longTail(f, cost))
		return true
	}
	bursts, trickles := a.sporadic(tailed, func(*batch) int { return 1 })
	for _, f := range bursts {
		report(f, judgedSteps, 1)
	}
	for _, trickle := range trickles {
		// A long run has many stretches in which chance can heap up tails, so two standard errors are taken off their number.
		sure := 1.0
		if a.stepCount() > loneTailSteps {
			sure -= 2 / math.Sqrt(float64(len(trickle)))
		}
		if report(trickle, loneTailSteps, sure) {
			continue
		}
		for _, f := range trickle.split(incident.MinGap) {
			report(f, loneTailSteps, 1)
		}
	}
}

// isSmall reports whether a batch was generated as one, and is so small that 5% of it is less than one rollout.
func (a *analysis) isSmall(b *batch) bool {
	return len(b.ends) < 20 && len(b.ends) >= 4 && a.attempt(b.entries[0]).Batched
}

// bulkEnd returns the time by which 95% of a batch's rollouts had ended, or in a small batch all but the last. The ends are
// sorted.
func (a *analysis) bulkEnd(b *batch, ends []float64) float64 {
	if a.isSmall(b) {
		return ends[len(ends)-2]
	}
	return percentile(ends, 95)
}

// tailCost is zero for a batch with no long tail.
func (a *analysis) tailCost(b *batch, repairs []*repair) float64 {
	if b.seconds() <= tailFactor*a.bulkEnd(b, b.ends) {
		return 0
	}
	p := a.repairerOf(b, repairs)
	ends := make([]float64, 0, len(b.ends))
	for _, e := range b.entries {
		if e.ended {
			ends = append(ends, p.end(e))
		}
	}
	slices.Sort(ends)
	if percentile(ends, 100) <= tailFactor*a.bulkEnd(b, ends) {
		return 0
	}
	return min(b.seconds()-a.bulkEnd(b, b.ends), percentile(ends, 100)-a.bulkEnd(b, ends))
}

func (a *analysis) longTail(tailed fault, cost float64) finding.Finding {
	var late, rest []*table.Attempt
	for _, b := range tailed {
		for _, e := range b.entries {
			switch {
			case !e.ended:
			case b.since(e.end) > tailFactor*a.bulkEnd(b, b.ends):
				late = append(late, a.attempt(e))
			default:
				rest = append(rest, a.attempt(e))
			}
		}
	}
	worst := slices.MaxFunc(tailed, func(x, y *batch) int {
		return cmp.Compare(x.seconds()-a.bulkEnd(x, x.ends), y.seconds()-a.bulkEnd(y, y.ends))
	})
	others := "95%"
	if a.isSmall(worst) {
		others = "the rest"
	}
	stage, share := a.heaviestStage(late)
	f := a.finding(finding.LongTail, tailed)
	f.CostSeconds = cost
	f.Rollouts = a.ids(late)
	f.Stage = a.Stages[stage].Name
	f.Summary = fmt.Sprintf("%s%s ran on long after the rest, which cost %s.",
		words.Count(len(f.Rollouts), "rollout"), tailed.steps().in(), a.formatCost(cost, tailed))
	f.Evidence = []string{
		fmt.Sprintf("%s took %s, though %s of its rollouts had ended after %s.",
			worst.title(), words.Seconds(worst.seconds()), others, words.Seconds(a.bulkEnd(worst, worst.ends))),
		fmt.Sprintf("%s spent %s of the time in %s.", listRollouts(f.Rollouts), words.Percent(share), f.Stage),
	}
	f.Advice = fmt.Sprintf("See what one waited for with `steplens show %s`, and give that stage a time limit.", f.Rollouts[0])
	// For an agent that only the gateway sees, the stage is the whole rollout, which tells nothing.
	if gaps := shareOfGaps(late); gaps > 0.5 && a.Stages[stage].Role != table.Tool {
		f.Evidence[1] = fmt.Sprintf("%s spent %s of the time between calls to the model, where no span says what ran.",
			listRollouts(f.Rollouts), words.Percent(gaps))
		f.Advice = fmt.Sprintf("That is usually a tool: give tools a time limit. `steplens show %s` has the turn that it followed.", f.Rollouts[0])
	}
	tokens := func(attempt *table.Attempt) (float64, bool) {
		return float64(attempt.OutputTokens), attempt.OutputTokens != unknown.Int
	}
	if long, usual := medianOf(late, tokens), medianOf(rest, tokens); a.perToken[stage] && long > 0 && usual > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The median answer among them had %s tokens, and among the others %s.",
			words.Number(int64(long)), words.Number(int64(usual))))
		if long > tailFactor*usual {
			f.Advice = "The answers are long. Lower the token limit, " +
				"or start extra rollouts and resume the unfinished ones in the next step (partial rollout)."
		}
		if late[0].Batched {
			f.Advice = "The batch is generated as one, and waits for its longest answer. " +
				"Lower the token limit, or generate asynchronously, so that training goes on meanwhile."
		}
	}
	return f
}

func (b *batch) title() string {
	switch {
	case b.step == unknown.Int:
		return "One batch"
	case b.round > 0:
		return fmt.Sprintf("A later round of step %d", b.step)
	}
	return fmt.Sprintf("Step %d", b.step)
}

// heaviestStage returns the stage that has most of the attempts' self time, and its share.
func (a *analysis) heaviestStage(attempts []*table.Attempt) (stage int, share float64) {
	self, total := make([]float64, len(a.Stages)), 0.0
	for _, attempt := range attempts {
		for _, v := range attempt.Visits {
			self[v.Stage] += float64(v.Self)
			total += float64(v.Self)
		}
	}
	heaviest := slices.Max(self)
	return slices.Index(self, heaviest), heaviest / total
}

// shareOfGaps returns the part of the attempts' time that lay between their turns.
func shareOfGaps(attempts []*table.Attempt) float64 {
	var gaps, total float64
	for _, attempt := range attempts {
		gaps += float64(attempt.GapSeconds)
		total += attempt.Seconds()
	}
	return gaps / total
}

// medianOf returns the median of the values that are known. It is unknown if none is.
func medianOf[T any](items []T, value func(T) (float64, bool)) float64 {
	values := make([]float64, 0, len(items))
	for _, item := range items {
		if v, ok := value(item); ok {
			values = append(values, v)
		}
	}
	return stats.Median(values)
}
