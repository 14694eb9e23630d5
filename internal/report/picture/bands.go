package picture

import (
	"math"
	"strconv"
)

// Values are measurements. In JSON they have five digits, which is more than a screen shows, and NaN is null.
type Values []float64

// MarshalJSON implements json.Marshaler.
func (values Values) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, v := range values {
		if i > 0 {
			text = append(text, ',')
		}
		if math.IsNaN(v) || math.IsInf(v, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, v, 'g', 5, 64)
		}
	}
	return append(text, ']'), nil
}

// band is the items from one index up to another, which share a row or a column.
type band struct{ from, to int }

// cellPixels is the least that a row or a column needs to be seen and pointed at.
const cellPixels = 4

// maxApart bounds the marked items that get a band each, where a finding names hundreds.
const maxApart = 32

// bands cuts n items into as many bands as the pixels hold. Marked items, if
// there is a test for them, get bands of their own on top of those.
func bands(n, pixels int, marked func(int) bool) (all []band) {
	most := max(pixels/cellPixels, 1)
	size, apart, from := (n+most-1)/most, 0, 0
	cut := func(to int) {
		if to > from {
			all, from = append(all, band{from, to}), to
		}
	}
	for i := range n {
		if marked != nil && apart < maxApart && marked(i) {
			apart++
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
		if v := value(best); value(i) > v || math.IsNaN(v) {
			best = i
		}
	}
	return best
}

func (b band) mean(values []float64) float64 {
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
	for b.to = b.from; b.to < n && r.has(number(b.to)); {
		b.to++
	}
	return b
}

// split is bands for the items of one band.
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
