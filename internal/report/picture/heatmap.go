package picture

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/support/unknown"
)

// busyMeasure is the Measure of a heatmap that sums every phase but the waits.
const busyMeasure = "(busy)"

// Heatmap has a row for some ranks and a column for some steps.
type Heatmap struct {
	Measure  string `json:"measure"`
	Relative bool   `json:"relative"`
	// Columns are the first and last step of each column.
	Columns []Range      `json:"columns"`
	Rows    []HeatmapRow `json:"rows"`
	// Gaps are the columns for steps that were not measured.
	Gaps []Range `json:"gaps,omitempty"`
}

// HeatmapRow is a row of a Heatmap.
type HeatmapRow struct {
	Lane
	// Seconds has each cell's value furthest from zero.
	Seconds Values `json:"seconds"`
	// CellRanks and CellSteps say whose value that is. They are left out where a cell has only one rank, or step.
	CellRanks []int   `json:"cell_ranks,omitempty"`
	CellSteps []int64 `json:"cell_steps,omitempty"`
	// Mean is Rank's over all the columns. It shows a lasting lead that noise hides in the cells.
	// It is nil if the rank has none of the steps.
	Mean *float64 `json:"mean_seconds,omitempty"`
}

// Lane is a row that stands for some ranks.
type Lane struct {
	// Ranks are the first and the last, and Rank and Host the one that stands out.
	Ranks Range  `json:"ranks"`
	Rank  int    `json:"rank"`
	Host  string `json:"host,omitempty"`
	// Marked says that a finding names one of them.
	Marked bool `json:"marked,omitempty"`
}

func (a *Album) heatmap(m marks, o Options) (*Heatmap, error) {
	l := a.Report.Training.Layout
	ranks := within(len(l.Ranks), func(i int) int64 { return int64(l.Ranks[i].Rank) }, o.Ranks)
	number := func(i int) int64 { return l.Steps[i] }
	steps := within(len(l.Steps), number, o.Steps)
	if ranks.from == ranks.to || steps.from == steps.to {
		return nil, absent("no rank has finished a step here, other than its first")
	}
	// Against their peers, the ranks of a heavy stage would look healthy, and so would a rank that has no peers.
	kind := m.Kind
	if kind == "" && len(a.Report.Findings) > 0 {
		kind = a.Report.Findings[0].Kind
	}
	h := &Heatmap{Measure: cmp.Or(o.Measure, busyMeasure), Relative: kind != finding.StageImbalance && l.Compared()}
	if o.Relative != nil {
		h.Relative = *o.Relative
	}
	phase := ""
	if h.Measure != busyMeasure {
		phase = h.Measure
		if !slices.ContainsFunc(l.Phases(), func(p training.Phase) bool { return p.Name == phase }) {
			return nil, absent("no step has a phase named %q", phase)
		}
	}
	seconds := l.Measure(phase, h.Relative)

	columns := steps.stepColumns(number, o.Width)
	h.Gaps = gapsOf(columns)
	for _, c := range columns {
		h.Columns = append(h.Columns, c.steps)
	}
	marked := func(i int) bool { return m.ranks[l.Ranks[i].Rank] }
	means := make([]float64, len(l.Ranks))
	for i := ranks.from; i < ranks.to; i++ {
		means[i] = meanOfKnown(seconds[i][steps.from:steps.to])
	}
	// Less work in all harms nobody, so it counts half. Less time in one phase counts fully: the culprit is the rank that waits least.
	weigh := math.Abs
	if phase == "" {
		weigh = func(v float64) float64 { return max(v, -v/2) }
	}
	for _, r := range ranks.split(o.Height, marked) {
		worst := r.largest(func(i int) float64 { return weigh(means[i]) })
		row := HeatmapRow{Lane: Lane{
			Ranks: Range{int64(l.Ranks[r.from].Rank), int64(l.Ranks[r.to-1].Rank)},
			Rank:  l.Ranks[worst].Rank, Host: l.Ranks[worst].Host, Marked: r.any(marked),
		}}
		if !unknown.Is(means[worst]) {
			row.Mean = &means[worst]
		}
		for _, c := range columns {
			value, rank, step := unknown.Float64, row.Rank, c.steps[0]
			if i, at, ok := extreme(seconds, r, c.band, weigh); ok {
				value, rank, step = float64(seconds[i][at]), l.Ranks[i].Rank, l.Steps[at]
			}
			row.Seconds = append(row.Seconds, value)
			if r.to-r.from > 1 {
				row.CellRanks = append(row.CellRanks, rank)
			}
			if len(columns)-len(h.Gaps) < steps.to-steps.from {
				row.CellSteps = append(row.CellSteps, step)
			}
		}
		h.Rows = append(h.Rows, row)
	}
	return h, nil
}

// extreme returns the indexes of the known value that weighs most, if there is any.
func extreme(seconds [][]float32, ranks, steps band, weigh func(float64) float64) (rank, step int, ok bool) {
	heaviest := -1.0
	for i := ranks.from; i < ranks.to; i++ {
		for at, v := range seconds[i][steps.from:steps.to] {
			if weight := weigh(float64(v)); weight > heaviest {
				rank, step = i, steps.from+at
				heaviest = weight
			}
		}
	}
	return rank, step, heaviest >= 0
}

func meanOfKnown(values []float32) float64 {
	var sum, count float64
	for _, v := range values {
		if !unknown.Is(v) {
			sum += float64(v)
			count++
		}
	}
	if count == 0 {
		return unknown.Float64
	}
	return sum / count
}
