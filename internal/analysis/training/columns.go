package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Each rank could have span names of its own, so the columns are bounded. The longest names get one, as many as fit in maxCells
// (128 MiB), but no fewer than an ordinary step has.
const (
	maxCells   = 32 << 20
	minColumns = 16
	maxColumns = 128
)

// fill lines up a stage's columns, the longest first. Where a rank lacks a row, it is given its peers' times.
func (g *grid) fill(s *stage, ranks int, interrupted []bool) []*phase {
	type tally struct {
		phase
		seen, weight float64
	}
	tallies := map[columnKey]*tally{}
	var kept []*tally
	s.eachColumn(func(_ *member, _ life, c *steps.Column) {
		t := tallies[columnKey{c.Name, c.Earlier}]
		if t == nil {
			t = &tally{phase: phase{Column: steps.Column{Name: c.Name, Role: c.Role, Earlier: c.Earlier}, scale: 1}}
			tallies[columnKey{c.Name, c.Earlier}] = t
			kept = append(kept, t)
		}
		t.seen++
		t.Calls += (c.Calls - t.Calls) / t.seen
		t.HoldsPasses = t.HoldsPasses || c.HoldsPasses
		weight := quickSum(c.Seconds) + 1e-12
		t.weight += weight
		t.Ends += (c.Ends - t.Ends) * weight / t.weight
	})
	slices.SortStableFunc(kept, func(a, b *tally) int { return cmp.Compare(b.weight, a.weight) })
	kept = kept[:min(len(kept), min(max(maxCells/(ranks*len(g.numbers)), minColumns), maxColumns))]

	columns := make([]*phase, len(kept))
	for i, t := range kept {
		t.seconds = make(matrix, len(s.members))
		columns[i] = &t.phase
	}
	s.eachColumn(func(m *member, l life, c *steps.Column) {
		into := tallies[columnKey{c.Name, c.Earlier}].seconds
		if into == nil {
			return
		}
		if first, ok := l.unbroken(len(g.numbers)); ok && len(m.lives) == 1 {
			into[m.index] = c.Seconds[first:][:len(g.numbers)]
			return
		}
		if into[m.index] == nil {
			into[m.index] = m.blank(len(g.numbers))
		}
		for at, row := range l.rows {
			if row >= 0 {
				into[m.index][row] = c.Seconds[at]
			}
		}
	})
	gaps := false
	for _, m := range s.members {
		gaps = gaps || m.rows() != len(g.numbers)
		for _, c := range columns {
			if c.seconds[m.index] == nil {
				c.seconds[m.index] = m.blank(len(g.numbers))
			}
		}
	}
	for _, c := range columns {
		if gaps {
			c.seconds.fillMissing()
		}
		c.hooked = s.members[0].lives[0].Hooked()
		if !c.hooked && (c.Name == steps.Untraced || c.Role == dialect.RoleStep) {
			c.seconds.capAtMedian(interrupted)
		}
	}
	return columns
}

func (s *stage) eachColumn(visit func(*member, life, *steps.Column)) {
	for _, m := range s.members {
		for _, l := range m.lives {
			for i := range l.Columns {
				visit(m, l, &l.Columns[i])
			}
		}
	}
}

// unbroken reports whether consecutive steps of a life are all the rows, and which is the first. Its columns then need no copy.
func (l life) unbroken(rows int) (first int, ok bool) {
	first = slices.Index(l.rows, 0)
	return first, l.count == rows && int(l.rows[first+rows-1]) == rows-1
}

// rows counts the grid's rows that the member has a step for.
func (m *member) rows() (count int) {
	for _, l := range m.lives {
		count += l.count
	}
	return count
}

// blank returns a value for each row: zero, or unknown in the rows that the member lacks.
func (m *member) blank(rows int) []float32 {
	values := make([]float32, rows)
	m.markMissing(values)
	return values
}

// markMissing reports whether the member lacks any rows. If so, it sets the values to unknown in those rows, and to zero in the
// rest.
func (m *member) markMissing(values []float32) bool {
	if m.rows() == len(values) {
		return false
	}
	for row := range values {
		values[row] = unknown.Float32
	}
	for _, l := range m.lives {
		for _, row := range l.rows {
			if row >= 0 {
				values[row] = 0
			}
		}
	}
	return true
}
