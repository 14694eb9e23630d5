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

const (
	// leastFailures with one cause are no longer chance.
	leastFailures = 3
	// mostErrors keeps the report short where messages quote their input, so that causes abound.
	mostErrors = 20
)

// cause is the attempts whose first error ended a span of one stage, with one message once its numbers are masked.
type cause struct {
	Error
	first  int64
	failed []*table.Attempt
}

// findFailures lists the commonest errors, and reports each that failed three rollouts or more.
func (a *analysis) findFailures() {
	byText, byLabels := map[[2]string]*cause{}, map[*table.Labels]*cause{}
	for _, attempt := range a.Attempts {
		if attempt.Error == "" {
			continue
		}
		c := byLabels[attempt.Labels]
		if c == nil {
			key := [2]string{attempt.ErrorStage, table.Cause(attempt.Error)}
			if c = byText[key]; c == nil {
				c = &cause{Error: Error{Stage: key[0], Cause: key[1]}}
			}
			byText[key], byLabels[attempt.Labels] = c, c
		}
		if c.Count++; c.Count == 1 || attempt.Start < c.first {
			c.first, c.Example = attempt.Start, attempt.Error
		}
		if attempt.State == table.Failed {
			c.Failed, c.failed = c.Failed+1, append(c.failed, attempt)
		}
	}
	causes := slices.SortedFunc(maps.Values(byText), func(x, y *cause) int {
		return cmp.Or(cmp.Compare(y.Failed, x.Failed), cmp.Compare(y.Count, x.Count), cmp.Compare(x.Stage, y.Stage), cmp.Compare(x.Cause, y.Cause))
	})
	for _, c := range causes[:min(len(causes), mostErrors)] {
		a.report.Errors = append(a.report.Errors, c.Error)
		if ids := a.ids(c.failed); len(ids) >= leastFailures {
			a.Findings = append(a.Findings, a.failures(c, ids))
		}
	}
	if len(causes) > mostErrors {
		a.hint("Errors have %s causes, and only the %d commonest are reported. `steplens rollouts --status failed` lists every failure.", words.Number(len(causes)), mostErrors)
	}
}

func (a *analysis) failures(c *cause, ids []string) finding.Finding {
	var steps stepRange
	seconds, retried, workers := 0.0, 0, map[string]int{}
	for _, attempt := range c.failed {
		steps.add(attempt.Step)
		if seconds += attempt.Seconds(); attempt.Resumed {
			retried++
		}
		workers[a.Workers[attempt.ErrorWorker].Name]++
	}
	where := ""
	if c.Stage != "" {
		where = " in " + c.Stage
	}
	f := finding.Finding{
		Kind: finding.Failures, Stage: c.Stage, Rollouts: ids, Steps: steps.steps,
		Summary: fmt.Sprintf("%s%s failed%s for one cause: %q.", words.Count(len(ids), "rollout"), steps.in(), where, c.Example),
		Evidence: []string{fmt.Sprintf("%s, %s of all, had run for %s in sum.",
			listRollouts(ids), words.Percent(float64(len(ids))/float64(a.report.Count)), words.Seconds(seconds))},
		Advice: fmt.Sprintf("Fix the cause, or retry the stage: a failed rollout can cost its whole group. `steplens show %s` shows one.", ids[0]),
	}
	if worker := commonest(workers); worker != "" && len(workers) == 1 && len(a.report.Workers) > 1 {
		f.Worker = worker
		f.Evidence = append(f.Evidence, fmt.Sprintf("All of them failed on worker %s.", worker))
	}
	if retried > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of these attempts were followed by another.", words.Number(retried)))
	}
	return f
}
