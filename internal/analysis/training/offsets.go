package training

import (
	"slices"
	"sync"
)

// learnFromOffsets finds a wait that noise did not show, by the sign of a
// culprit: it is longer than its peers in one phase and shorter by as much in
// another. If half the ranks are slow either phase could be the wait. It is not
// one whose long ranks are short in the known waits, which marks it as work.
// Else it is the one across which peers come closer, or the later.
func (g *grid) learnFromOffsets(columns []*phase, waits, works []bool, falls []fall) {
	offsets, candidates := make([]float64, len(columns)), make([]bool, len(columns))
	for i := range columns {
		candidates[i] = !waits[i] && !works[i] && falls[i].share >= -0.05
	}
	for _, rows := range g.pieces() {
		g.addOffsets(offsets, columns, waits, candidates, rows)
	}
	for i := range offsets {
		if offsets[i] >= costFloor*g.total/2 {
			offsets[i] -= g.madeUpInWaits(columns, i, waits)
		}
	}
	best, enough := -1, max(costFloor*g.total/2, slices.Max(offsets)/2)
	for i, offset := range offsets {
		if offset >= enough && (best < 0 || falls[i].share >= falls[best].share) {
			best = i
		}
	}
	if best >= 0 {
		waits[best] = true
	}
}

// pieces cuts the rows into equal parts, so that the leads of a long run need not all be held at once.
func (g *grid) pieces() []rowRange {
	const maxRows = 4096
	rows := len(g.numbers)
	pieces := make([]rowRange, (rows+maxRows-1)/maxRows)
	for i := range pieces {
		pieces[i] = rowRange{i * rows / len(pieces), (i+1)*rows/len(pieces) - 1}
	}
	return pieces
}

// addOffsets adds, for each candidate, the offset in some rows between it and the members' plain leads in work.
func (g *grid) addOffsets(offsets []float64, columns []*phase, waits, candidates []bool, rows rowRange) {
	type work struct {
		leads
		// plain is a lead that the column's noise does not reach.
		plain float32
	}
	least := float32(minLead * g.step)
	// Most candidates have no member that is behind, and the other columns' leads are then never needed.
	each := make([]func() *work, len(columns))
	for i, c := range columns {
		if seconds := c.seconds.within(rows); !waits[i] && seconds.reaches(least) {
			each[i] = sync.OnceValue(func() *work {
				l := seconds.leads()
				return &work{l, max(least, float32(4*l.jitter(1, 0.5)))}
			})
		}
	}
	ahead := func(member, row int) (total float32) {
		for _, get := range each {
			if get != nil && get().at(member, row) > get().plain {
				total += get().at(member, row)
			}
		}
		return total
	}
	for i, get := range each {
		if get != nil && candidates[i] {
			offsets[i] += offset(ahead, get().leads, least)
		}
	}
}

// madeUpInWaits is the offset between a column and the sum of the waits.
func (g *grid) madeUpInWaits(columns []*phase, column int, waits []bool) (total float64) {
	for _, rows := range g.pieces() {
		long := columns[column].seconds.within(rows)
		waited := newMatrix(len(long), rows.count())
		for i, c := range columns {
			if waits[i] {
				waited.add(c.seconds.within(rows))
			}
		}
		total += offset(long.leads().at, waited.leads(), float32(minLead*g.step))
	}
	return total
}

// offset sums, over the rows, the largest lead in long that some member makes up for, within a factor of two, in short.
func offset(long func(member, row int) float32, short leads, least float32) float64 {
	largest := make([]float32, len(short.less))
	short.values.eachBlock(func(from, to int) {
		for m, values := range short.values {
			for row := from; row < to; row++ {
				if behind := short.less[row] - values[row]; behind > least {
					if extra := long(m, row); extra > behind/2 && behind > extra/2 {
						largest[row] = max(largest[row], min(behind, extra))
					}
				}
			}
		}
	})
	return sum(largest)
}
