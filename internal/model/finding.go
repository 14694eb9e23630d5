package model

import (
	"cmp"
	"slices"
	"time"
)

// Kind is the kind of a finding. docs/reference.md says what each means.
type Kind string

// Findings in training.
const (
	Straggler      Kind = "straggler"
	Pauses         Kind = "pauses"
	StageImbalance Kind = "stage_imbalance"
	UnevenWork     Kind = "uneven_work"
	InputBound     Kind = "input_bound"
	Slowdown       Kind = "slowdown"
	Hang           Kind = "hang"
	Crash          Kind = "crash"
	Checkpoint     Kind = "checkpoint"
	Restart        Kind = "restart"
)

// Findings in rollouts.
const (
	LongTail   Kind = "long_tail"
	SlowWorker Kind = "slow_worker"
	SlowStage  Kind = "slow_stage"
	Failures   Kind = "failures"
	Stuck      Kind = "stuck"
)

// Findings in serving.
const (
	Queueing    Kind = "queueing"
	SlowReplica Kind = "slow_replica"
	KVTransfer  Kind = "kv_transfer"
	Errors      Kind = "errors"
)

// Steps is a first and a last step, inclusive, in the producer's numbering.
type Steps [2]int64

// Window is a first and a last instant.
type Window [2]time.Time

// Finding is one problem. What is unknown has its zero value, and is left out of the JSON.
type Finding struct {
	Kind Kind `json:"kind"`
	// Summary is the verdict in one sentence that can stand alone: who, and at what cost.
	Summary     string  `json:"summary"`
	CostSeconds float64 `json:"cost_seconds,omitempty"`

	Ranks    []int    `json:"ranks,omitempty"`
	Host     string   `json:"host,omitempty"`
	Phase    string   `json:"phase,omitempty"`
	Worker   string   `json:"worker,omitempty"`
	Replica  string   `json:"replica,omitempty"`
	Stage    string   `json:"stage,omitempty"`
	Rollouts []string `json:"rollouts,omitempty"`
	Steps    *Steps   `json:"steps,omitempty"`
	Window   *Window  `json:"window,omitempty"`

	// Evidence is what was measured, a sentence for each fact.
	Evidence []string `json:"evidence,omitempty"`
	// Advice is the next move.
	Advice string `json:"advice,omitempty"`
}

// SortFindings puts a crash or hang first, and then the costliest.
func SortFindings(findings []Finding) {
	urgency := func(f Finding) int { return slices.Index([]Kind{Hang, Crash}, f.Kind) }
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(b.CostSeconds, a.CostSeconds))
	})
}

// Diagnosis is what an analysis concludes.
type Diagnosis struct {
	Findings []Finding
	// Hints say what the data cannot tell or what was left out, and what to turn on.
	Hints []string
}

// Series is one measure of a run, for comparing it with another run.
type Series struct {
	// Name is unique within a job's series, such as "step" or "phase forward".
	Name string
	// Seconds are in the order of time, and less is better. A large run gives
	// the means of consecutive blocks, so that there are a few thousand at most.
	Seconds []float64
}
