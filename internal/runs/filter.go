package runs

import "time"

// Steps is a first and a last step, inclusive, in the producer's numbering.
type Steps [2]int64

// Filter narrows a report to part of a run. The zero value keeps everything.
type Filter struct {
	// Steps, if set, keeps those training and rollout steps.
	Steps *Steps
	// LatestStep keeps the highest-numbered step only.
	LatestStep bool
	// Since and Until, if set, keep the steps, rollouts and requests that began between them.
	Since, Until time.Time
}

// KeepsStep reports whether Steps allows a step. LatestStep is the caller's to apply.
func (f Filter) KeepsStep(step int64) bool {
	return f.Steps == nil || f.Steps[0] <= step && step <= f.Steps[1]
}

// KeepsStart reports whether Since and Until allow something that began at that time.
func (f Filter) KeepsStart(unixNano int64) bool {
	return (f.Since.IsZero() || unixNano >= f.Since.UnixNano()) && (f.Until.IsZero() || unixNano <= f.Until.UnixNano())
}

// CutsOnlyTheStart reports whether the filter is Since alone, so that how the run ended is still in question.
func (f Filter) CutsOnlyTheStart() bool { return !f.Since.IsZero() && f == Filter{Since: f.Since} }

// Narrows reports whether the filter leaves anything out.
func (f Filter) Narrows() bool { return f != Filter{} }
