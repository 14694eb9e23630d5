// Package rl joins the trainer, the rollouts and the model servers of an RL run into one account of its steps.
//
// The three are analysed in turn, from the servers up, and each is told what the one before found:
//
//  1. Servers gives the rollouts' workers and the replicas one name each, and passes on the slow ones (servers.go).
//  2. FillWaits says what the trainer was waiting for, so that its budget follows the rollouts' critical path (waits.go).
//  3. Join follows each cause across the parts and charges it once (causes.go), and finds the losses that
//     only the whole step shows (calls.go, sides.go).
//
// The parts are joined by time, since each counts its steps in its own way. So hosts' clocks must agree to well within a step.
package rl

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/summary/marks"
	"github.com/steplens/steplens/internal/support/words"
)

// Report is the section on an RL run's steps as a whole. Lengths of time are seconds.
type Report struct {
	// Asynchronous says that rollouts were made while the trainer trained, and Colocated that the trainer's own processes made them.
	Asynchronous bool `json:"asynchronous"`
	Colocated    bool `json:"colocated"`
	// Seconds is the time in the trainer's steps, but for those that warm up.
	Seconds float64 `json:"seconds"`
	// TrainerIdle is its waits for generation, tools and rewards, and GeneratorsIdle the time in which nothing was generated.
	TrainerIdle    float64  `json:"trainer_idle_seconds"`
	GeneratorsIdle *float64 `json:"generators_idle_seconds,omitempty"`

	// Steps are the trainer's, in order of time.
	Steps []Step `json:"-"`
	// Marks has the calls within them.
	Marks []marks.Calls `json:"-"`
}

// Run holds the three analyses of one run, and the trainer's calls. Any of them may be missing.
type Run struct {
	Training *training.Report
	Rollouts *rollouts.Report
	Servers  *Servers
	Marks    []marks.Calls

	timeline     *rollouts.Timeline
	asynchronous bool
}

// join is the state of one call of Join.
type join struct {
	*Run
	*finding.Diagnosis
	report *Report
}

// Join rewrites the diagnosis of the three analyses. It returns the run's budget, and a Report if a trainer was seen to do RL.
func (r *Run) Join(d *finding.Diagnosis) (*Report, *budget.Budget) {
	j := &join{Run: r, Diagnosis: d}
	j.followToServers()
	defer j.summarizeChains()
	if r.Training == nil || r.Training.Budget == nil {
		return nil, j.budgetOfRollouts()
	}
	j.hintAtWaiting()
	j.describeSteps()
	if j.report == nil {
		return nil, r.Training.Budget
	}
	j.fillStartup()
	j.findSlowCalls()
	j.capByWaiting()
	j.chargeOnce()
	j.priceInRun()
	j.findWeightSync()
	j.findIdleSide()
	j.addHints()
	return j.report, r.Training.Budget
}

// holdsUpRollouts reports whether a finding's cost is part of the trainer's wait. A queue has steps only once priceQueue has
// tied it to rollouts.
func holdsUpRollouts(f *finding.Finding) bool {
	return slices.Contains(rolloutKinds, f.Kind) || f.Kind == finding.Queueing && f.Steps != nil
}

// rolloutKinds are the kinds that the analysis of rollouts prices.
var rolloutKinds = []finding.Kind{finding.LongTail, finding.SlowWorker, finding.SlowStage, finding.SlowCall}

func (j *join) hint(format string, args ...any) {
	j.Hints = append(j.Hints, fmt.Sprintf(format, args...))
}

// price writes a cost with its share of the run.
func (j *join) price(seconds float64) string {
	return fmt.Sprintf("%s, %s of the run", words.Seconds(seconds), words.Percent(min(1, seconds/j.Training.Budget.Seconds)))
}

// during returns a finding of one of some kinds that overlaps another in time, or nil.
func (j *join) during(f *finding.Finding, kinds ...finding.Kind) *finding.Finding {
	for i := range j.Findings {
		if other := &j.Findings[i]; other != f && slices.Contains(kinds, other.Kind) && overlap(f, other) {
			return other
		}
	}
	return nil
}

func overlap(a, b *finding.Finding) bool { return !a.Began.After(b.Ended) && !b.Began.After(a.Ended) }

// drop removes the findings for which explained is true. That function may change any finding, and sees them all, since none
// is removed until the end.
func (j *join) drop(explained func(*finding.Finding) bool) {
	var dropped []int
	for i := range j.Findings {
		if explained(&j.Findings[i]) {
			dropped = append(dropped, i)
		}
	}
	for _, i := range slices.Backward(dropped) {
		j.Findings = slices.Delete(j.Findings, i, i+1)
	}
}
