// Package training says where a training run's time went.
//
// In synchronous training every rank's step is as long as the slowest rank's, so step times accuse nobody. The analysis learns in
// which phases ranks wait for each other, calls the rest work, and compares each rank's work with that of its peers, the ranks of
// its pipeline stage. A rank's lead is its work less the median of its peers'. Each finding repairs the times that it explains
// before the next is sought, so that no second is charged twice.
//
// A loss that all ranks share shows in the budget (budget.go), and samples of their stacks name its line (slowcode.go). A long
// run is judged stretch by stretch (stretch.go). Hangs and crashes are in hang.go and crash.go, and what the GPUs did is in
// device.go. docs/method.md gives the method.
package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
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
	// Longest equals Layout unless several teams train. It is then the layout of the team that the budget is of, which is the one
	// that runs are compared by.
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
		whole.Findings[i].SetGPUCost(r.GPU.Count)
	}
	incident.Limit(&whole.Diagnosis)
	finding.Sort(whole.Findings)
	return r, whole.Diagnosis
}

// describe makes the report. The steps and the budget are those of an RL run's driver, or else of the team that ran longest.
// Pictures show the team with the costliest finding.
func (j *job) describe(teams []*job) *Report {
	total := func(t *job) float64 { return cmp.Or(t.goodput, &Goodput{}).Total }
	drives := func(t *job) int { return min(len(cmp.Or(t.ledger, &ledger{}).updates), 1) }
	main := slices.MaxFunc(teams, func(a, b *job) int { return cmp.Or(cmp.Compare(drives(a), drives(b)), cmp.Compare(total(a), total(b))) })
	driven := slices.DeleteFunc(slices.Clone(teams), func(t *job) bool { return t == main || t.ledger == nil })
	if drives(main) > 0 && len(driven) > 0 {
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
	ranks := map[int]bool{}
	hosts := map[string]bool{}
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
	r.Ranks = cmp.Or(len(ranks), j.unranked, 1)
	r.Hosts = len(hosts)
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
	r.GPU = main.describeGPUs()
	if main.kernels != nil {
		r.GPUModel = cmp.Or(r.GPUModel, main.kernels.Model())
	}
	main.estimateUtilization(r)
	return r
}

// countWork sets the totals and rates of tokens and samples, but only if all ranks exported.
func (r *Report) countWork(teams []*job) {
	var tokens, samples float64
	for i := 0; r.Ranks >= r.WorldSize && i < len(teams); i++ {
		tokens += teams[i].totalOf(signalTokens)
		samples += teams[i].totalOf(signalSamples)
	}
	if seen := r.Budget.Seconds - r.Budget.GapSeconds; seen > 0 && max(tokens, samples) < 1<<62 {
		r.Tokens = int64(tokens)
		r.TokensPerSecond = tokens / seen
		r.Samples = int64(samples)
		r.SamplesPerSecond = samples / seen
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
			// On a GPU the host may leave a step's span long before the device does, so the span's own length would mislead.
			if w.DeviceTimed && w.Hooked() {
				lengths.Add(float64(step.Seconds))
			} else {
				lengths.Add(steps.Seconds(step.End - step.Start))
			}
		}
	}
	return lengths.Dist()
}
