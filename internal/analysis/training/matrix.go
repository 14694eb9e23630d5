package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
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

// eachBlock shares the rows of a large matrix among the cores. A block's part of a member fits in the nearest cache.
func (m matrix) eachBlock(work func(from, to int)) {
	const largeCells, blockRows = 1 << 18, 512
	rows := len(m[0])
	if len(m)*rows < largeCells {
		work(0, rows)
		return
	}
	size := min(blockRows, (rows+1)/2)
	parallel.Each((rows+size-1)/size, func() func(int) {
		return func(block int) { work(block*size, min((block+1)*size, rows)) }
	})
}

// own returns a member's values for changing. Those of a phase may be the table's, and are copied first.
func (m matrix) own(member int) []float32 {
	m[member] = slices.Clone(m[member])
	return m[member]
}

// within returns some rows, without copying them.
func (m matrix) within(rows rowRange) matrix {
	part := make(matrix, len(m))
	for i, values := range m {
		part[i] = within(values, rows)
	}
	return part
}

// add changes m in place, so m must be from newMatrix.
func (m matrix) add(other matrix) {
	m.eachBlock(func(from, to int) {
		for i := range m {
			values := m[i][from:to]
			for row, v := range other[i][from:to] {
				values[row] += v
			}
		}
	})
}

// largest returns each row's largest value.
func (m matrix) largest() []float64 { return m.extreme(1) }

// smallest returns each row's smallest value.
func (m matrix) smallest() []float64 { return m.extreme(-1) }

func (m matrix) extreme(sign float32) []float64 {
	all := slices.Clone(m[0])
	m.eachBlock(func(from, to int) {
		best := all[from:to]
		for _, values := range m[1:] {
			for row, v := range values[from:to] {
				if sign*v > sign*best[row] {
					best[row] = v
				}
			}
		}
	})
	return widen(all)
}

// mean returns each row's mean.
func (m matrix) mean() []float64 {
	all := make([]float64, len(m[0]))
	m.eachBlock(func(from, to int) {
		means := all[from:to]
		for _, values := range m {
			for row, v := range values[from:to] {
				means[row] += float64(v)
			}
		}
		for row := range means {
			means[row] /= float64(len(m))
		}
	})
	return all
}

// maxSampled peers give a median to a ninth of their spread.
const maxSampled = 127

// spread picks at most that many of n indexes, from all over. The stride is
// odd, so that it does not fall on the same place in each host.
func spread(n, limit int) []int {
	stride := (n+limit-1)/limit | 1
	indexes := make([]int, 0, min(n, limit))
	for i := 0; i < n; i += stride {
		indexes = append(indexes, i)
	}
	return indexes
}

// typical returns each row's median. It leaves out missing values, and marked
// ones unless there are no others. Marks, and any member's marks, may be nil.
func (m matrix) typical(marks [][]bool) []float64 {
	medians, sample := make([]float64, len(m[0])), spread(len(m), maxSampled)
	empty := make([]bool, len(medians))
	m.eachBlock(func(from, to int) {
		values := make([]float32, 0, len(sample))
		for row := from; row < to; row++ {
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
			medians[row], empty[row] = float64(stats.Median(values)), len(values) == 0
		}
	})
	for row := range medians {
		if empty[row] {
			medians[row] = medians[max(row-1, 0)]
		}
		if math.IsNaN(medians[row]) {
			medians[row] = 0
		}
	}
	return medians
}

// medians is typical without marks.
func (m matrix) medians() []float64 { return m.typical(nil) }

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

// calm caps the marked rows at each member's median: while one rank saves, the others idle in no span.
func (m matrix) calm(rows []bool) {
	if !slices.Contains(rows, true) {
		return
	}
	for i := range m {
		values := m.own(i)
		usual := float32(median(values))
		for row, marked := range rows {
			if marked {
				values[row] = min(values[row], usual)
			}
		}
	}
}
