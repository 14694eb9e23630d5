package search

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxLines is as many as can be told apart by colour.
const maxLines = 8

// chart sums up a metric's values in a fixed number of columns, each a range of time or of steps.
type chart struct {
	*Metric
	// life is the time that the columns cover, unless they cover the steps from minStep to maxStep.
	life             record.Activity
	minStep, maxStep int64
	// withStep and withoutStep count the points, and times spans those with a step.
	withStep, withoutStep int
	times                 record.Activity

	// columns have the values of all series, and lines those of each of the first maxLines.
	columns []column
	lines   []series
	// maxPoints is the most points in one series.
	maxPoints int
}

type series struct {
	name    string
	columns []column
}

// column sums up the values in one range of time or steps.
type column struct {
	count int
	sum   float64
	// seconds and step are the means of the values' Unix times and steps.
	seconds, step float64
	// lowest and highest name the series that gave low and high.
	low, high       float64
	lowest, highest string
}

func (c *column) add(other column) {
	if other.count == 0 {
		return
	}
	if c.count == 0 || other.low < c.low {
		c.low, c.lowest = other.low, other.lowest
	}
	if c.count == 0 || other.high > c.high {
		c.high, c.highest = other.high, other.highest
	}
	c.count += other.count
	c.sum += other.sum
	share := float64(other.count) / float64(c.count)
	c.seconds += (other.seconds - c.seconds) * share
	c.step += (other.step - c.step) * share
}

func newChart(name string, life record.Activity, columns int) *chart {
	return &chart{Metric: &Metric{Name: clip(name)}, life: life, minStep: math.MaxInt32, columns: make([]column, columns)}
}

func (c *chart) noteStep(step int64, at record.Activity) {
	if step == unknown.Int {
		c.withoutStep++
		return
	}
	c.withStep++
	c.times.Add(at)
	c.minStep, c.maxStep = min(c.minStep, step), max(c.maxStep, step)
}

// isByStep reports whether most points have a step. A few steps are drawn by time, as a line each, unless all have one time.
func (c *chart) isByStep() bool {
	steps := c.maxStep - c.minStep + 1
	return c.withStep > c.withoutStep && (steps > maxLines || steps > 1 && c.times.First == c.times.Last)
}

func (c *chart) columnOf(unixNano, step int64) int64 {
	offset, length := unixNano-c.life.First, c.life.Last-c.life.First
	if c.isByStep() {
		offset, length = step-c.minStep, c.maxStep-c.minStep
	}
	return offset / (length/int64(len(c.columns)) + 1)
}

// addSeries adds the points of one series.
func (c *chart) addSeries(lists ...*pointList) {
	const maxNameRunes = 120
	own := series{name: fmt.Sprintf("%.*s", maxNameRunes, lists[0].series)}
	c.Series++
	if c.Series <= maxLines {
		own.columns = make([]column, len(c.columns))
		c.lines = append(c.lines, own)
	}
	for _, list := range lists {
		c.Unit, c.Description = list.shape.unit, list.shape.description
		c.Shown = list.shape.shown
		c.maxPoints = max(c.maxPoints, len(list.points))
		var previous uint64
		sent := false
		for at, value := range list.shape.values(list.points) {
			// An SDK may send a step's point again with every later export. Only a gauge's other value is news.
			bits := math.Float64bits(value)
			resent := c.isByStep() && list.step != unknown.Int && sent && (bits == previous || list.shape.shown != shownValue)
			previous, sent = bits, true
			// The life leaves out points that are dated in the future.
			if !resent && at >= c.life.First && at <= c.life.Last {
				c.addValue(own, at, list.step, value)
			}
		}
	}
}

func (c *chart) addValue(own series, at, step int64, value float64) {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		c.NotFinite++
		return
	}
	if step == unknown.Int {
		step = c.maxStep
	}
	one := column{
		count: 1, sum: value, seconds: float64(at) / 1e9, step: float64(step),
		low: value, high: value, lowest: own.name, highest: own.name,
	}
	n := c.columnOf(at, step)
	c.columns[n].add(one)
	if own.columns != nil {
		own.columns[n].add(one)
	}
}

// finish fills in the Metric's lines, and returns it.
func (c *chart) finish() *Metric {
	slices.SortFunc(c.lines, func(a, b series) int {
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	c.Times = []float64{}
	c.Lines = make([]Line, len(c.lines))
	if c.Series > maxLines {
		c.Lines = []Line{{Name: "highest"}, {Name: "mean"}, {Name: "lowest"}}
		if !c.isByStep() {
			c.widenColumns()
		}
	}
	for n, all := range c.columns {
		if all.count == 0 {
			continue
		}
		c.Times = append(c.Times, math.Round(all.seconds*1e3)/1e3)
		if c.isByStep() {
			c.Steps = append(c.Steps, int64(math.Round(all.step)))
		}
		mean := all.sum / float64(all.count)
		if math.IsInf(mean, 0) {
			mean = all.high
		}
		if c.Series > maxLines {
			for i, value := range []float64{all.high, mean, all.low} {
				c.Lines[i].Values = append(c.Lines[i].Values, &value)
			}
			c.Lines[0].Whose = append(c.Lines[0].Whose, all.highest)
			c.Lines[2].Whose = append(c.Lines[2].Whose, all.lowest)
			continue
		}
		for i, s := range c.lines {
			c.Lines[i] = Line{Name: s.name, Values: append(c.Lines[i].Values, s.columns[n].furthestFrom(mean))}
		}
	}
	return c.Metric
}

// widenColumns makes each column at least as long as the time between a series' points.
// Processes export at different moments, so in a shorter one only some of them would be compared.
func (c *chart) widenColumns() {
	var wider []column
	for part := range slices.Chunk(c.columns, (len(c.columns)+c.maxPoints)/max(c.maxPoints, 1)) {
		var sum column
		for _, one := range part {
			sum.add(one)
		}
		wider = append(wider, sum)
	}
	c.columns = wider
}

// furthestFrom returns the column's value that is furthest from a mean, which keeps a spike in sight, or nil if it has none.
func (c column) furthestFrom(mean float64) *float64 {
	switch {
	case c.count == 0:
		return nil
	case c.high-mean >= mean-c.low:
		return &c.high
	}
	return &c.low
}
