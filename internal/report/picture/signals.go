package picture

import (
	"slices"

	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Signals is what one rank's steps recorded of themselves, such as their loss and memory.
type Signals struct {
	Rank int `json:"rank"`
	// Steps has the first of the steps that share each point.
	Steps []int64 `json:"steps"`
	// Values has the largest of those steps for each signal. It is null where there is none, or one is not finite.
	Values map[string]Values `json:"values"`
	// Gaps are steps that did not arrive. Each has one point, whose values are unknown.
	Gaps []Range `json:"gaps,omitempty"`
}

func (a *Album) signals(m marks, o Options) (*Signals, error) {
	w := a.workerWithSignals(m, o)
	if w == nil {
		return nil, absent("no step has a loss, tokens or memory. They come from steplens run, or from a dialect's signals")
	}
	offset := a.offsetOf(w)
	number := func(i int) int64 { return w.Steps[i].Number + offset }
	columns := within(len(w.Steps), number, o.Steps).stepColumns(number, o.Width)
	s := &Signals{Rank: w.Rank, Steps: []int64{}, Values: map[string]Values{}, Gaps: gapsOf(columns)}
	for _, c := range columns {
		s.Steps = append(s.Steps, c.steps[0])
		for name, values := range w.Signals {
			largest := unknown.Float64
			if !c.isGap() {
				largest = float64(values[c.largest(func(i int) float64 { return float64(values[i]) })])
			}
			s.Values[name] = append(s.Values[name], largest)
		}
	}
	return s, nil
}

// workerWithSignals prefers a rank that was asked for or blamed, then one with a loss, which in a pipeline
// only the last stage has, and then the one with most signals. It returns nil if no worker has any.
func (a *Album) workerWithSignals(m marks, o Options) (chosen *steps.Worker) {
	score := func(w *steps.Worker) int {
		score := len(w.Signals)
		if len(w.Signals["loss"]) > 0 {
			score += 100
		}
		if len(m.Ranks) > 0 && w.Rank == m.Ranks[0] || o.Ranks != nil && o.Ranks.has(int64(w.Rank)) {
			score += 1000
		}
		return score
	}
	l := a.Report.Training.Layout
	for i, attempt := range slices.Backward(l.Attempts) {
		for _, w := range attempt {
			if len(w.Signals) == 0 || len(w.Steps) == 0 {
				continue
			}
			ran := Range{w.Steps[0].Number + l.Offsets[i], lastNumber(w) + l.Offsets[i]}
			if (m.Steps == nil || ran.has(m.Steps[0])) && (chosen == nil || score(w) > score(chosen)) {
				chosen = w
			}
		}
	}
	return chosen
}
