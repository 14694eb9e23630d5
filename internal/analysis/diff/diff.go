// Package diff says which measures of a run changed beyond noise in another. It does no I/O.
package diff

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// Side is one job of one run. It is empty if the run has no such job.
type Side struct {
	Series []stats.Series
	// Size is the number of its steps, rollouts or requests.
	Size int64
}

// Job is one job's measures in two runs.
type Job struct {
	Name          string
	Before, After Side
	// Headlines are the measures that users feel. Every other is a part of one.
	Headlines []string
	// Whole names the headline that a part belongs to.
	Whole func(part string) string
}

// Verdict is what became of a measure.
type Verdict string

// The verdicts.
const (
	Worse  Verdict = "worse"
	Better Verdict = "better"
	Same   Verdict = "same"
	// Negligible is a part that changed by too little of its headline to count, however sure that is.
	Negligible Verdict = "negligible"
	OnlyBefore Verdict = "only_before"
	OnlyAfter  Verdict = "only_after"
	TooFew     Verdict = "too_few"
)

// Measure compares one figure. What is unknown is nil.
type Measure struct {
	Job      string  `json:"job"`
	Name     string  `json:"name"`
	Headline bool    `json:"headline,omitempty"`
	Verdict  Verdict `json:"verdict"`
	// BeforeSeconds and AfterSeconds are trimmed means, or plain ones if InPart is set.
	BeforeSeconds *float64 `json:"before_seconds,omitempty"`
	AfterSeconds  *float64 `json:"after_seconds,omitempty"`
	// Change and Noise are shares of BeforeSeconds, and nil if that is zero.
	// Noise is the greatest change that would count as none.
	Change *float64 `json:"change,omitempty"`
	Noise  *float64 `json:"noise,omitempty"`
	// InPart is set if only a stretch of one run differs.
	InPart bool `json:"in_part,omitempty"`
	// Matters is set for a headline, and for a part that is a twentieth of its headline in either run.
	Matters bool `json:"matters,omitempty"`
	// Waits marks a phase in which ranks wait for each other. Behind is the work that changed that wait, if any stands out.
	Waits  bool             `json:"waits,omitempty"`
	Behind *training.Behind `json:"behind,omitempty"`
	// Untraced marks the time that is in none of a step's phases.
	Untraced bool `json:"untraced,omitempty"`
}

// Compared reports whether both runs had enough of the measure.
func (m *Measure) Compared() bool {
	return slices.Contains([]Verdict{Worse, Better, Same, Negligible}, m.Verdict)
}

// Describe says how a measure that both runs have changed.
func (m *Measure) Describe() string {
	name := m.Job + " " + m.Name
	if m.Waits {
		name += ", a wait for other ranks,"
	} else if m.Untraced {
		name += ", which is the time outside the phases,"
	}
	return fmt.Sprintf("%s went from %s to %s", name, words.Seconds(*m.BeforeSeconds), words.Seconds(*m.AfterSeconds))
}

// Exceeds reports whether a measure that matters got worse, beyond noise, by more than a share.
func (m *Measure) Exceeds(limit float64) bool {
	return m.Matters && m.Verdict == Worse && (m.Change == nil || *m.Change > limit)
}

const (
	// falseAlarms is the chance that two runs of one setting differ in any headline, and again in any part.
	falseAlarms = 0.005
	// minValues is the fewest from which noise can be guessed at all.
	minValues = 3
	// A part matters if it takes mattersShare of its whole. A change in it counts only from negligibleShare of the whole, however
	// certain it is, since any two runs differ by microseconds.
	mattersShare    = 0.05
	negligibleShare = 0.005
)

// Compare returns every measure of the jobs, in their order.
func Compare(jobs []Job) []Measure {
	type pair struct {
		before, after           *summary
		wholeBefore, wholeAfter float64
	}
	measures, tests := []Measure{}, map[bool]int{}
	var pairs []pair
	for _, job := range jobs {
		before, after := summarize(job.Before), summarize(job.After)
		listed := map[string]bool{}
		for _, series := range slices.Concat(job.Before.Series, job.After.Series) {
			name := series.Name
			p := pair{before[name], after[name], job.wholeOf(name, before), job.wholeOf(name, after)}
			if listed[name] || p.before == nil && p.after == nil {
				continue
			}
			listed[name] = true
			m := Measure{Job: job.Name, Name: name, Headline: slices.Contains(job.Headlines, name)}
			if p.before != nil && p.after != nil && max(p.before.mean, p.after.mean) >= negligibleShare*max(p.wholeBefore, p.wholeAfter) {
				tests[m.Headline]++
			}
			measures = append(measures, m)
			pairs = append(pairs, p)
		}
	}
	for i, p := range pairs {
		measures[i].judge(p.before, p.after, p.wholeBefore, p.wholeAfter, falseAlarms/float64(max(tests[measures[i].Headline], 1)))
	}
	return measures
}

func summarize(side Side) map[string]*summary {
	summaries := map[string]*summary{}
	for _, series := range side.Series {
		values := slices.DeleteFunc(slices.Clone(series.Seconds), func(v float64) bool { return unknown.Is(v) || math.IsInf(v, 0) })
		if len(values) > 0 {
			summaries[series.Name] = summaryOf(values, side.Size)
			summaries[series.Name].extraError = series.Error
		}
	}
	return summaries
}

// wholeOf is what a part is weighed against: its headline, or the sum of the
// parts if that is less, as when the parts are a rollout's and the headline a step's.
func (j *Job) wholeOf(name string, run map[string]*summary) float64 {
	if slices.Contains(j.Headlines, name) {
		return 0
	}
	whole, parts := j.Whole(name), 0.0
	for other, s := range run {
		if !slices.Contains(j.Headlines, other) {
			parts += s.mean
		}
	}
	if run[whole] == nil {
		return parts
	}
	return min(run[whole].mean, parts)
}

func (m *Measure) judge(before, after *summary, wholeBefore, wholeAfter, alpha float64) {
	matters := func(s *summary, whole float64) bool { return s != nil && s.mean > 0 && s.mean >= mattersShare*whole }
	m.Matters = m.Headline || matters(before, wholeBefore) || matters(after, wholeAfter)
	switch {
	case after == nil:
		m.Verdict, m.BeforeSeconds = OnlyBefore, &before.mean
		return
	case before == nil:
		m.Verdict, m.AfterSeconds = OnlyAfter, &after.mean
		return
	}

	from, to := before.centre, after.centre
	noise := unknown.Float64
	m.Verdict = TooFew
	if min(len(before.batches), len(after.batches)) >= minValues {
		noise = margin(before, after, alpha)
		switch size := math.Abs(to - from); {
		case size <= noise:
			m.Verdict = Same
		// A large change in one part also moves the small parts beside it, as adding a loader's workers slows the copy of a
		// batch.
		case size <= negligibleShare*max(wholeBefore, wholeAfter), !m.Matters && size <= mattersShare*math.Abs(wholeAfter-wholeBefore):
			m.Verdict = Negligible
		case to > from:
			m.Verdict, m.InPart = Worse, after.slowInPart(before) && after.mean > before.mean
		default:
			m.Verdict, m.InPart = Better, before.slowInPart(after) && before.mean > after.mean
		}
	}
	if m.InPart {
		from, to = before.mean, after.mean // Trimming would drop some of the very stretch.
	}
	m.BeforeSeconds, m.AfterSeconds = &from, &to
	if from > 0 {
		m.Change = new(to/from - 1)
		if m.Compared() {
			m.Noise = new(noise / from)
		}
	}
}

func mean(values []float64) float64 { return stat.Mean(values, nil) }
