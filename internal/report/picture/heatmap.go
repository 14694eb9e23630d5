package picture

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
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
	Mean float64 `json:"mean_seconds"`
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
	steps := within(len(l.Steps), func(i int) int64 { return l.Steps[i] }, o.Steps)
	if ranks.from == ranks.to || steps.from == steps.to {
		return nil, absent("no rank has finished a step here, other than its first")
	}
	// A heavy stage is like its peers, and so is a rank that has none.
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
		if phase = h.Measure; !slices.ContainsFunc(l.Phases(), func(p training.Phase) bool { return p.Name == phase }) {
			return nil, absent("no step has a phase named %q", phase)
		}
	}
	seconds := l.Measure(phase, h.Relative)

	columns := steps.split(o.Width, nil)
	for _, c := range columns {
		h.Columns = append(h.Columns, Range{l.Steps[c.from], l.Steps[c.to-1]})
	}
	marked := func(i int) bool { return m.ranks[l.Ranks[i].Rank] }
	means := make([]float64, len(l.Ranks))
	for i := ranks.from; i < ranks.to; i++ {
		means[i] = meanOfKnown(seconds[i][steps.from:steps.to])
	}
	// A rank that works less harms nobody. Only in a phase can it be the one that the others wait for.
	weigh := math.Abs
	if phase == "" {
		weigh = func(v float64) float64 { return max(v, -v/2) }
	}
	for _, r := range ranks.split(o.Height, marked) {
		worst := r.largest(func(i int) float64 { return weigh(means[i]) })
		row := HeatmapRow{Mean: means[worst], Lane: Lane{
			Range{int64(l.Ranks[r.from].Rank), int64(l.Ranks[r.to-1].Rank)}, l.Ranks[worst].Rank, l.Ranks[worst].Host, r.any(marked),
		}}
		for _, c := range columns {
			rank, step := extreme(seconds, r, c, weigh)
			if row.Seconds = append(row.Seconds, float64(seconds[rank][step])); r.to-r.from > 1 {
				row.CellRanks = append(row.CellRanks, l.Ranks[rank].Rank)
			}
			if len(columns) < steps.to-steps.from {
				row.CellSteps = append(row.CellSteps, l.Steps[step])
			}
		}
		h.Rows = append(h.Rows, row)
	}
	return h, nil
}

func extreme(seconds [][]float32, ranks, steps band, weigh func(float64) float64) (rank, step int) {
	rank, step = ranks.from, steps.from
	most := -1.0
	for i := ranks.from; i < ranks.to; i++ {
		for at, v := range seconds[i][steps.from:steps.to] {
			if weight := weigh(float64(v)); weight > most {
				rank, step, most = i, steps.from+at, weight
			}
		}
	}
	return rank, step
}

func meanOfKnown(values []float32) float64 {
	sum, n := 0.0, 0
	for _, v := range values {
		if !math.IsNaN(float64(v)) {
			sum, n = sum+float64(v), n+1
		}
	}
	return sum / float64(max(n, 1))
}
