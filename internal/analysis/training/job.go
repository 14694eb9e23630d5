package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// job is a run under analysis.
type job struct {
	finding.Diagnosis
	table *steps.Table
	// attempts has the workers of each start of the job, in order of rank.
	attempts [][]*steps.Worker
	// grid is nil if there are too few steps to analyse.
	grid *grid
	// ledger and its goodput are nil if the spans take no time.
	ledger      *ledger
	goodput     *Goodput
	unrepaired  *Layout
	stepSeconds *stats.Dist
	// sampled says that steps are missing, so that costs are shares of the traced ones.
	sampled bool
	// unranked counts processes that ran steps side by side without saying which rank they are.
	unranked int
	// kept has the steps of each attempt that are in the grid.
	kept []keptAttempt
	// title names the job's team, if it must be told from another with the same ranks. Whole says that the run has no other team.
	title string
	whole bool
	// hangs has the hangs that were reported, by the index of their attempt.
	hangs map[int]finding.Finding
	// kernels is nil unless a profiler recorded some.
	kernels *gpu.Profile
}

func newJob(table *steps.Table) *job {
	j := &job{table: table}
	j.attempts = groupAttempts(j.chooseWorkers())
	for _, attempt := range j.attempts {
		j.sampled = j.sampled || slices.ContainsFunc(attempt, func(w *steps.Worker) bool { return w.Sampled })
	}
	j.sampled = j.sampled || j.inCycles()
	return j
}

// inCycles reports whether the attempts are the cycles of a profiler, between which the job trained on unseen.
func (j *job) inCycles() bool {
	return len(j.attempts) > 1 && j.isTrace()
}

// teams returns a job for each team. If there is only one team, that job is j itself.
func (j *job) teams() (jobs []*job) {
	for _, t := range splitTeams(j.table.Workers) {
		table := *j.table
		table.Workers = t.workers
		own := newJob(&table)
		jobs = append(jobs, own)
		own.title = t.title
	}
	if jobs == nil {
		j.whole = true
		return []*job{j}
	}
	return jobs
}

// findLosses makes a team's budget, and finds the time in it that could be saved. Silence is the length in seconds of a hang at
// the run's end.
func (j *job) findLosses(silence float64) {
	// This comes before the grid, so that the memory of the two does not add up.
	j.stepSeconds = describeSteps(slices.Concat(j.attempts...))
	j.kept = keepSteps(j.attempts)
	j.grid = newGrid(j.kept)
	j.ledger = j.makeBudget(silence)
	if j.ledger != nil {
		j.goodput = &j.ledger.goodput
	}
	j.unrepaired = j.layout()
	j.findRestarts()
	j.findCheckpoints()
	j.kernels = j.profileKernels()
	if j.grid != nil && !j.judgedByKernels() {
		j.eachShape(j.findSlowness)
	}
	if j.kernels != nil {
		j.findInKernels()
	}
	j.findMemoryGrowth()
	j.findDivergence()
}

// findSlowness looks for each kind of slowness in the times that the kinds before it have repaired. Peers are compared stretch by
// stretch. A stage, or the whole job, is compared with its own past, which takes the whole run.
func (j *job) findSlowness(run *grid) {
	j.findLoneEvaluations(run)
	j.reportRecompiling(run, slices.Concat(inEachStretch(run, (*grid).findRecompiling)...))
	stragglers := slices.Concat(inEachStretch(run, (*grid).findStragglers)...)
	j.findSlowStages(run)
	type rest struct {
		uneven    []sighting[unevenBatches]
		input     []sighting[dataWait]
		code      []sighting[slowCode]
		pauses    []sighting[stallTally]
		imbalance []sighting[heavyStage]
	}
	findRest := func(g *grid) rest {
		return rest{g.findUnevenWork(), g.findInputBound(), g.findSlowCode(), g.findPauses(), g.findStageImbalance()}
	}
	var all rest
	for _, r := range inEachStretch(run, findRest) {
		all.uneven = append(all.uneven, r.uneven...)
		all.input = append(all.input, r.input...)
		all.code = append(all.code, r.code...)
		all.pauses = append(all.pauses, r.pauses...)
		all.imbalance = append(all.imbalance, r.imbalance...)
	}
	adopted, unowned := adoptPauses(run, stragglers, all.pauses)
	pauses, stalling := splitPauses(joinSightings(run, unowned))
	j.reportStragglers(run, slices.Concat(stragglers, adopted, stalling))
	j.reportUnevenWork(run, all.uneven)
	j.reportInputBound(run, all.input)
	j.reportSlowCode(run, all.code)
	j.reportPauses(run, pauses)
	j.reportStageImbalance(run, all.imbalance)
	j.findSlowdown(run)
}

func (j *job) report(f finding.Finding) {
	if j.title != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The run has several jobs with the same ranks. This is in %s.", j.title))
	}
	j.Findings = append(j.Findings, f)
}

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
