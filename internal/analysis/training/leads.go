package training

import (
	"math"

	"github.com/steplens/steplens/internal/support/stats"
)

// leads is by how much each value of a matrix exceeds the median of the others in its row.
// Among many members it is worked out when read, which spares a copy of a large run.
type leads struct {
	values matrix
	// less has the value to subtract in each row.
	less []float32
}

// manyMembers is the number beyond which one of them hardly moves the median.
const manyMembers = 32

// leads returns the members' leads, which are valid only until m changes.
func (m matrix) leads() leads {
	n, less := len(m), make([]float32, len(m[0]))
	if n > manyMembers {
		for row, typical := range m.medians() {
			less[row] = float32(typical)
		}
		return leads{m, less}
	}
	exact := newMatrix(n, len(m[0]))
	if n == 1 {
		return leads{exact, less}
	}
	m.eachSorted(func(from int, sorted matrix) {
		for i := range m {
			// Without this member, the k-th smallest is the k-th of all if that is below it, and else the next.
			values, leads := m[i][from:], exact[i][from:]
			low, afterLow, high, afterHigh := sorted[(n-2)/2], sorted[n/2], sorted[(n-1)/2], sorted[(n+1)/2]
			for row, v := range values[:len(low)] {
				leads[row] = v - (pick(low[row] < v, low[row], afterLow[row])+pick(high[row] < v, high[row], afterHigh[row]))/2
			}
		}
	})
	return leads{exact, less}
}

// pick returns a if first is true, and otherwise b. It compiles without a branch, which the processor would mispredict for half
// of all leads.
func pick(first bool, a, b float32) float32 {
	bits, aBits := math.Float32bits(b), math.Float32bits(a)
	if first {
		bits = aBits
	}
	return math.Float32frombits(bits)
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

// jitter estimates the standard deviation of noise from a quantile of the changes between rows that are lag apart. A lasting
// fault hardly moves that, and frequent stalls do not move the lower quartile.
func (l leads) jitter(lag int, quantile float64) float64 {
	if len(l.less) <= lag {
		return 0
	}
	// The constant size keeps this off the heap.
	const maxRows, maxMembers = 512, 32
	changes := make([]float32, 0, maxRows*maxMembers)
	stride := strideFor(len(l.less)-lag, maxRows)
	for _, i := range sampleIndexes(len(l.values), maxMembers) {
		values := l.values[i]
		for row := 0; row+lag < len(l.less); row += stride {
			change := (values[row+lag] - l.less[row+lag]) - (values[row] - l.less[row])
			changes = append(changes, float32(math.Abs(float64(change))))
		}
	}
	return deviationFrom(changes, quantile)
}

// deviationFrom turns a quantile of the distances between normal values into their standard deviation.
func deviationFrom[T stats.Float](distances []T, quantile float64) float64 {
	return float64(stats.Quantile(distances, quantile)) / (2 * math.Erfinv(quantile))
}
