package steps

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/summary/codec"
)

// A figure is a signal that the job names and records itself. Each value arrives as a span of its own, which starts within its
// step.
const (
	figureSpan              = "steplens.figure"
	figureName, figureValue = figureSpan + ".name", figureSpan + ".value"
	// maxFigures bounds a worker's memory, since each takes a value for every step.
	maxFigures = 256
)

// figures has the readings of each name.
type figures map[string][]reading

func (f *figures) add(name string, all ...reading) {
	if *f == nil {
		*f = figures{}
	}
	(*f)[name] = append((*f)[name], all...)
}

func (f *figures) read(start int64, values []record.Value) {
	if value, ok := readingOf(values[1]); ok && values[0].Text() != "" {
		f.add(values[0].Text(), reading{start, value})
	}
}

func (f *figures) code(c *codec.Coder) {
	names := slices.Sorted(maps.Keys(*f))
	codec.List(c, &names, func(name *string) { c.Text(name) })
	var lists readings
	for _, name := range names {
		lists = append(lists, (*f)[name])
	}
	lists.code(c)
	if c.Reading() {
		for i := range min(len(names), len(lists)) {
			f.add(names[i], lists[i]...)
		}
	}
}

// setFigures gives each step the mean of the readings that began within it. A figure takes the place of a signal with its name.
func (w *Worker) setFigures(all figures, wanted func(name string) bool) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return !wanted(name) })
	for _, name := range names[:min(len(names), maxFigures)] {
		sums, counts := make([]float64, len(w.Steps)), make([]float64, len(w.Steps))
		// Sums must not depend on the order of arrival.
		for _, r := range slices.SortedFunc(slices.Values(all[name]), func(a, b reading) int { return cmp.Compare(a.value, b.value) }) {
			if row := w.StepsBefore(r.start+1) - 1; row >= 0 && r.start < w.CycleEnd(row) {
				sums[row] += float64(r.value)
				counts[row]++
			}
		}
		if !slices.ContainsFunc(counts, func(n float64) bool { return n > 0 }) {
			continue
		}
		values := make([]float32, len(sums))
		for row := range values {
			values[row] = float32(sums[row] / counts[row])
		}
		w.setSignal(name, values)
		w.Figures = append(w.Figures, name)
	}
}

// readingOf converts an attribute to a reading. A number that is not finite, or is too large, becomes infinity, since NaN stands
// for no reading.
func readingOf(value record.Value) (_ float32, isNumber bool) {
	number, finite := value.Float()
	if !finite || math.Abs(number) > math.MaxFloat32 {
		number = math.Inf(1)
	}
	return float32(number), finite || value.Kind() == record.Double
}
