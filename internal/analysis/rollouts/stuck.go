package rollouts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/words"
)

// stuckFactor times the longest finished rollout is how long one may be silent while the run goes on.
const stuckFactor = 2

func (a *analysis) isStuck(attempt *table.Attempt) bool {
	return attempt.State == table.Running && !attempt.Resumed && len(attempt.Visits) > 0 && !a.Mistimed[attempt.ID] &&
		a.Longest > 0 && a.End-attempt.End > stuckFactor*a.Longest
}

// findStuck reports the rollouts that have no finished root, and of which nothing has been heard for too long.
func (a *analysis) findStuck() {
	var stuck []*table.Attempt
	var steps stepRange
	open, reached := map[string]int{}, map[string]int{}
	latest := int64(0)
	for _, b := range a.batches {
		for _, e := range b.entries {
			if e.ended || !a.isStuck(a.attempt(e)) {
				continue
			}
			attempt := a.attempt(e)
			stuck, latest = append(stuck, attempt), max(latest, attempt.End)
			steps.add(attempt.Step)
			if attempt.OpenStage != "" {
				open[attempt.OpenStage]++
			} else if stage := a.lastStage(attempt); stage != "" {
				reached[stage]++
			}
		}
	}
	if len(stuck) == 0 {
		return
	}
	f := finding.Finding{Kind: finding.Stuck, Rollouts: a.ids(stuck), Steps: steps.steps, Stage: commonest(open)}
	f.Summary = fmt.Sprintf("%s%s began and never ended, while the run went on.", words.Count(len(f.Rollouts), "rollout"), steps.in())
	f.Evidence = []string{fmt.Sprintf("%s made no progress for %s or more; the longest finished rollout took %s.",
		listRollouts(f.Rollouts), words.Seconds(float64(a.End-latest)/1e9), words.Seconds(float64(a.Longest)/1e9))}
	if f.Stage != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of them had %s open.", words.Number(open[f.Stage]), f.Stage))
		f.Advice = fmt.Sprintf("Give %s a time limit. `steplens show %s` shows how far one got.", f.Stage, f.Rollouts[0])
	} else {
		if stage := commonest(reached); stage != "" {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s of them got through %s. A span is sent when it ends, so the open one is not known.", words.Number(reached[stage]), stage))
		}
		f.Advice = fmt.Sprintf("Look at what comes next, and give it a time limit; or check that the root spans' process still exports. `steplens show %s` shows how far one got.", f.Rollouts[0])
	}
	a.Findings = append(a.Findings, f)
}

// lastStage is the last of an attempt's stages to begin, of those that no generation holds.
func (a *analysis) lastStage(attempt *table.Attempt) string {
	for _, v := range slices.Backward(attempt.Visits) {
		if stage := a.Stages[v.Stage]; !v.Generating || stage.Role != table.Other {
			return stage.Name
		}
	}
	return ""
}

// commonest returns the name with the highest count, or "" if there is none.
func commonest(counts map[string]int) string {
	if len(counts) == 0 {
		return ""
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(x, y string) int { return cmp.Compare(counts[x], counts[y]) })
}
