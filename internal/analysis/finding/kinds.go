package finding

import (
	"maps"
	"slices"
)

// Kind is the kind of a finding. docs/findings.md says what each means.
type Kind string

// The kinds, each with its urgency, what identifies its findings, the unit of their cost, and the pictures
// that show them, the best first. A new kind is a row here and a file in its analysis. The server draws
// the pictures that are in picture.Names, and the viewer draws the others from the report alone.
var (
	// In training.
	Crash          = define("crash", fatal, byStep, noCost, "timeline")
	Hang           = define("hang", stalled, byStep, wallSeconds, "waits", "timeline", "stacks")
	Straggler      = define("straggler", ordinary, byRanks, wallSeconds, "heatmap", "timeline")
	Pauses         = define("pauses", ordinary, byPhase, wallSeconds, "heatmap", "timeline")
	StageImbalance = define("stage_imbalance", ordinary, byRanks, wallSeconds, "heatmap", "timeline")
	UnevenWork     = define("uneven_work", ordinary, byKindAlone, wallSeconds, "heatmap", "timeline")
	InputBound     = define("input_bound", ordinary, byWait, wallSeconds, "steps", "timeline")
	Slowdown       = define("slowdown", ordinary, byPhase, wallSeconds, "steps")
	Checkpoint     = define("checkpoint", ordinary, byKindAlone, wallSeconds, "progress", "budget")
	Restart        = define("restart", ordinary, byStep, wallSeconds, "progress", "budget")
	SlowCode       = define("slow_code", ordinary, byFunction, wallSeconds, "flame", "steps")
	Evaluation     = define("evaluation", ordinary, byKindAlone, wallSeconds, "progress", "budget")
	Recompiling    = define("recompiling", ordinary, byKindAlone, wallSeconds, "steps")
	MemoryGrowth   = define("memory_growth", ordinary, byCause, noCost, "signals")
	Diverged       = define("diverged", ordinary, byStep, wallSeconds, "signals")
	HostBound      = define("host_bound", ordinary, byKindAlone, wallSeconds, "lanes", "gpu")
	Communication  = define("communication", ordinary, byRanks, wallSeconds, "collectives", "lanes")
	Precision      = define("precision", ordinary, byKindAlone, wallSeconds, "kernels")

	// In rollouts.
	LongTail   = define("long_tail", ordinary, byStage, wallSeconds, "rollout-bars")
	SlowWorker = define("slow_worker", ordinary, byWorker, wallSeconds, "workers", "rollout-bars")
	SlowStage  = define("slow_stage", ordinary, byStage, wallSeconds, "rollout-steps", "rollout-bars")
	Failures   = define("failures", ordinary, byStage, noCost, "rollout-bars", "rollout-errors")
	Stuck      = define("stuck", ordinary, byStage, noCost, "rollout-bars")

	// In an RL step as a whole.
	SlowCall   = define("slow_call", ordinary, byCall, wallSeconds, "rl-step", "rollout-bars")
	IdleSide   = define("idle_side", ordinary, byCause, wallSeconds, "rl-step")
	WeightSync = define("weight_sync", ordinary, byKindAlone, wallSeconds, "rl-step")

	// In serving.
	Queueing    = define("queueing", ordinary, byReplica, requestSeconds, "scatter", "load")
	SlowReplica = define("slow_replica", ordinary, byReplica, requestSeconds, "scatter", "replicas")
	KVTransfer  = define("kv_transfer", ordinary, byKindAlone, requestSeconds, "scatter", "parts")
	Errors      = define("errors", ordinary, byReplica, noCost, "scatter", "request-errors")
	Abandoned   = define("abandoned", ordinary, byReplica, requestSeconds, "scatter", "load")
	FrontEnd    = define("front_end", ordinary, byKindAlone, requestSeconds, "scatter", "parts", "load")
	SLO         = define("slo", ordinary, byKindAlone, noCost, "scatter", "load")
)

// urgency puts what has stopped a job before what only slows it.
type urgency int

const (
	ordinary urgency = iota
	stalled
	fatal
)

// costUnit is what a finding's CostSeconds counts. Costs in different units cannot be compared.
type costUnit int

const (
	noCost costUnit = iota
	// requestSeconds are summed over requests that wait side by side, and can exceed the run's length.
	requestSeconds
	// wallSeconds are how much sooner the run would have ended.
	wallSeconds
)

type traits struct {
	urgency  urgency
	identify func(Finding) Identity
	unit     costUnit
	pictures []string
}

var kinds = map[Kind]traits{}

func define(kind Kind, urgency urgency, identify func(Finding) Identity, unit costUnit, pictures ...string) Kind {
	kinds[kind] = traits{urgency, identify, unit, pictures}
	return kind
}

// Urgent reports whether the kind says that the job has stopped, which is told at once.
func (k Kind) Urgent() bool { return kinds[k].urgency > ordinary }

// Pictures names the pictures that show a finding of the kind. The caller must not change them.
func (k Kind) Pictures() []string { return kinds[k].pictures }

// Kinds lists all of them, in alphabetical order.
func Kinds() []Kind { return slices.Sorted(maps.Keys(kinds)) }
