package training

import (
	"slices"
	"sync"
)

// learnFromCompensation marks a wait that noise did not reveal. A slow rank is longer than its peers in one phase, and shorter by
// as much in the phase that holds the wait.
//
// If half the ranks are slow, either phase could be the wait. A phase is ruled out if its long ranks are short in the known
// waits, since that marks it as work. Of the rest, the wait is the one across which the peers' scatter falls most, or else the
// later one.
func (g *grid) learnFromCompensation(columns []*phase, waits, works []bool, falls []fall) {
	compensated, candidates := make([]float64, len(columns)), make([]bool, len(columns))
	for i := range columns {
		candidates[i] = !waits[i] && !works[i] && falls[i].share >= -0.05
	}
	for _, rows := range g.chunks() {
		g.addCompensation(compensated, columns, waits, candidates, rows)
	}
	for i := range compensated {
		if compensated[i] >= costFloor*g.total/2 {
			compensated[i] -= g.compensatedInWaits(columns, i, waits)
		}
	}
	best := -1
	enough := max(costFloor*g.total/2, slices.Max(compensated)/2)
	for i, seconds := range compensated {
		if seconds >= enough && (best < 0 || falls[i].share >= falls[best].share) {
			best = i
		}
	}
	if best >= 0 {
		waits[best] = true
	}
}

// chunks cuts the rows into equal parts, so that the leads of a long run need not all be in memory at once.
func (g *grid) chunks() []rowRange {
	const maxRows = 4096
	rows := len(g.numbers)
	chunks := make([]rowRange, (rows+maxRows-1)/maxRows)
	for i := range chunks {
		chunks[i] = rowRange{i * rows / len(chunks), (i+1)*rows/len(chunks) - 1}
	}
	return chunks
}

// addCompensation adds, for each candidate column, the seconds by which members are short in it while they clearly lead in work.
func (g *grid) addCompensation(compensated []float64, columns []*phase, waits, candidates []bool, rows rowRange) {
	type work struct {
		leads
		// threshold is a lead that the column's noise does not reach.
		threshold float32
	}
	minSeconds := float32(minLead * g.step)
	// Most candidates have no member that is behind, and the other columns' leads are then never needed.
	each := make([]func() *work, len(columns))
	for i, c := range columns {
		if seconds := c.seconds.within(rows); !waits[i] && seconds.reaches(minSeconds) {
			each[i] = sync.OnceValue(func() *work {
				l := seconds.leads()
				return &work{l, max(minSeconds, float32(4*l.jitter(1, 0.5)))}
			})
		}
	}
	ahead := func(member, row int) (total float32) {
		for _, get := range each {
			if get != nil && get().at(member, row) > get().threshold {
				total += get().at(member, row)
			}
		}
		return total
	}
	for i, get := range each {
		if get != nil && candidates[i] {
			compensated[i] += compensation(ahead, get().leads, minSeconds)
		}
	}
}

// compensatedInWaits is the seconds by which members are long in a column and short by as much in the waits.
func (g *grid) compensatedInWaits(columns []*phase, column int, waits []bool) (total float64) {
	for _, rows := range g.chunks() {
		long := columns[column].seconds.within(rows)
		waited := newMatrix(len(long), rows.count())
		for i, c := range columns {
			if waits[i] {
				waited.add(c.seconds.within(rows))
			}
		}
		total += compensation(long.leads().at, waited.leads(), float32(minLead*g.step))
	}
	return total
}

// compensation sums, over the rows, the largest lead in long that the same member makes up for in short, within a factor of two.
func compensation(long func(member, row int) float32, short leads, minSeconds float32) float64 {
	largest := make([]float32, len(short.less))
	short.values.eachBlock(func(from, to int) {
		for m, values := range short.values {
			for row := from; row < to; row++ {
				if behind := short.less[row] - values[row]; behind > minSeconds {
					if extra := long(m, row); extra > behind/2 && behind > extra/2 {
						largest[row] = max(largest[row], min(behind, extra))
					}
				}
			}
		}
	})
	return sum(largest)
}
