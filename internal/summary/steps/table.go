// Package steps reduces a training run's spans to a Table: for each rank and step, the self time of each span name.
//
// Spans are assigned to steps and parents by time alone, within each process, so no clock is compared with another's.
// summarize.go makes the summary of a stretch, in which most steps are already swept (segment.go), and merge.go puts those
// summaries together.
package steps

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/stats"
)

// Table is all that the training analysis knows of a run. It is plain data.
// Instants are Unix nanoseconds on the clock of the worker that has them.
type Table struct {
	// Workers are in order of rank, then of time.
	Workers []*Worker
	// Ends is set if the filter only cuts off the run's beginning. It has every worker again, with all that a hang
	// or a crash is judged by: its interruptions, its tail, and its last step even if that began earlier.
	Ends []*Worker
	// Phases describes the spans of each name, nested time included.
	Phases map[string]*stats.Dist
	// Filtered says that a filter cut steps off the end, so that how the run ended is not in question.
	Filtered bool
	LeftOut  LeftOut
	// Fates says how each of the run's processes stalled or ended, workers or not, where that was reported.
	Fates []*Fate
	// Dumps are the flight-recorder dumps that were given with the run. A rank may have several.
	Dumps []Flight
	// Since is the start of the filter. Fates has earlier ends too, so that a crash which the filter cuts in two is judged whole.
	Since time.Time
}

// LeftOut counts the spans that are in no column.
type LeftOut struct {
	// Unnamed spans came after the limit on distinct names; their time is their parents'.
	Unnamed int64
	// Overlapping steps ran beside another step of their process.
	Overlapping int64
}

// Worker is one rank from a start to the next restart. A process that resumes
// from an earlier step is two workers; one that only saves has no steps.
type Worker struct {
	// Rank, WorldSize and PID may be unknown.Int.
	Rank, WorldSize, PID int
	Host, Service        string
	Place                Place
	// First and Last bound its finished spans, and are zero if there are none.
	First, Last int64

	// Steps are the finished steps, with ascending numbers.
	Steps []Step
	// Counted says that the steps were numbered from 0 here, because their spans had no usable numbers.
	Counted bool
	// Sampled says that many steps were not traced, so that time between steps is in no column.
	Sampled bool
	// DeviceTimed says that some of the time is the device's and not the host's.
	DeviceTimed bool

	Columns []Column
	// Signals has a value for each step, for those of the dialect's signals that some step has: see ReduceWithSignals. The value
	// is unknown where a step has none, and infinite where the producer's was not finite.
	Signals map[string][]float32
	// Figures names those of the Signals that the job recorded itself.
	Figures       []string
	Interruptions []Interruption
	Tail          Tail
	// Earlier is set in Table.Ends, for the steps that the filter has cut off.
	Earlier Past

	// Setup, Recompiles and Samples come from the Python hook. The first two are the whole process's, and Setup may be nil.
	Setup      *Setup
	Recompiles []Recompile
	Samples    []samples.Window
	// Profiled has those of its steps whose kernels a profiler recorded, in order.
	Profiled []gpustep.Step
}

// Hooked reports whether the Python hook watched the worker, so that its time outside the phases is known to be Python's.
func (w *Worker) Hooked() bool { return w.Setup != nil || len(w.Samples) > 0 }

// hookPhases are the names that the hook gives its phases, or their first words. Its steps, interruptions and waits
// are known by their roles.
var hookPhases = []string{
	"data_load", "forward", "backward", "optimizer", "graph_replay", "compile", "gc",
	"generation", "log_probs", "reward", "tool", "weight_sync", "waiting for", samples.BetweenSteps,
}

// isHookPhase reports whether a column has one of the hook's names, such as "forward", "tools", "data_load.epoch" or "reward accuracy".
func isHookPhase(c *Column) bool {
	return strings.HasPrefix(c.Name, "verl.") || slices.ContainsFunc(hookPhases, func(name string) bool {
		rest, found := strings.CutPrefix(c.Name, name)
		return found && (rest == "" || rest == "s" || rest == ".epoch" || rest[0] == ' ' && c.Role != dialect.RoleWork)
	})
}

// IsOwnPhase reports whether a column is one that the job named itself, in a worker that the hook watched.
func (w *Worker) IsOwnPhase(c *Column) bool {
	return w.Hooked() && c.Name != Untraced && c.Role != dialect.RoleStep && !c.Role.Waits() && !c.Elsewhere && !isHookPhase(c)
}

// StepsBefore counts the steps that began before an instant.
func (w *Worker) StepsBefore(instant int64) int {
	n, _ := slices.BinarySearchFunc(w.Steps, instant, func(s Step, at int64) int { return cmp.Compare(s.Start, at) })
	return n
}

// FindStep returns the index of the step with a number, or where it would be.
func (w *Worker) FindStep(number int64) (at int, found bool) {
	return slices.BinarySearchFunc(w.Steps, number, func(s Step, n int64) int { return cmp.Compare(s.Number, n) })
}

// Place is where a rank stands in the job's parallelism. What is not known is unknown.Int.
type Place struct {
	Stage, Stages int
	// Pipeline is the data-parallel rank, which the stages of one pipeline share.
	Pipeline int
	// TensorGroup is the first rank of its tensor-parallel group.
	TensorGroup int
}

// Step is one finished step of a worker.
type Step struct {
	Number     int64
	Start, End int64
	// Seconds runs to the next step's start if that is known, less any interruptions. It is the device's time if that is known for all of it.
	Seconds float32
	// WarmUp marks a worker's first step, and those that the hook's profiler slowed.
	WarmUp bool
	// Interrupted says that a save or an evaluation came before the next step.
	Interrupted bool
}

// Untraced is the name of the column for time between steps that is in no span.
const Untraced = ""

// Column is the self time of one span name in each of a worker's steps. A name
// that recurs within a step has two columns, because only its last occurrence
// may hold the wait for other ranks.
type Column struct {
	Name string
	// Role is the name's own, or else the one that the spans around it share.
	Role dialect.Role
	// Earlier marks the sum of all occurrences but the last.
	Earlier bool
	// Calls is the mean number of occurrences in a step, of both columns.
	Calls float64
	// Ends orders the columns: it is the mean time from a step's start to the
	// end of the larger part of the self time, which may come before the span's children.
	Ends float64
	// HoldsPasses says that the span is the parent of forward or backward passes.
	HoldsPasses bool
	// Elsewhere marks the time that a worker waited for a part of an RL step which other processes' spans show.
	Elsewhere bool
	// Seconds has a value for each step.
	Seconds []float32
}

// Interruption is an outermost span of start-up, saving, evaluation or idling that did not run beside steps.
type Interruption struct {
	Role       dialect.Role
	Start, End int64
	// Number is the step number on the span, else that of the step before it, else unknown.Int.
	Number int64
}

// Seconds converts a difference of two instants.
func Seconds(nanoseconds int64) float64 { return float64(nanoseconds) / 1e9 }
