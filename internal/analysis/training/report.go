// Package training says where a training run's time went.
//
// In synchronous training every rank's step is as long as the slowest rank's,
// so step times accuse nobody. The analysis learns in which phases ranks wait
// for each other, calls the rest work, and compares each rank's work with that
// of its peers, the ranks of its pipeline stage. Each finding repairs what it
// explains before the next is sought, so that no second is charged twice.
// A long run is judged stretch by stretch: see stretch.go.
// docs/architecture.md gives the method.
package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// Report is the training section of a run's report. What is unknown has its zero value.
type Report struct {
	// Ranks counts the ranks that exported, and WorldSize all of them.
	Ranks     int `json:"ranks"`
	WorldSize int `json:"world_size,omitempty"`
	Hosts     int `json:"hosts,omitempty"`
	Stages    int `json:"pipeline_stages,omitempty"`
	// Steps counts the distinct steps that some rank finished.
	Steps int `json:"steps,omitempty"`
	// StepSeconds describes every rank's step spans, and Phases the spans of each other name.
	StepSeconds *stats.Dist            `json:"step_seconds,omitempty"`
	Phases      map[string]*stats.Dist `json:"phases,omitempty"`
	// Waits names the phases in which ranks wait for each other.
	Waits   []string `json:"waits,omitempty"`
	Goodput *Goodput `json:"goodput,omitempty"`

	// Layout has the steps of each rank, from which pictures and series are made.
	Layout *Layout `json:"-"`
}

// Analyze reports on a table, which it does not change. One without workers gets no Report.
func Analyze(table *steps.Table) (*Report, finding.Diagnosis) {
	if len(table.Workers) == 0 {
		j := &job{table: table}
		j.findStops()
		return nil, j.Diagnosis
	}
	j := newJob(table)
	r := j.describe()
	j.findRestarts()
	j.findCheckpoints()
	if g := j.grid; g != nil {
		r.Waits = g.waitNames()
		j.eachShape(j.findSlowness)
	}
	j.findStops()
	incident.Limit(&j.Diagnosis)
	j.addHints(r)
	finding.Sort(j.Findings)
	return r, j.Diagnosis
}

// findSlowness seeks each kind in what the kinds before it have left. Peers are compared stretch by
// stretch. A stage, or the whole job, is compared with its own past, which takes a series for the whole run.
func (j *job) findSlowness(run *grid) {
	stragglers := slices.Concat(inEachStretch(run, (*grid).findStragglers)...)
	j.findSlowStages(run)
	type rest struct {
		uneven    []sighting[unevenBatches]
		input     []sighting[dataWait]
		pauses    []sighting[stallTally]
		imbalance []sighting[heavyStage]
	}
	findRest := func(g *grid) rest {
		return rest{g.findUnevenWork(), g.findInputBound(), g.findPauses(), g.findStageImbalance()}
	}
	var all rest
	for _, r := range inEachStretch(run, findRest) {
		all.uneven, all.input = append(all.uneven, r.uneven...), append(all.input, r.input...)
		all.pauses, all.imbalance = append(all.pauses, r.pauses...), append(all.imbalance, r.imbalance...)
	}
	adopted, unowned := adoptPauses(run, stragglers, all.pauses)
	pauses, stalling := splitPauses(joinSightings(run, unowned))
	j.reportStragglers(run, slices.Concat(stragglers, adopted, stalling))
	j.reportUnevenWork(run, all.uneven)
	j.reportInputBound(run, all.input)
	j.reportPauses(run, pauses)
	j.reportStageImbalance(run, all.imbalance)
	j.findSlowdown(run)
}

// job is a run under analysis.
type job struct {
	finding.Diagnosis
	table *steps.Table
	// attempts has the workers of each start of the job, in order of rank.
	attempts [][]*steps.Worker
	// grid is nil if there are too few steps to analyse.
	grid        *grid
	goodput     *Goodput
	stepSeconds *stats.Dist
	// sampled says that steps are missing, so that costs are shares of the traced ones.
	sampled bool
	// unranked counts processes that ran steps side by side without saying which rank they are.
	unranked int
	// kept has the steps of each attempt that are in the grid.
	kept []keptAttempt
}

func newJob(table *steps.Table) *job {
	j := &job{table: table}
	j.attempts = groupAttempts(j.chooseWorkers())
	for _, attempt := range j.attempts {
		j.sampled = j.sampled || slices.ContainsFunc(attempt, func(w *steps.Worker) bool { return w.Sampled })
	}
	j.sampled = j.sampled || j.inCycles()
	// This comes before the grid, so that the memory of the two does not add up.
	j.stepSeconds = describeSteps(slices.Concat(j.attempts...))
	j.kept = keepSteps(j.attempts)
	j.grid = newGrid(j.kept)
	j.goodput = j.splitTime()
	return j
}

// inCycles reports whether the attempts are the cycles of a profiler, between which the job trained on unseen.
func (j *job) inCycles() bool {
	return len(j.attempts) > 1 && j.table.Workers[0].Service == runs.ProfilerService
}

func (j *job) describe() *Report {
	r := &Report{StepSeconds: j.stepSeconds, Phases: j.table.Phases, Goodput: j.goodput, Layout: j.layout()}
	ranks, hosts := map[int]bool{}, map[string]bool{}
	for _, w := range j.table.Workers {
		if w.Rank != runs.Unknown {
			ranks[w.Rank] = true
		}
		if w.Host != "" {
			hosts[w.Host] = true
		}
		r.WorldSize = max(r.WorldSize, w.WorldSize)
		if w.Place.Stages > 1 {
			r.Stages = max(r.Stages, w.Place.Stages)
		}
	}
	r.Ranks, r.Hosts = cmp.Or(len(ranks), j.unranked, 1), len(hosts)
	r.Steps = countSteps(tallySteps(j.kept, func(steps.Step) bool { return true }))
	return r
}

func describeSteps(workers []*steps.Worker) *stats.Dist {
	count := 0
	for _, w := range workers {
		count += len(w.Steps)
	}
	var lengths stats.Sample
	lengths.Grow(count)
	for _, w := range workers {
		for _, step := range w.Steps {
			lengths.Add(steps.Seconds(step.End - step.Start))
		}
	}
	return lengths.Dist()
}

func (j *job) report(f finding.Finding) { j.Findings = append(j.Findings, f) }

func (j *job) hint(format string, args ...any) {
	j.Hints = append(j.Hints, fmt.Sprintf(format, args...))
}

// price writes a cost with its share: "4.1 s, 17% of the run".
func (j *job) price(seconds float64) string {
	if j.sampled && j.grid != nil {
		return priceOf(seconds, j.grid.total, "the traced steps")
	}
	return j.priceInRun(seconds)
}

func (j *job) priceInRun(seconds float64) string {
	if j.goodput == nil {
		return words.Seconds(seconds)
	}
	return priceOf(seconds, j.goodput.Total, "the run")
}

func priceOf(seconds, whole float64, what string) string {
	return fmt.Sprintf("%s, %s of %s", words.Seconds(seconds), words.Percent(min(1, seconds/whole)), what)
}

// who names ranks, and their host if they share one: "Rank 5 (node-b)".
func who(ranks []int, host string) string {
	text := words.Numbered("Rank", ranks)
	if host != "" {
		text += " (" + host + ")"
	}
	return text
}
