package picture

import (
	"math"
	"strconv"

	"github.com/steplens/steplens/internal/support/unknown"
)

// Values are measurements. In JSON they have five digits, which is more than a screen shows, and an unknown one is null.
type Values []float64

// MarshalJSON implements json.Marshaler.
func (values Values) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, v := range values {
		if i > 0 {
			text = append(text, ',')
		}
		if unknown.Is(v) || math.IsInf(v, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, v, 'g', 5, 64)
		}
	}
	return append(text, ']'), nil
}

// band is the items from one index up to another, which share a row or a column.
type band struct{ from, to int }

// cellPixels is the size that a row or a column needs to be seen and pointed at.
const cellPixels = 4

// maxMarkedBands bounds the marked items that get a band each, since a finding may name hundreds.
const maxMarkedBands = 32

// bands cuts n items into as many bands as the pixels hold. Marked items, if
// there is a test for them, get bands of their own on top of those.
func bands(n, pixels int, marked func(int) bool) (all []band) {
	count := max(pixels/cellPixels, 1)
	size := (n + count - 1) / count
	var from, markedBands int
	cut := func(to int) {
		if to > from {
			all = append(all, band{from, to})
			from = to
		}
	}
	for i := range n {
		if marked != nil && markedBands < maxMarkedBands && marked(i) {
			markedBands++
			cut(i)
			cut(i + 1)
		} else if (i+1)%size == 0 {
			cut(i + 1)
		}
	}
	cut(n)
	return all
}

// largest returns the index in the band that has the largest value, and the first of equals.
func (b band) largest(value func(int) float64) int {
	best := b.from
	for i := b.from + 1; i < b.to; i++ {
		if v := value(best); value(i) > v || unknown.Is(v) {
			best = i
		}
	}
	return best
}

// mean is unknown for an empty band.
func (b band) mean(values []float64) float64 {
	if b.from == b.to {
		return unknown.Float64
	}
	sum := 0.0
	for _, v := range values[b.from:b.to] {
		sum += v
	}
	return sum / float64(b.to-b.from)
}

// within returns the band of n ascending numbers that lies in a range.
func within(n int, number func(int) int64, r *Range) (b band) {
	for b.from < n && !r.has(number(b.from)) {
		b.from++
	}
	b.to = b.from
	for b.to < n && r.has(number(b.to)) {
		b.to++
	}
	return b
}

// split cuts a band into smaller ones, as bands does.
func (b band) split(pixels int, marked func(int) bool) []band {
	shifted := marked
	if marked != nil {
		shifted = func(i int) bool { return marked(b.from + i) }
	}
	all := bands(b.to-b.from, pixels, shifted)
	for i := range all {
		all[i] = band{all[i].from + b.from, all[i].to + b.from}
	}
	return all
}

func (b band) any(test func(int) bool) bool {
	for i := b.from; i < b.to; i++ {
		if test(i) {
			return true
		}
	}
	return false
}
