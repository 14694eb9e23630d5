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

// A rollout is stuck once the run has gone on without word of it for stuckFactor times the longest finished rollout.
const stuckFactor = 2

// longestRecent returns the length of the longest attempt that finished in the last day. For a run shorter than a day that is
// the table's own figure, which also counts the attempts that a filter left out.
func (a *analysis) longestRecent() (longest int64) {
	older := false
	for _, b := range a.batches {
		if b.last < a.End-recentTime {
			older = true
			continue
		}
		for _, e := range b.entries {
			if e.ended {
				longest = max(longest, e.end-e.start)
			}
		}
	}
	if !older || longest == 0 {
		return a.Longest
	}
	return min(longest, a.Longest)
}

func (a *analysis) isStuck(attempt *table.Attempt) bool {
	return attempt.State == table.Running && !attempt.Resumed && len(attempt.Visits) > 0 && !a.Mistimed[attempt.ID] &&
		a.longest > 0 && a.End-attempt.End > stuckFactor*a.longest
}

// findStuck reports the rollouts that have no finished root, and of which nothing has been heard for too long.
// Those of the halted batch, which may be nil, have been reported.
func (a *analysis) findStuck(halted *batch) {
	stuck := affected{}
	for _, b := range a.batches {
		for _, e := range b.entries {
			if b != halted && !e.ended && a.isStuck(a.attempt(e)) {
				stuck[b] = append(stuck[b], a.attempt(e))
			}
		}
	}
	if a.lacksRoots(stuck) {
		return
	}
	for _, each := range stuck.faults(a, 1) {
		a.Findings = append(a.Findings, a.stuck(each, stuck.during(each)))
	}
}

func (a *analysis) stuck(during fault, stuck []*table.Attempt) finding.Finding {
	open, reached := map[string]int{}, map[string]int{}
	for _, attempt := range stuck {
		if attempt.OpenStage != "" {
			open[attempt.OpenStage]++
		} else if stage := a.lastStage(attempt); stage != "" {
			reached[stage]++
		}
	}
	f := a.finding(finding.Stuck, during)
	narrowTo(&f, stuck)
	// Many steps may finish before a rollout counts as stuck, and a finding that is over when it first shows would alert nobody.
	f.Ongoing = f.Ongoing || a.End-f.Ended.UnixNano() <= (stuckFactor+1)*a.longest
	f.Rollouts = a.ids(stuck)
	f.Stage = commonest(open)
	longest := "the longest finished rollout"
	if a.longest < a.Longest {
		longest += " of the last day"
	}
	f.Summary = fmt.Sprintf("%s%s began and never ended, while the run went on.", words.Count(len(f.Rollouts), "rollout"), during.steps().in())
	f.Evidence = []string{fmt.Sprintf("%s made no progress for %s or more; %s took %s.",
		listRollouts(f.Rollouts), words.Seconds(float64(a.End-f.Ended.UnixNano())/1e9), longest, words.Seconds(float64(a.longest)/1e9))}
	if f.Stage != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of them had %s open.", words.Number(open[f.Stage]), f.Stage))
		f.Advice = fmt.Sprintf("Give %s a time limit. `steplens show %s` shows how far one got.", f.Stage, f.Rollouts[0])
	} else {
		if stage := commonest(reached); stage != "" {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s of them got through %s. "+
				"A span is sent when it ends, so the open one is not known.", words.Number(reached[stage]), stage))
		}
		f.Advice = fmt.Sprintf("Look at what comes next, and give it a time limit; or check that the root spans' process still exports. "+
			"`steplens show %s` shows how far one got.", f.Rollouts[0])
	}
	return f
}

// lastStage returns the name of an attempt's last stage to begin, or "". Stages without a role within a generation do not
// count.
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
