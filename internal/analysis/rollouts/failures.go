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
	// minFailures with one cause are needed for a finding, since one or two may be chance.
	minFailures = 3
	// maxErrors keeps the report short where messages quote their input, so that each has a cause of its own.
	maxErrors = 20
)

// cause is the attempts whose first error ended a span of one stage, with one message once its numbers are masked.
type cause struct {
	Error
	// first is when the attempt that gave the example began.
	first  int64
	failed affected
}

// findFailures lists the commonest errors. It reports each period in which one cause failed minFailures rollouts or more.
func (a *analysis) findFailures() {
	byText := map[[2]string]*cause{}
	byLabels := map[*table.Labels]*cause{}
	var batchOf []*batch
	for i, attempt := range a.Attempts {
		if attempt.Error == "" {
			continue
		}
		if batchOf == nil {
			batchOf = a.batchOfEach()
		}
		c := byLabels[attempt.Labels]
		if c == nil {
			key := [2]string{attempt.ErrorStage, table.Cause(attempt.Error)}
			c = byText[key]
			if c == nil {
				c = &cause{Error: Error{Stage: key[0], Cause: key[1]}, failed: affected{}}
			}
			byText[key] = c
			byLabels[attempt.Labels] = c
		}
		c.Count++
		if c.Count == 1 || attempt.Start < c.first {
			c.first = attempt.Start
			c.Example = attempt.Error
		}
		if attempt.State == table.Failed {
			c.Failed++
			c.failed[batchOf[i]] = append(c.failed[batchOf[i]], attempt)
		}
	}
	causes := slices.SortedFunc(maps.Values(byText), func(x, y *cause) int {
		return cmp.Or(cmp.Compare(y.Failed, x.Failed), cmp.Compare(y.Count, x.Count), cmp.Compare(x.Stage, y.Stage), cmp.Compare(x.Cause, y.Cause))
	})
	for i, c := range causes {
		if i < maxErrors {
			a.report.Errors = append(a.report.Errors, c.Error)
		}
		for _, each := range c.failed.faults(a, minFailures) {
			failed := c.failed.during(each)
			if ids := a.ids(failed); len(ids) >= minFailures {
				f := a.failures(c.Stage, each, failed, ids)
				f.Ongoing = f.Ongoing || a.showedWithin(each, c.failed.quietNeeded(each))
				a.Findings = append(a.Findings, f)
			}
		}
	}
	if len(causes) > maxErrors {
		a.hint("Errors have %s causes, and only the %d commonest are listed. `steplens rollouts --status failed` lists every failure.",
			words.Number(len(causes)), maxErrors)
	}
}

// batchOfEach returns the batch of each of the table's attempts.
func (a *analysis) batchOfEach() []*batch {
	batches := make([]*batch, len(a.Attempts))
	for _, b := range a.batches {
		for _, e := range b.entries {
			batches[e.index] = b
		}
	}
	return batches
}

func (a *analysis) failures(stage string, during fault, failed []*table.Attempt, ids []string) finding.Finding {
	seconds := 0.0
	retried := 0
	workers := map[string]int{}
	for _, attempt := range failed {
		seconds += attempt.Seconds()
		if attempt.Resumed {
			retried++
		}
		workers[a.Workers[attempt.ErrorWorker].Name]++
	}
	where := ""
	if stage != "" {
		where = " in " + stage
	}
	share := words.Percent(float64(len(ids))/float64(a.report.Count)) + " of all"
	if a.stepCount() > judgedSteps {
		begun := a.totals[during[len(during)-1].ordinal+1].attemptsBefore - a.totals[during[0].ordinal].attemptsBefore
		share = words.Percent(float64(len(failed))/float64(begun)) + " of those then"
	}
	f := a.finding(finding.Failures, during)
	narrowTo(&f, failed)
	f.Stage, f.Rollouts = stage, ids
	f.Summary = fmt.Sprintf("%s%s failed%s for one cause: %q.", words.Count(len(ids), "rollout"), during.steps().in(), where, failed[0].Error)
	f.Evidence = []string{fmt.Sprintf("%s, %s, had run for %s in sum.", listRollouts(ids), share, words.Seconds(seconds))}
	f.Advice = fmt.Sprintf("Fix the cause, or retry the stage: a failed rollout can cost its whole group. `steplens show %s` shows one.", ids[0])
	if worker := commonest(workers); worker != "" && len(workers) == 1 && len(a.report.Workers) > 1 {
		f.Worker = worker
		f.Evidence = append(f.Evidence, fmt.Sprintf("All of them failed on worker %s.", worker))
	}
	if retried > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s of these attempts were followed by another.", words.Number(retried)))
	}
	return f
}
