package picture

import (
	"slices"

	"github.com/steplens/steplens/internal/summary/steps"
)

// Signals is what one rank's steps recorded of themselves, such as their loss and memory.
type Signals struct {
	Rank int `json:"rank"`
	// Steps has the first of the steps that share each point.
	Steps []int64 `json:"steps"`
	// Values has the largest of those steps for each signal. It is null where there is none, or one is not finite.
	Values map[string]Values `json:"values"`
}

func (a *Album) signals(m marks, o Options) (*Signals, error) {
	// In a pipeline only the last stage has a loss.
	merit := func(w *steps.Worker) int {
		merit := len(w.Signals)
		if len(w.Signals["loss"]) > 0 {
			merit += 100
		}
		if len(m.Ranks) > 0 && w.Rank == m.Ranks[0] || o.Ranks != nil && o.Ranks.has(int64(w.Rank)) {
			merit += 1000
		}
		return merit
	}
	var chosen *steps.Worker
	for _, attempt := range slices.Backward(a.Report.Training.Layout.Attempts) {
		for _, w := range attempt {
			shows := len(w.Signals) > 0 && (m.Steps == nil || w.Steps[0].Number <= m.Steps[0] && m.Steps[0] <= w.Steps[len(w.Steps)-1].Number)
			if shows && (chosen == nil || merit(w) > merit(chosen)) {
				chosen = w
			}
		}
	}
	if chosen == nil {
		return nil, absent("no step has a loss, tokens or memory. They come from steplens run, or from a dialect's signals")
	}
	s := &Signals{Rank: chosen.Rank, Steps: []int64{}, Values: map[string]Values{}}
	for _, c := range within(len(chosen.Steps), func(i int) int64 { return chosen.Steps[i].Number }, o.Steps).split(o.Width, nil) {
		s.Steps = append(s.Steps, chosen.Steps[c.from].Number)
		for name := range chosen.Signals {
			value := func(i int) float64 { return float64(chosen.Signals[name][i]) }
			s.Values[name] = append(s.Values[name], value(c.largest(value)))
		}
	}
	return s, nil
}
