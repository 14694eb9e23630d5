// Package training says where a training run's time went.
//
// In synchronous training every rank's step is as long as the slowest rank's,
// so step times accuse nobody. The analysis learns in which phases ranks wait
// for each other, calls the rest work, and compares each rank's work with that
// of its peers, the ranks of its pipeline stage. Each finding repairs what it
// explains before the next is sought, so that no second is charged twice.
// A loss that all ranks share shows in the budget (budget.go), and samples of their stacks name its line (slowcode.go).
// What the GPUs did is in device.go.
// A long run is judged stretch by stretch: see stretch.go.
// docs/architecture.md gives the method.
package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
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
	// Tokens and Samples count those trained on, over all ranks and each once. Their rates are over the run's wall time.
	Tokens           int64   `json:"tokens,omitempty"`
	TokensPerSecond  float64 `json:"tokens_per_second,omitempty"`
	Samples          int64   `json:"samples,omitempty"`
	SamplesPerSecond float64 `json:"samples_per_second,omitempty"`
	// MFU is the share of the GPUs' peak that the model's operations used in the steps.
	MFU      float64      `json:"mfu,omitempty"`
	MFUBasis *Utilization `json:"mfu_basis,omitempty"`
	GPU      *gpu.Report  `json:"gpu,omitempty"`
	// GPUModel and Versions are those of the first rank.
	GPUModel string            `json:"gpu_model,omitempty"`
	Versions map[string]string `json:"versions,omitempty"`

	// Budget is shown for the whole run.
	Budget *budget.Budget `json:"-"`
	// Layout has the steps of each rank, from which pictures and series are made.
	Layout *Layout `json:"-"`
	// Longest is the same, unless there are several teams. Then it is that of the budget's team, which runs are compared by.
	Longest *Layout `json:"-"`
}

// Judged reports whether there were steps enough to look for a loss in.
func (r *Report) Judged() bool {
	return len(r.Longest.Steps) >= minRows || r.GPU != nil && r.GPU.Profiled != nil
}

// Analyze reports on a table, which it does not change. One without workers gets no Report.
func Analyze(table *steps.Table) (*Report, finding.Diagnosis) {
	if len(table.Workers) == 0 {
		j := &job{table: table}
		j.findStops()
		return nil, j.Diagnosis
	}
	whole := newJob(table)
	whole.findStops()
	var silence float64
	for _, f := range whole.Findings {
		if f.Kind == finding.Hang {
			silence = max(silence, f.CostSeconds)
		}
	}
	teams := whole.teams()
	for _, t := range teams {
		t.findLosses(silence)
	}
	r := whole.describe(teams)
	whole.addHints(r, teams)
	for _, t := range teams {
		if t != whole {
			whole.Findings = append(whole.Findings, t.Findings...)
		}
	}
	for i := 0; r.GPU != nil && i < len(whole.Findings); i++ {
		whole.Findings[i].PriceOnGPUs(r.GPU.Count)
	}
	incident.Limit(&whole.Diagnosis)
	finding.Sort(whole.Findings)
	return r, whole.Diagnosis
}

// teams returns a job for each team, which is the whole one if there is only one.
func (j *job) teams() (jobs []*job) {
	for _, t := range splitTeams(j.table.Workers) {
		table := *j.table
		table.Workers = t.workers
		own := newJob(&table)
		own.title, jobs = t.title, append(jobs, own)
	}
	if jobs == nil {
		j.whole = true
		return []*job{j}
	}
	return jobs
}

// findLosses makes a team's budget and finds what could be won back of it. Silence is that of a hang at the run's end.
func (j *job) findLosses(silence float64) {
	// This comes before the grid, so that the memory of the two does not add up.
	j.stepSeconds = describeSteps(slices.Concat(j.attempts...))
	j.kept = keepSteps(j.attempts)
	j.grid = newGrid(j.kept)
	if j.ledger = j.account(silence); j.ledger != nil {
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

// findSlowness seeks each kind in what the kinds before it have left. Peers are compared stretch by
// stretch. A stage, or the whole job, is compared with its own past, which takes a series for the whole run.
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
		all.uneven, all.input = append(all.uneven, r.uneven...), append(all.input, r.input...)
		all.code = append(all.code, r.code...)
		all.pauses, all.imbalance = append(all.pauses, r.pauses...), append(all.imbalance, r.imbalance...)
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
	// title is its team's, and whole says that the run has no other team.
	title string
	whole bool
	// hangs has those that were reported, by their attempts.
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

// describe takes the steps and the budget from an RL run's driver, or else from the team that ran longest, and the pictures from the one that lost most.
func (j *job) describe(teams []*job) *Report {
	total := func(t *job) float64 { return cmp.Or(t.goodput, &Goodput{}).Total }
	drives := func(t *job) int { return min(len(cmp.Or(t.ledger, &ledger{}).updates), 1) }
	main := slices.MaxFunc(teams, func(a, b *job) int { return cmp.Or(cmp.Compare(drives(a), drives(b)), cmp.Compare(total(a), total(b))) })
	if driven := slices.DeleteFunc(slices.Clone(teams), func(t *job) bool { return t == main || t.ledger == nil }); drives(main) > 0 && len(driven) > 0 {
		main.ledger.splitUpdates(slices.MaxFunc(driven, func(a, b *job) int { return cmp.Compare(total(a), total(b)) }).ledger)
	}
	r := &Report{StepSeconds: main.stepSeconds, Phases: j.table.Phases, Goodput: main.goodput, Layout: main.unrepaired, Longest: main.unrepaired}
	if main.grid != nil {
		r.Waits = main.grid.waitNames()
	}
	var costliest float64
	for _, t := range teams {
		for _, f := range t.Findings {
			if f.CostSeconds > costliest {
				costliest, r.Layout = f.CostSeconds, t.unrepaired
			}
		}
	}
	ranks, hosts := map[int]bool{}, map[string]bool{}
	for _, w := range j.table.Workers {
		if w.Rank != unknown.Int {
			ranks[w.Rank] = true
		}
		if w.Host != "" {
			hosts[w.Host] = true
		}
		r.WorldSize = max(r.WorldSize, w.WorldSize)
		if w.Place.Stages > 1 {
			r.Stages = max(r.Stages, w.Place.Stages)
		}
		if w.Setup != nil && r.Versions == nil {
			r.GPUModel, r.Versions = w.Setup.GPU, w.Setup.Versions
		}
	}
	r.Ranks, r.Hosts = cmp.Or(len(ranks), j.unranked, 1), len(hosts)
	if teams[0].title != "" {
		r.Ranks = 0
		for _, t := range teams {
			r.Ranks += len(t.attempts[len(t.attempts)-1])
		}
	}
	r.Steps = countSteps(tallySteps(main.kept, func(steps.Step) bool { return true }))
	if main.ledger != nil {
		r.Budget = &main.ledger.budget
		r.countWork(teams)
	}
	if r.GPU = main.describeGPUs(); main.kernels != nil {
		r.GPUModel = cmp.Or(r.GPUModel, main.kernels.Model())
	}
	main.estimateUtilization(r)
	return r
}

// countWork gives no figure unless all ranks exported.
func (r *Report) countWork(teams []*job) {
	var tokens, samples float64
	for i := 0; r.Ranks >= r.WorldSize && i < len(teams); i++ {
		tokens, samples = tokens+teams[i].totalOf(signalTokens), samples+teams[i].totalOf(signalSamples)
	}
	if seen := r.Budget.Seconds - r.Budget.GapSeconds; seen > 0 && max(tokens, samples) < 1<<62 {
		r.Tokens, r.TokensPerSecond, r.Samples, r.SamplesPerSecond = int64(tokens), tokens/seen, int64(samples), samples/seen
	}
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
			// On a GPU, the host may leave a step of the job's own long before the device does, and wait between two.
			if w.DeviceTimed && w.Hooked() {
				lengths.Add(float64(step.Seconds))
			} else {
				lengths.Add(steps.Seconds(step.End - step.Start))
			}
		}
	}
	return lengths.Dist()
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
