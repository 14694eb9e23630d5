package picture

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// StepTimes is the length of the steps over a run, and of their parts.
type StepTimes struct {
	// Steps has the longest of the steps that share each point, and Seconds its length.
	Steps   []int64 `json:"steps"`
	Seconds Values  `json:"seconds"`
	// Parts have the means of those steps.
	Parts []Part `json:"parts"`
	// Gaps are steps that were not measured. Each has one point, whose values are unknown.
	Gaps []Range `json:"gaps,omitempty"`
}

// Part is a phase or a stage.
type Part struct {
	Name    string `json:"name"`
	Seconds Values `json:"seconds"`
}

func (a *Album) stepTimes(o Options) (*StepTimes, error) {
	l := a.Report.Training.Layout
	number := func(i int) int64 { return l.Steps[i] }
	columns := within(len(l.Steps), number, o.Steps).stepColumns(number, 2*o.Width)
	if len(columns) == 0 {
		return nil, absent("no step has finished here, other than the first")
	}
	t := &StepTimes{Parts: []Part{}, Gaps: gapsOf(columns)}
	for _, c := range columns {
		step, seconds := c.steps[0], unknown.Float64
		if !c.isGap() {
			longest := c.largest(func(i int) float64 { return l.Seconds[i] })
			step, seconds = l.Steps[longest], l.Seconds[longest]
		}
		t.Steps = append(t.Steps, step)
		t.Seconds = append(t.Seconds, seconds)
	}
	for _, p := range l.Phases() {
		part := Part{Name: p.Name}
		for _, c := range columns {
			part.Seconds = append(part.Seconds, c.mean(p.Seconds))
		}
		t.Parts = append(t.Parts, part)
	}
	return t, nil
}

// Progress is how far one rank had got at each moment. Times are seconds from its first span.
type Progress struct {
	// Seconds and Steps have the last finished step at some moments. It is null while the job was down, and where steps are missing.
	Seconds []float64 `json:"seconds"`
	Steps   []*int64  `json:"steps"`
	Stops   []Stop    `json:"stops"`
}

// Stop is a time in which no step is known to have run.
type Stop struct {
	// Kind is "start-up", "checkpoint", "evaluation", "idle", "restart" or "missing steps".
	Kind string  `json:"kind"`
	From float64 `json:"from_seconds"`
	To   float64 `json:"to_seconds"`
}

var stopKinds = map[dialect.Role]string{
	dialect.RoleStartup: "start-up", dialect.RoleCheckpoint: "checkpoint", dialect.RoleEvaluate: "evaluation", dialect.RoleIdle: "idle",
}

func (a *Album) progress(o Options) (*Progress, error) {
	l := a.Report.Training.Layout
	p := &Progress{Seconds: []float64{0}, Steps: []*int64{nil}, Stops: []Stop{}}
	since := func(unixNano int64) float64 { return steps.Seconds(unixNano - l.ReferenceLives[0].First) }
	addPoint := func(unixNano int64, step *int64) {
		p.Seconds = append(p.Seconds, since(unixNano))
		p.Steps = append(p.Steps, step)
	}
	var stops []Stop
	addBreak := func(kind string, from, to int64) {
		addPoint(from, nil)
		stops = append(stops, Stop{kind, since(from), since(to)})
	}
	for n, w := range l.ReferenceLives {
		if n > 0 {
			addBreak("restart", l.ReferenceLives[n-1].Last, w.First)
		}
		for _, i := range w.Interruptions {
			stops = append(stops, Stop{stopKinds[i.Role], since(i.Start), since(i.End)})
		}
		offset := a.offsetOf(w)
		number := func(i int) int64 { return w.Steps[i].Number + offset }
		afterGap := false
		for _, c := range (band{0, len(w.Steps)}).stepColumns(number, 2*o.Width/len(l.ReferenceLives)) {
			if c.isGap() {
				addBreak("missing steps", w.Steps[c.from-1].End, w.Steps[c.from].Start)
				afterGap = true
				continue
			}
			if c.from > 0 && w.Steps[c.from-1].Interrupted && !afterGap {
				addPoint(w.Steps[c.from].Start, new(number(c.from-1)))
			}
			afterGap = false
			for _, i := range slices.Compact([]int{c.from, c.to - 1}) {
				addPoint(w.Steps[i].End, new(number(i)))
			}
		}
	}
	if !slices.ContainsFunc(p.Steps, func(step *int64) bool { return step != nil }) {
		return nil, absent("no step has finished")
	}
	// A rank that moved to another host has another clock.
	for i := 1; i < len(p.Seconds); i++ {
		p.Seconds[i] = max(p.Seconds[i], p.Seconds[i-1])
	}
	for _, c := range bands(len(stops), o.Width, nil) {
		p.Stops = append(p.Stops, stops[c.largest(func(i int) float64 { return stops[i].To - stops[i].From })])
	}
	return p, nil
}

// offsetOf returns what a report adds to a worker's step numbers.
func (a *Album) offsetOf(w *steps.Worker) int64 {
	l := a.Report.Training.Layout
	return l.Offsets[slices.IndexFunc(l.Attempts, func(attempt []*steps.Worker) bool { return slices.Contains(attempt, w) })]
}
