// Package rollouts explains where the time of an RL run's rollouts went.
//
// The rollouts are split into batches, each of which one step waited for (batches.go). A step waits for its last rollout, so
// every cost is a fall in the steps' lengths. Slow workers, stages and calls are found first, each as a repair that can be
// priced (whatif.go). The long tail is charged only with what those repairs would leave. docs/findings.md gives each rule.
package rollouts

import (
	"slices"
	"sync"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/runs"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// analysis is the state of one call of Analyze.
type analysis struct {
	*table.Table
	batches []*batch
	// compared are the batches that finished, and seconds is their summed length.
	compared []*batch
	seconds  float64
	// totals has an entry for each step in order of time, and one more for the end of the run.
	totals []stepTotals
	// longest is the length of the longest attempt that finished in the last day, in nanoseconds.
	longest int64
	// rootless means that no span marks the end of any rollout, so that each one's last span stands in.
	rootless bool
	// usual marks the stages that nearly every completed rollout has, and perToken those that make tokens.
	usual, perToken []bool
	usualCount      int
	// independent means that the rollouts are runs of agents, for which no step waits. Their time is then the sum of their lengths.
	independent bool
	// queued has the seconds for which attempts waited their turn at a tool or a judge.
	queued map[*table.Attempt]Path

	report *Report
	finding.Diagnosis
}

// Analyze reports on a table. Suspects are workers that the analysis of their requests found slow. The report is nil if the
// table is nil or has no rollouts.
func Analyze(t *table.Table, suspects ...Suspect) (*Report, finding.Diagnosis) {
	if t == nil || len(t.Attempts) == 0 {
		return nil, finding.Diagnosis{Hints: emptyHints(t)}
	}
	a := &analysis{Table: t, report: &Report{Table: t}, queued: map[*table.Attempt]Path{}}
	a.report.analysis = a
	var describing sync.WaitGroup
	describing.Go(a.describeTotals)
	a.surveyStages()
	a.splitBatches()
	a.report.Independent = a.independent
	a.orderSteps()
	var repairs, slowStages []*repair
	var tests callTests
	parallel.Do(func() { tests = a.testCalls() }, func() {
		repairs = a.findSlowWorkers(suspects)
		slowStages = a.findSlowStages(repairs)
	})
	repairs = slices.Concat(repairs, slowStages, tests.findSlowCalls(slowStages))
	a.charge(repairs)
	a.findLongTail(repairs)
	a.findStuck(a.findHalted())
	a.describeSteps()
	a.describeGroups()
	describing.Wait()
	a.findFailures()
	incident.Limit(&a.Diagnosis)
	a.addHints()
	a.cutLists()
	return a.report, a.Diagnosis
}

// maxNamed keeps the JSON small when all of a huge run's rollouts fail.
const maxNamed = 10_000

func (a *analysis) cutLists() {
	for i := range a.Findings {
		if f := &a.Findings[i]; len(f.Rollouts) > maxNamed {
			f.Rollouts = f.Rollouts[:maxNamed]
			f.Evidence = append(f.Evidence, "Only the first "+words.Number(maxNamed)+" are named; `steplens rollouts` lists them all.")
		}
	}
}

// formatCost writes some seconds with their share of the rollout time. That is the whole run's, or the fault's own if the
// fault covers a small part of a long run.
func (a *analysis) formatCost(seconds float64, f fault) string {
	whole := " of the rollout time"
	if a.independent {
		whole = " of the agents' time"
	}
	if own := a.secondsAround(f, 0); a.stepCount() > judgedSteps && own < a.seconds/2 {
		return words.Seconds(seconds) + ", " + words.Percent(seconds/own) + whole + " then"
	}
	return words.Seconds(seconds) + ", " + words.Percent(seconds/a.seconds) + whole
}

// stepRange collects the first and last of some steps.
type stepRange struct{ steps *runs.Steps }

func (r *stepRange) add(step int32) {
	switch n := int64(step); {
	case step == unknown.Int:
	case r.steps == nil:
		r.steps = &runs.Steps{n, n}
	default:
		r.steps[0], r.steps[1] = min(r.steps[0], n), max(r.steps[1], n)
	}
}

// in writes " in steps 2-4", or nothing if no step is known.
func (r stepRange) in() string {
	if r.steps == nil {
		return ""
	}
	return " in " + words.Steps(r.steps[0], r.steps[1])
}
