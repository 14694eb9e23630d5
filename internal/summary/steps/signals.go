package steps

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// reading is the value of a signal on a span that started at an instant: a step, or a background span within one.
type reading struct {
	start int64
	value float32
}

// readings has a list for each signal, in the order of signalNames.
type readings [][]reading

func (r *readings) code(c *codec.Coder) {
	var before []reading
	codec.List(c, (*[][]reading)(r), func(list *[]reading) {
		// Most signals are on every step, and then their starts need be stored only once.
		same := slices.EqualFunc(*list, before, func(a, b reading) bool { return a.start == b.start })
		c.Flag(&same)
		if !same {
			codec.Length(c, list)
			codec.Field(c, *list, func(r *reading) *int64 { return &r.start })
		} else if c.Reading() {
			*list = slices.Clone(before)
		}
		codec.FloatField(c, *list, func(r *reading) *float32 { return &r.value })
		if len(*list) > 0 {
			before = *list
		}
	})
}

func (l *rankData) codeReadings(c *codec.Coder) {
	l.readings.code(c)
	l.figures.code(c)
}

func signalNames(t *dialect.Training) []string { return slices.Sorted(maps.Keys(t.Signals)) }

func newSignalPicker(t *dialect.Training) *record.Picker {
	var fields [][]string
	for _, name := range signalNames(t) {
		fields = append(fields, t.Signals[name])
	}
	return record.NewPicker(fields...)
}

// read adds the values of a step span's signals.
func (l *rankData) read(start int64, values []record.Value) {
	if l.readings == nil {
		l.readings = make(readings, len(values))
	}
	for signal, value := range values {
		if number, ok := readingOf(value); ok {
			*summary.Extend(&l.readings[signal]) = reading{start, number}
		}
	}
}

// sortReadings orders them by their spans' starts, and by value where those are equal, so that the order of arrival does not matter.
func (l *rankData) sortReadings() {
	compare := func(a, b reading) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Compare(a.value, b.value)
	}
	for _, readings := range l.readings {
		if !slices.IsSortedFunc(readings, compare) {
			slices.SortFunc(readings, compare)
		}
	}
}

// setSignals gives each step the first of the sorted readings that began within it.
func (w *Worker) setSignals(names []string, readings readings, wanted func(name string) bool) {
	for signal, rest := range readings {
		if !wanted(names[signal]) {
			continue
		}
		var values []float32
		for row := 0; row < len(w.Steps) && len(rest) > 0; row++ {
			step := &w.Steps[row]
			for len(rest) > 0 && rest[0].start < step.Start {
				rest = rest[1:]
			}
			if len(rest) == 0 || rest[0].start >= max(step.End, step.Start+1) {
				continue
			}
			if values == nil {
				values = slices.Repeat([]float32{unknown.Float32}, len(w.Steps))
			}
			values[row] = rest[0].value
		}
		if values != nil {
			w.setSignal(names[signal], values)
		}
	}
}

func (w *Worker) setSignal(name string, values []float32) {
	if w.Signals == nil {
		w.Signals = map[string][]float32{}
	}
	w.Signals[name] = values
}

// SignalGenerated is the tokens of the longest answer that a rank generated itself, summed over a step's generations.
const SignalGenerated = "generation_length"
