package rollouts

import (
	"math"
	"strconv"

	"github.com/steplens/steplens/internal/support/stats"
)

// Table is a run's rollouts, with a row for each attempt at one.
type Table struct {
	// Attempts at one rollout are adjacent, the earliest first.
	Attempts []*Attempt
	Stages   []Stage
	// Functions is indexed by Use.Function.
	Functions []Function
	// Workers is indexed by Call.Worker. The first stands for those that have no name.
	Workers []Worker
	// Tools are the named tools' times in seconds, and InferredTools those that no span measured.
	Tools, InferredTools map[string]*stats.Dist
	// Names holds the text of the keys that are not numbers, in any number of maps.
	Names []map[Key]string

	// End is when the run's last span ended, and Longest is the length of its
	// longest finished attempt, both in nanoseconds and whatever the filter.
	End, Longest int64
	// Heard is when a process that runs rollouts last sent metrics or reported an open span, or zero if none does either.
	Heard int64
	// Now is the present, in Unix nanoseconds. The caller of Reduce sets it if the run may still be arriving.
	Now int64
	// Trained says that a trainer runs beside rollouts that are ByAgents. The caller of Reduce sets it.
	Trained bool
	// Rooted reports whether any span covers a whole attempt.
	Rooted bool
	// ByAgents reports whether the rollouts are runs of agents, which have no ids of their own.
	ByAgents bool
	// Narrowed reports whether the filter may have split a step.
	Narrowed bool

	// Mistimed marks the ids of which a finished span, perhaps the root, was left out for its impossible times.
	Mistimed map[Key]bool
	// StepSpans counts the spans that mark a trainer's steps.
	StepSpans int
	// Mistyped counts numbers that could not be read, Cycles the cycles of
	// parents that were broken, and Shifted the attempts whose clocks disagreed.
	Mistyped, Cycles, Shifted int
}

// Key is the id of a rollout or a group: a small number stands for itself, and other text is hashed.
type Key uint64

const (
	// NoKey is the group of a rollout that has none.
	NoKey  Key = math.MaxUint64
	hashed Key = 1 << 63
)

// Number returns the id if it is a number.
func (k Key) Number() (int64, bool) { return int64(k), k < hashed }

// isHash reports whether the key stands for a text, which must then be kept beside it.
func (k Key) isHash() bool { return k >= hashed && k != NoKey }

// Text returns an id as its producer wrote it.
func (t *Table) Text(k Key) string {
	if n, ok := k.Number(); ok {
		return strconv.FormatInt(n, 10)
	}
	for _, names := range t.Names {
		if text, ok := names[k]; ok {
			return text
		}
	}
	return ""
}

// Attempt is one try at a rollout. Most rollouts have one; a resumed or retried rollout has more.
type Attempt struct {
	ID, Group Key
	// Trace is the record.TraceKey of its root, or else of its first span.
	Trace uint64
	// Start and End are the root span's, in Unix nanoseconds. Those of a running
	// attempt bound what has been seen of it.
	Start, End int64
	*Labels
	// Visits has an entry for each stage, in the order in which they began.
	Visits []Visit
	// Calls are the generations that ended without an error.
	Calls []Call
	// Uses are the calls of tools and judges, in order.
	Uses []Use

	// Step is the step that waited for it, and ModelStep that of the oldest weights which generated it. Either may be unknown.Int.
	Step, ModelStep int32
	// InputTokens and OutputTokens leave out those of earlier attempts. Either may be unknown.Int.
	InputTokens, OutputTokens int32
	// Reward is unknown if no span gave one.
	Reward float32
	// Turns counts the calls to the model.
	Turns int32
	// Seconds in the outermost spans of each role. GapSeconds is tool time that
	// is inferred: by the producer, or from the gaps between turns.
	ModelSeconds, ToolSeconds, GapSeconds, SandboxSeconds float32
	// Path splits the seconds on its critical path. The rest of its length is in no span with a role.
	Path Path

	// Resumes marks an attempt that follows another, and Resumed one that is followed.
	Resumes, Resumed bool
	// Reused means that an earlier rollout had the same id, as in evaluation.
	Reused bool
}

// Seconds is the attempt's length.
func (a *Attempt) Seconds() float64 { return float64(a.End-a.Start) / 1e9 }

// Path is seconds on a critical path.
type Path struct{ Generation, Tools, Reward float32 }

// Labels are the parts of an attempt that are text. Equal ones are shared.
type Labels struct {
	State State
	// Status is the producer's word for the State.
	Status, Task, Batch, FinishReason        string
	FilterDecision, FilterReason, DropReason string
	// Excluded means that the producer said that it will not train on the rollout.
	Excluded bool
	// Batched means that it was generated in one batch with others, so that its end is an estimate from its tokens.
	Batched bool
	// Error is the message of the error that ended the attempt, or else of the first that it got over.
	// ErrorStage is the stage in which that first ended a span.
	Error, ErrorStage string
	// ErrorWorker is the index in Table.Workers of the one that had the error, if a generation did.
	ErrorWorker int32
	// OpenStage is the innermost stage of a running attempt that is known to be open.
	OpenStage string
}

// State is how an attempt ended.
type State uint8

// The states.
const (
	Running State = iota
	Completed
	Failed
	Unfinished // stopped early; it may be resumed
	Discarded
)

// Visit sums up the spans of one stage in one attempt.
type Visit struct {
	// Stage is an index of Table.Stages.
	Stage uint16
	// Generating marks a stage whose self time is spent making tokens.
	Generating bool
	Spans      int32
	// Self and Critical are seconds of self time, and of that which the attempt's end waited for.
	Self, Critical float32
}

// Call is one generation by one worker.
type Call struct {
	// Worker is an index of Table.Workers.
	Worker int32
	// Offset is the seconds from the attempt's start to the call's, which is by the worker's clock.
	Offset, Seconds float32
	// Input and Output count tokens. If no span gives them, Input is zero and Output is unknown.Int.
	Input, Output int32
}

// Use is one call of a tool or a judge.
type Use struct {
	// Function is an index of Table.Functions. Inner is that of a tool within it that took most of its time, or else the same.
	Function, Inner uint16
	// Offset is the seconds from the attempt's start to the call's. For Waited seconds before it, nothing of the attempt's ran.
	Offset, Seconds, Waited float32
}

// Function is a tool or a judge. Its Name is empty if no span gives one.
type Function struct {
	Name string
	// Stage is an index of Table.Stages, and Role is Tool or Judging.
	Stage uint16
	Role  Role
	// Inferred means that no span timed it.
	Inferred bool
}

// Stage is a kind of span within rollouts.
type Stage struct {
	Name string
	Role Role
	// Seconds describes the lengths of its finished spans. It is nil if there are none.
	Seconds *stats.Dist

	// named is the role that its name gives.
	named Role
}

// Role is what a stage is for.
type Role uint8

// The roles, in the order of dialect.RolloutStages.
const (
	Other Role = iota
	Root
	Dispatch
	Generation
	Tool
	Sandbox
	Judging
)

// Worker is a process that generates.
type Worker struct {
	Name string
	// Place says where it runs, if Name does not.
	Place string
}
