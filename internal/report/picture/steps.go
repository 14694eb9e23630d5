package picture

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// StepTimes is the length of the steps over a run, and of their parts.
type StepTimes struct {
	// Steps has the longest of the steps that share each point, and Seconds its length.
	Steps   []int64 `json:"steps"`
	Seconds Values  `json:"seconds"`
	// Parts have the means of those steps.
	Parts []Part `json:"parts"`
}

// Part is a phase or a stage.
type Part struct {
	Name    string `json:"name"`
	Seconds Values `json:"seconds"`
}

func (a *Album) stepTimes(o Options) (*StepTimes, error) {
	l := a.Report.Training.Layout
	columns := within(len(l.Steps), func(i int) int64 { return l.Steps[i] }, o.Steps).split(2*o.Width, nil)
	if len(columns) == 0 {
		return nil, absent("no step has finished here, other than the first")
	}
	t := &StepTimes{Parts: make([]Part, len(l.Phases()))}
	for _, c := range columns {
		longest := c.largest(func(i int) float64 { return l.Seconds[i] })
		t.Steps, t.Seconds = append(t.Steps, l.Steps[longest]), append(t.Seconds, l.Seconds[longest])
		for i, p := range l.Phases() {
			t.Parts[i] = Part{p.Name, append(t.Parts[i].Seconds, c.mean(p.Seconds))}
		}
	}
	return t, nil
}

// Progress is how far one rank had got at each moment. Times are seconds from its first span.
type Progress struct {
	// Seconds and Steps have the last finished step at some moments. It is null while the job was down.
	Seconds []float64 `json:"seconds"`
	Steps   []*int64  `json:"steps"`
	Stops   []Stop    `json:"stops"`
}

// Stop is a time in which no step ran.
type Stop struct {
	// Kind is "start-up", "checkpoint", "evaluation", "idle" or "restart".
	Kind string  `json:"kind"`
	From float64 `json:"from_seconds"`
	To   float64 `json:"to_seconds"`
}

var stopKinds = map[dialect.Role]string{dialect.RoleStartup: "start-up", dialect.RoleCheckpoint: "checkpoint", dialect.RoleEvaluate: "evaluation", dialect.RoleIdle: "idle"}

func (a *Album) progress(o Options) (*Progress, error) {
	l, p := a.Report.Training.Layout, &Progress{Seconds: []float64{0}, Steps: []*int64{nil}, Stops: []Stop{}}
	since := func(unixNano int64) float64 { return steps.Seconds(unixNano - l.Witness[0].First) }
	var stops []Stop
	for n, w := range l.Witness {
		if n > 0 {
			from := since(l.Witness[n-1].Last)
			p.Seconds, p.Steps = append(p.Seconds, from), append(p.Steps, nil)
			stops = append(stops, Stop{"restart", from, since(w.First)})
		}
		for _, i := range w.Interruptions {
			stops = append(stops, Stop{stopKinds[i.Role], since(i.Start), since(i.End)})
		}
		offset := l.Offsets[slices.IndexFunc(l.Attempts, func(attempt []*steps.Worker) bool { return slices.Contains(attempt, w) })]
		for _, c := range bands(len(w.Steps), 2*o.Width/len(l.Witness), nil) {
			if c.from > 0 && w.Steps[c.from-1].Interrupted {
				p.Seconds, p.Steps = append(p.Seconds, since(w.Steps[c.from].Start)), append(p.Steps, new(w.Steps[c.from-1].Number+offset))
			}
			for _, i := range slices.Compact([]int{c.from, c.to - 1}) {
				p.Seconds, p.Steps = append(p.Seconds, since(w.Steps[i].End)), append(p.Steps, new(w.Steps[i].Number+offset))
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
