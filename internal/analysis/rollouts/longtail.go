package rollouts

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// tailFactor times the time by which 95% of a step's rollouts had ended is where its long tail begins.
	tailFactor = 2
	// leastTailShare of the rollout time keeps a few chance tails in a long run from being a finding.
	leastTailShare = 0.03
)

// findLongTail reports the steps that took over twice as long as 95% of their
// rollouts needed. The cost is the time after those 95% had ended, or what the
// repairs would leave of it; a tail that they would remove is not reported.
func (a *analysis) findLongTail(repairs []*repair) {
	var (
		late, rest []*table.Attempt
		steps      stepRange
		worst      *batch
		cost       float64
		ends       []float64
	)
	for _, b := range a.compared {
		most := by(b.ends, 95)
		if b.seconds() <= tailFactor*most {
			continue
		}
		p := a.repairerOf(b, repairs)
		ends = ends[:0]
		for _, e := range b.entries {
			if e.ended {
				ends = append(ends, p.end(e))
			}
		}
		slices.Sort(ends)
		if by(ends, 100) <= tailFactor*by(ends, 95) {
			continue
		}
		cost += min(b.seconds()-most, by(ends, 100)-by(ends, 95))
		steps.add(b.step)
		if worst == nil || b.seconds()-most > worst.seconds()-by(worst.ends, 95) {
			worst = b
		}
		for _, e := range b.entries {
			switch {
			case !e.ended:
			case b.since(e.end) > tailFactor*most:
				late = append(late, a.attempt(e))
			default:
				rest = append(rest, a.attempt(e))
			}
		}
	}
	if worst == nil || cost < leastTailShare*a.seconds {
		return
	}

	stage, share := a.heaviestStage(late)
	f := finding.Finding{Kind: finding.LongTail, CostSeconds: cost, Rollouts: a.ids(late), Stage: a.Stages[stage].Name, Steps: steps.steps}
	f.Summary = fmt.Sprintf("%s%s ran on long after the rest, which cost %s.", words.Count(len(f.Rollouts), "rollout"), steps.in(), a.share(cost))
	f.Evidence = []string{
		fmt.Sprintf("%s took %s, though 95%% of its rollouts had ended after %s.", worst.title(), words.Seconds(worst.seconds()), words.Seconds(by(worst.ends, 95))),
		fmt.Sprintf("%s spent %s of the time in %s.", listRollouts(f.Rollouts), words.Percent(share), f.Stage),
	}
	f.Advice = fmt.Sprintf("See what one waited for with `steplens show %s`, and give that stage a time limit.", f.Rollouts[0])
	// For an agent that only the gateway sees, the stage is the whole rollout, which tells nothing.
	if gaps := shareOfGaps(late); gaps > 0.5 && a.Stages[stage].Role != table.Tool {
		f.Evidence[1] = fmt.Sprintf("%s spent %s of the time between calls to the model, where no span says what ran.", listRollouts(f.Rollouts), words.Percent(gaps))
		f.Advice = fmt.Sprintf("That is usually a tool: give tools a time limit. `steplens show %s` has the turn that it followed.", f.Rollouts[0])
	}
	tokens := func(attempt *table.Attempt) (float64, bool) {
		return float64(attempt.OutputTokens), attempt.OutputTokens != table.Unknown
	}
	if long, usual := medianOf(late, tokens), medianOf(rest, tokens); a.perToken[stage] && long > 0 && usual > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The median answer among them had %s tokens, and among the others %s.", words.Number(int64(long)), words.Number(int64(usual))))
		if long > tailFactor*usual {
			f.Advice = "The answers are long. Lower the token limit, or start extra rollouts and resume the unfinished ones in the next step (partial rollout)."
		}
	}
	a.Findings = append(a.Findings, f)
}

func (b *batch) title() string {
	switch {
	case b.step == table.Unknown:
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
	most := slices.Max(self)
	return slices.Index(self, most), most / total
}

// shareOfGaps returns the part of the attempts' time that lay between their turns.
func shareOfGaps(attempts []*table.Attempt) float64 {
	var gaps, total float64
	for _, attempt := range attempts {
		gaps, total = gaps+float64(attempt.GapSeconds), total+attempt.Seconds()
	}
	return gaps / total
}

// medianOf returns the median of the values that are known, or NaN.
func medianOf[T any](items []T, value func(T) (float64, bool)) float64 {
	values := make([]float64, 0, len(items))
	for _, item := range items {
		if v, ok := value(item); ok {
			values = append(values, v)
		}
	}
	return stats.Median(values)
}
