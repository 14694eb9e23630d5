package training

import (
	"slices"

	"github.com/steplens/steplens/internal/support/parallel"
	"github.com/steplens/steplens/internal/support/stats"
)

// matrix holds seconds for each member of a stage, and each row of the grid.
type matrix [][]float32

func newMatrix(members, rows int) matrix {
	all, m := make([]float32, members*rows), make(matrix, members)
	for i := range m {
		m[i] = all[i*rows : (i+1)*rows : (i+1)*rows]
	}
	return m
}

// eachBlock calls work for ranges of rows, in parallel if the matrix is large. One member's values in a range fit in the
// processor's nearest cache.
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

// own gives a member a copy of its values, and returns that for changing. A phase's values may be the table's, which must stay as
// it is.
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

// add adds another matrix to m in place, so m must come from newMatrix.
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

func (m matrix) extreme(sign float64) []float64 {
	all := widen(m[0])
	m.eachBlock(func(from, to int) {
		best := all[from:to]
		for _, values := range m[1:] {
			for row, v := range values[from:to] {
				if sign*float64(v) > sign*best[row] {
					best[row] = float64(v)
				}
			}
		}
	})
	return all
}

// reaches reports whether any value is at least height.
func (m matrix) reaches(height float32) bool {
	for _, values := range m {
		for _, v := range values {
			if v >= height {
				return true
			}
		}
	}
	return false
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

// capAtMedian caps each member's values at its median in the marked rows. That removes the untraced time in which ranks idle
// while another one saves.
func (m matrix) capAtMedian(rows []bool) {
	if !slices.Contains(rows, true) {
		return
	}
	scratch := make([]float32, len(rows))
	for i := range m {
		copy(scratch, m[i])
		values := m.own(i)
		usual := stats.Median(scratch)
		for row, marked := range rows {
			if marked {
				values[row] = min(values[row], usual)
			}
		}
	}
}
