package training

import (
	"cmp"
	"slices"
)

// sharedLoss is the part of the time in steps from which a loss that all ranks share is a finding.
const sharedLoss = 0.1

// minSpell is how many steps a loss must hold up in a short run, if it takes less than sharedLoss of the whole. Fewer could be a
// passing disturbance of the machine.
const minSpell = 10

// overShare marks the rows in which a loss takes more than sharedLoss of the step.
func (g *grid) overShare(loss []float64) []bool {
	marks := make([]bool, len(loss))
	for row, seconds := range loss {
		marks[row] = seconds > sharedLoss*g.length[row]
	}
	return marks
}

// runsOverShare returns the runs of rows in which a loss takes more than sharedLoss of the time, over the whole run of rows.
func (g *grid) runsOverShare(loss []float64) []rowRange {
	excess := make([]float64, len(loss))
	for row := range loss {
		excess[row] = loss[row] - sharedLoss*g.length[row]
	}
	return positiveRuns(excess)
}

// sharedRanges returns the ranges of rows in which a loss takes sharedLoss of the time, and holds up at least minHeldUp steps.
// The loss may come in every step, or be large in a few.
//
// A caller that passes minRows vouches that a passing disturbance cannot cause its kind of loss, so minSpell does not apply.
func (g *grid) sharedRanges(loss []float64, minHeldUp int) (ranges []costlyRange) {
	marks, total := g.overShare(loss), sum(loss)
	overall := total >= sharedLoss*g.total && countMarks(marks) >= minHeldUp
	if overall && g.short {
		return []costlyRange{{g.allRows(), total, true}}
	}
	for _, r := range g.runsOverShare(loss) {
		lost := sum(within(loss, r))
		heldUp := countMarks(within(marks, r))
		lasts := heldUp >= minSpell || heldUp >= minRows && (minHeldUp >= minRows || !g.short) ||
			!g.short && heldUp >= minHeldUp && lost >= sharedLoss*g.total
		if lasts && (lost >= g.floor || g.nearAnother(r, lost/sharedLoss)) {
			ranges = append(ranges, costlyRange{r, lost, lost >= g.floor})
		}
	}
	// Spikes can take sharedLoss of a stretch although no single run of rows has enough of them.
	if overall {
		var found float64
		for _, r := range ranges {
			found += r.loss
		}
		if found < total/2 {
			return []costlyRange{{g.allRows(), total, true}}
		}
	}
	return ranges
}

// maxLookBack is how many earlier stretches a first spike is weighed against. Against a longer past, no spike would be large
// enough.
const maxLookBack = 10

// joinRecurring is joinSightings for a loss that may come in spikes further apart than a stretch. Each
// of those is weighed against the time since the one before, and a series of them is one episode.
func joinRecurring[E any](g *grid, sightings []sighting[E]) (episodes []episode[E]) {
	var series []episode[E]
	since := 0
	all := joinSightings(g, sightings)
	slices.SortStableFunc(all, func(a, b episode[E]) int { return cmp.Compare(a.extent().last, b.extent().last) })
	for _, e := range all {
		if g.short || e.rows() >= minRows {
			episodes = append(episodes, e)
			continue
		}
		last := e.extent().last
		earliest, _ := slices.BinarySearch(g.elapsed, g.elapsed[last]-maxLookBack*g.stretchLength())
		e.covered = rowRange{max(since, earliest), last}
		e.cycle = g.seconds(e.covered)
		since = last + 1
		switch {
		case e.loss < sharedLoss*e.cycle:
		case len(series) > 0 && series[len(series)-1].covered.last+1 == e.covered.first:
			series[len(series)-1] = series[len(series)-1].followedBy(e)
			series[len(series)-1].cycle = e.cycle
		default:
			series = append(series, e)
		}
	}
	return append(episodes, series...)
}
