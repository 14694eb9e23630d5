// Package budget divides a run's wall time among named parts, so that every second belongs to exactly one.
package budget

import (
	"cmp"
	"maps"
	"slices"
)

// Part names some of a run's time. docs/findings.md says what each holds.
type Part string

// The parts.
const (
	Data          Part = "data"
	Forward       Part = "forward"
	Backward      Part = "backward"
	Optimizer     Part = "optimizer"
	Communication Part = "communication"
	Code          Part = "code"
	Compile       Part = "compile"
	GC            Part = "gc"
	Generation    Part = "generation"
	Reward        Part = "reward"
	Tools         Part = "tools"
	WeightSync    Part = "weight_sync"
	Checkpoint    Part = "checkpoint"
	Evaluation    Part = "evaluation"
	Startup       Part = "startup"
	Repeated      Part = "repeated"
	Stalled       Part = "stalled"
	Unknown       Part = "unknown"
)

// Budget is the wall time on the critical path. Each step counts as it was on the process that the rest waited for.
type Budget struct {
	// Seconds is the sum of the Parts.
	Seconds float64          `json:"seconds"`
	Parts   map[Part]float64 `json:"parts"`
	// Code has the lines that took most of the time, in any part, the longest first.
	Code []Line `json:"code,omitempty"`
	// Phases has the self time of the spans that the job named itself, the longest first.
	Phases []Phase `json:"phases,omitempty"`
	// UnknownSpans has the spans that hold most of Unknown, the longest first.
	UnknownSpans []Span `json:"unknown_spans,omitempty"`
	// GapSeconds is how much of Unknown is steps whose spans did not arrive.
	GapSeconds float64 `json:"gap_seconds,omitempty"`
	// IdleSeconds is time between a notebook's cells. It is in no part.
	IdleSeconds float64 `json:"idle_seconds,omitempty"`
}

// Line is the time at one line of code, within one part.
type Line struct {
	Function string  `json:"function"`
	Place    string  `json:"place"`
	Part     Part    `json:"part"`
	Seconds  float64 `json:"seconds"`
	// Library says that it is not the job's own code.
	Library bool `json:"library,omitempty"`
}

// Phase is the self time of the spans of one name, within one part.
type Phase struct {
	Name    string  `json:"name"`
	Part    Part    `json:"part"`
	Seconds float64 `json:"seconds"`
	// OnDevice says that the time is the GPU's, and not the host's.
	OnDevice bool `json:"on_device,omitempty"`
}

// Span is the self time of the spans of one name.
type Span struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// Longest lists the parts, the longest first.
func (b *Budget) Longest() []Part {
	return slices.SortedFunc(maps.Keys(b.Parts), func(x, y Part) int { return cmp.Or(cmp.Compare(b.Parts[y], b.Parts[x]), cmp.Compare(x, y)) })
}

// Take takes seconds out of a part, for the caller to put in others.
func (b *Budget) Take(from Part, seconds float64) {
	// Less than this is rounding.
	b.Parts[from] -= seconds
	if b.Parts[from] < 1e-6*b.Seconds {
		delete(b.Parts, from)
	}
}
