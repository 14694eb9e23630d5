package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/stats"
)

// matrix holds seconds for each member of a stage, and each row of the grid.
type matrix [][]float32

var missing = float32(math.NaN())

func newMatrix(members, rows int) matrix {
	all, m := make([]float32, members*rows), make(matrix, members)
	for i := range m {
		m[i] = all[i*rows : (i+1)*rows : (i+1)*rows]
	}
	return m
}

func (m matrix) add(other matrix) {
	for i, values := range m {
		for row, v := range other[i] {
			values[row] += v
		}
	}
}

// largest returns each row's largest value.
func (m matrix) largest() []float64 {
	return m.extreme(func(v, best float32) bool { return v > best })
}

// smallest returns each row's smallest value.
func (m matrix) smallest() []float64 {
	return m.extreme(func(v, best float32) bool { return v < best })
}

func (m matrix) extreme(beats func(v, best float32) bool) []float64 {
	best := slices.Clone(m[0])
	for _, values := range m[1:] {
		for row, v := range values {
			if beats(v, best[row]) {
				best[row] = v
			}
		}
	}
	return widen(best)
}

// mean returns each row's mean.
func (m matrix) mean() []float64 {
	means := make([]float64, len(m[0]))
	for _, values := range m {
		for row, v := range values {
			means[row] += float64(v)
		}
	}
	for row := range means {
		means[row] /= float64(len(m))
	}
	return means
}

// mostSampled peers give a median to a ninth of their spread.
const mostSampled = 127

// spread picks at most that many of n indexes, from all over. The stride is
// odd, so that it does not fall on the same place in each host.
func spread(n, most int) []int {
	stride := (n+most-1)/most | 1
	indexes := make([]int, 0, min(n, most))
	for i := 0; i < n; i += stride {
		indexes = append(indexes, i)
	}
	return indexes
}

// typical returns each row's median. It leaves out missing values, and marked
// ones unless there are no others. Marks, and any member's marks, may be nil.
func (m matrix) typical(marks [][]bool) []float64 {
	medians, sample := make([]float64, len(m[0])), spread(len(m), mostSampled)
	var values []float32
	for row := range medians {
		values = values[:0]
		for _, i := range sample {
			if v := m[i][row]; v == v && (marks == nil || marks[i] == nil || !marks[i][row]) {
				values = append(values, v)
			}
		}
		for i := 0; len(values) == 0 && i < len(m); i++ {
			if v := m[i][row]; v == v {
				values = append(values, v)
			}
		}
		if medians[row] = float64(stats.Median(values)); len(values) == 0 {
			medians[row] = medians[max(row-1, 0)]
		}
		if math.IsNaN(medians[row]) {
			medians[row] = 0
		}
	}
	return medians
}

func (m matrix) fillMissing() {
	typical := m.typical(nil)
	for _, values := range m {
		for row, v := range values {
			if v != v {
				values[row] = float32(typical[row])
			}
		}
	}
}

// replace gives marked values the median of the others in their row.
func (m matrix) replace(marks [][]bool) {
	typical := m.typical(marks)
	for i, marked := range marks {
		for row, is := range marked {
			if is {
				m[i][row] = float32(typical[row])
			}
		}
	}
}

// calm caps the marked rows at each member's median: while one rank saves, the others idle in no span.
func (m matrix) calm(rows []bool) {
	if !slices.Contains(rows, true) {
		return
	}
	for _, values := range m {
		usual := float32(median(values))
		for row, marked := range rows {
			if marked {
				values[row] = min(values[row], usual)
			}
		}
	}
}

// leads returns by how much each value exceeds the median of the others in its row.
func (m matrix) leads() matrix {
	n := len(m)
	leads := newMatrix(n, len(m[0]))
	switch {
	case n == 1:
	case n > 32: // Then a member hardly moves the median.
		typical := m.typical(nil)
		for i, values := range m {
			for row, v := range values {
				leads[i][row] = v - float32(typical[row])
			}
		}
	default:
		sorted := make([]float32, n)
		for row := range m[0] {
			for i := range m {
				sorted[i] = m[i][row]
			}
			slices.Sort(sorted)
			for i := range m {
				v := m[i][row]
				other := func(k int) float32 {
					if sorted[k] >= v {
						return sorted[k+1]
					}
					return sorted[k]
				}
				leads[i][row] = v - (other((n-2)/2)+other((n-1)/2))/2
			}
		}
	}
	return leads
}

// jitter estimates the standard deviation of noise from a quantile of the
// changes over some rows, which a lasting fault hardly moves. The lower
// quartile is not moved by frequent stalls either.
func (m matrix) jitter(lag int, quantile float64) float64 {
	if len(m[0]) <= lag {
		return 0
	}
	var changes []float32
	rows := spread(len(m[0])-lag, 512)
	for _, i := range spread(len(m), 32) {
		for _, row := range rows {
			change := m[i][row+lag] - m[i][row]
			changes = append(changes, max(change, -change))
		}
	}
	return deviationFrom(changes, quantile)
}

// deviationFrom turns a quantile of the distances between normal values into their standard deviation.
func deviationFrom[T stats.Float](distances []T, quantile float64) float64 {
	return float64(stats.Quantile(distances, quantile)) / (2 * math.Erfinv(quantile))
}
