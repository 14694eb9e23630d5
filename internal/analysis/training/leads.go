package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// leads is by how much each value of a matrix exceeds the median of the others in its row.
// Among many members it is worked out when read, which spares a copy of a large run.
type leads struct {
	values matrix
	// less is taken from each row.
	less []float32
}

// manyMembers is the number beyond which one of them hardly moves the median.
const manyMembers = 32

// leads holds only until m changes.
func (m matrix) leads() leads {
	n, less := len(m), make([]float32, len(m[0]))
	if n > manyMembers {
		for row, typical := range m.typical(nil) {
			less[row] = float32(typical)
		}
		return leads{m, less}
	}
	exact := newMatrix(n, len(m[0]))
	if n == 1 {
		return leads{exact, less}
	}
	m.eachBlock(func(from, to int) {
		sorted := make([]float32, n)
		for row := from; row < to; row++ {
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
				exact[i][row] = v - (other((n-2)/2)+other((n-1)/2))/2
			}
		}
	})
	return leads{exact, less}
}

func (l leads) at(member, row int) float32 { return l.values[member][row] - l.less[row] }

func (l leads) within(rows rowRange) leads { return leads{l.values.within(rows), within(l.less, rows)} }

// of puts a member's leads in a buffer, which may be nil, and returns it.
func (l leads) of(member int, buffer []float32) []float32 {
	buffer = append(buffer[:0], l.values[member]...)
	for row, less := range l.less {
		buffer[row] -= less
	}
	return buffer
}

// jitter estimates the standard deviation of noise from a quantile of the
// changes over some rows, which a lasting fault hardly moves. The lower
// quartile is not moved by frequent stalls either.
func (l leads) jitter(lag int, quantile float64) float64 {
	if len(l.less) <= lag {
		return 0
	}
	var changes []float32
	rows := spread(len(l.less)-lag, 512)
	for _, i := range spread(len(l.values), 32) {
		for _, row := range rows {
			change := l.at(i, row+lag) - l.at(i, row)
			changes = append(changes, max(change, -change))
		}
	}
	return deviationFrom(changes, quantile)
}

// deviationFrom turns a quantile of the distances between normal values into their standard deviation.
func deviationFrom[T stats.Float](distances []T, quantile float64) float64 {
	return float64(stats.Quantile(distances, quantile)) / (2 * math.Erfinv(quantile))
}
