package training

import (
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxSampled is how many peers a median is taken from. Its error is then a ninth of their standard deviation.
const maxSampled = 127

// strideFor returns a stride that visits at most limit of n indexes. It is odd, so that it does not pick the same local rank on
// every host.
func strideFor(n, limit int) int { return (n+limit-1)/limit | 1 }

// sampleIndexes picks at most limit of n indexes, evenly spaced.
func sampleIndexes(n, limit int) []int {
	stride := strideFor(n, limit)
	indexes := make([]int, 0, min(n, limit))
	for i := 0; i < n; i += stride {
		indexes = append(indexes, i)
	}
	return indexes
}

// medians returns each row's median, without the unknown values. A row that has only those gets the median of the row before.
func (m matrix) medians() []float64 {
	medians := make([]float64, len(m[0]))
	sample := sampleIndexes(len(m), maxSampled)
	if len(m) <= maxSorted {
		m.eachSorted(func(from int, sorted matrix) {
			lower, upper := sorted[(len(m)-1)/2], sorted[len(m)/2]
			for row := range lower {
				medians[from+row] = float64((lower[row] + upper[row]) / 2)
			}
		})
	}
	m.eachBlock(func(from, to int) {
		values := make([]float32, 0, len(sample))
		for row := from; row < to; row++ {
			if len(m) > maxSorted || unknown.Is(medians[row]) {
				medians[row] = m.medianOf(row, sample, values)
			}
		}
	})
	before := 0.0
	for row := range medians {
		if unknown.Is(medians[row]) {
			medians[row] = before
		}
		before = medians[row]
	}
	return medians
}

// medianOf returns the median of some members in a row. If none of them has a value it uses all members, and if none of those
// has, the result is unknown.
func (m matrix) medianOf(row int, members []int, scratch []float32) float64 {
	values := scratch[:0]
	for _, i := range members {
		if v := m[i][row]; !unknown.Is(v) {
			values = append(values, v)
		}
	}
	for i := 0; len(values) == 0 && i < len(m); i++ {
		if v := m[i][row]; !unknown.Is(v) {
			values = append(values, v)
		}
	}
	return float64(stats.Median(values))
}

// unmarkedMedians returns the median of the values that are not marked, in the rows that
// have a mark, and zero in the rest. A member's marks may be nil.
func (m matrix) unmarkedMedians(marks [][]bool) []float64 {
	medians, hasMark := make([]float64, len(m[0])), make([]bool, len(m[0]))
	for _, marked := range marks {
		for row, is := range marked {
			hasMark[row] = hasMark[row] || is
		}
	}
	var healthy, suspects []int
	for _, i := range sampleIndexes(len(m), maxSampled) {
		if marks[i] == nil {
			healthy = append(healthy, i)
		} else {
			suspects = append(suspects, i)
		}
	}
	m.eachBlock(func(from, to int) {
		members := slices.Clone(healthy)
		values := make([]float32, 0, len(healthy)+len(suspects))
		for row := from; row < to; row++ {
			if !hasMark[row] {
				continue
			}
			members = members[:len(healthy)]
			for _, i := range suspects {
				if !marks[i][row] {
					members = append(members, i)
				}
			}
			medians[row] = m.medianOf(row, members, values)
		}
	})
	return medians
}

func (m matrix) fillMissing() {
	typical := m.medians()
	for _, values := range m {
		for row, v := range values {
			if unknown.Is(v) {
				values[row] = float32(typical[row])
			}
		}
	}
}

// replace gives marked values the median of the others in their row.
func (m matrix) replace(marks [][]bool) {
	typical := m.unmarkedMedians(marks)
	for i, marked := range marks {
		if marked == nil {
			continue
		}
		values := m.own(i)
		for row, is := range marked {
			if is {
				values[row] = float32(typical[row])
			}
		}
	}
}
