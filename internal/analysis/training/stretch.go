package training

import (
	"slices"

	"github.com/steplens/steplens/internal/support/parallel"
)

// A long run is cut into stretches. Peers are compared in each by itself, so
// that no fault is measured against the rest of the run, and the time taken is
// linear in the run's length. episodes.go joins what the stretches show.

const (
	// costFloor is the share of the steps' time below which slowness is not
	// reported. It guards against more false findings than any test does: at 2%,
	// several healthy runs in a hundred have one.
	costFloor = 0.03
	// A stretch is at least this long in both time and steps. A fault in a long run must cost costFloor of a stretch, which is a
	// minute and 15 steps, since nobody would act on less. A month has up to 1,300 stretches, and with fewer steps in each, some
	// healthy one would pass a test by chance.
	stretchSeconds = 2000
	stretchRows    = 500
	// stretchOdds is the chance of accusing a healthy rank in one stretch: about once in a hundred months. The floor does not
	// prevent that, since uneven batches or pauses can carry any rank over it.
	stretchOdds = 1e-5
)

// rowRange is a first and a last row.
type rowRange struct{ first, last int }

func (r rowRange) count() int { return r.last - r.first + 1 }

func (r rowRange) has(row int) bool { return r.first <= row && row <= r.last }

// shared counts the rows that two ranges both have.
func (r rowRange) shared(other rowRange) int {
	return max(0, min(r.last, other.last)-max(r.first, other.first)+1)
}

func (r rowRange) moved(by int) rowRange { return rowRange{r.first + by, r.last + by} }

// within returns the values in some rows, without copying them.
func within[T any](values []T, r rowRange) []T { return values[r.first : r.last+1 : r.last+1] }

func (g *grid) allRows() rowRange { return rowRange{0, len(g.numbers) - 1} }

// seconds is how long some rows took. It is zero for an empty range.
func (g *grid) seconds(r rowRange) float64 {
	if r.count() <= 0 {
		return 0
	}
	return g.elapsed[r.last+1] - g.elapsed[r.first]
}

// stretchLength is the seconds in a stretch of typical steps.
func (g *grid) stretchLength() float64 { return max(stretchSeconds, stretchRows*g.step) }

// cutStretches cuts from the first row on, so that finished stretches stay as they are while the run grows. A remainder of under
// half a stretch joins the one before it. No stretch spans a change of peers.
func (g *grid) cutStretches() (stretches []rowRange) {
	full := func(r rowRange, share float64) bool {
		return float64(r.count()) >= share*stretchRows && g.seconds(r) >= share*stretchSeconds
	}
	first := 0
	for _, end := range append(slices.Clone(g.regroupings), len(g.numbers)) {
		for row := first; row < end; row++ {
			if row == end-1 || full(rowRange{first, row}, 1) && full(rowRange{row + 1, end - 1}, 0.5) {
				stretches = append(stretches, rowRange{first, row})
				first = row + 1
			}
		}
	}
	return stretches
}

// inEachStretch searches the stretches in parallel, and returns the results in order. Each search sees the repairs made to the
// run so far, and its own repairs are then copied back to the run.
func inEachStretch[T any](run *grid, search func(*grid) T) []T {
	if run.stretches == nil {
		run.stretches = run.sliceStretches()
	}
	if len(run.stretches) == 1 && run.stretches[0] == run {
		return []T{search(run)}
	}
	results := make([]T, len(run.stretches))
	parallel.Each(len(results), func() func(int) {
		return func(i int) {
			run.stretches[i].refreshViews()
			results[i] = search(run.stretches[i])
		}
	})
	for _, stretch := range run.stretches {
		stretch.writeBack()
	}
	return results
}

func (g *grid) sliceStretches() (stretches []*grid) {
	ranges := g.cutStretches()
	if len(ranges) == 1 {
		return []*grid{g}
	}
	for _, rows := range ranges {
		if stretch := g.slice(rows); len(stretch.stages) > 0 && stretch.step > 0 {
			stretches = append(stretches, stretch)
		}
	}
	return stretches
}

// slice returns some rows as a grid of their own, with the ranks that ran then. It shares g's values.
func (g *grid) slice(rows rowRange) *grid {
	part := &grid{
		numbers: within(g.numbers, rows), length: within(g.length, rows), charged: within(g.charged, rows),
		elapsed: g.elapsed[rows.first : rows.last+2], total: g.seconds(rows), floor: g.floor,
		source: g, offset: g.offset + rows.first,
		follows: rows.first > 0, precedes: rows.last < len(g.numbers)-1,
	}
	part.step = median(part.length)
	for _, s := range g.stages {
		into := &stage{number: s.number, slowest: within(s.slowest, rows), source: s}
		for _, m := range s.members {
			if l, ok := m.lifeIn(rows.moved(g.offset)); ok {
				into.members = append(into.members, &member{
					rank: m.rank, host: l.Host, place: l.Place, lives: m.lives, stage: into, index: len(into.members), source: m,
				})
			}
		}
		if len(into.members) == 0 {
			continue
		}
		blank := func(phases []*phase) (blanks []*phase) {
			for _, p := range phases {
				blanks = append(blanks, &phase{Column: p.Column, scale: p.scale, hooked: p.hooked, seconds: make(matrix, len(into.members))})
			}
			return blanks
		}
		into.phases = blank(s.phases)
		into.waits = blank(s.waits)
		into.work = make(matrix, len(into.members))
		part.stages = append(part.stages, into)
	}
	part.refreshViews()
	return part
}

// refreshViews makes a slice's matrices refer to the present values of the grid that it was cut from.
func (g *grid) refreshViews() {
	rows := g.allRows().moved(g.offset - g.source.offset)
	for _, s := range g.stages {
		share := func(part, whole matrix) {
			for i, m := range s.members {
				part[i] = within(whole[m.source.index], rows)
			}
		}
		share(s.work, s.source.work)
		for i, p := range s.phases {
			share(p.seconds, s.source.phases[i].seconds)
		}
		for i, p := range s.waits {
			share(p.seconds, s.source.waits[i].seconds)
		}
	}
}

// lifeIn returns a life that a rank had in some of the run's rows, unless it was absent from most of them.
func (m *member) lifeIn(rows rowRange) (latest life, ok bool) {
	count := 0
	for _, l := range m.lives {
		if shared := min(l.extent.last, rows.last) - max(l.extent.first, rows.first) + 1; shared > 0 {
			latest = l
			count += shared
		}
	}
	return latest, 4*count >= rows.count()
}

// writeBack copies the repairs that were made to a slice into the grid that it was cut from.
func (g *grid) writeBack() {
	first := g.offset - g.source.offset
	for _, s := range g.stages {
		for _, m := range s.members {
			at := m.source.index
			copy(s.source.work[at][first:], s.work[m.index])
			for i, p := range s.phases {
				whole := s.source.phases[i]
				if values := p.seconds[m.index]; &values[0] != &whole.seconds[at][first] {
					copy(whole.ownOnce(at)[first:], values)
				}
			}
		}
	}
	// This frees the slice's own copies.
	g.refreshViews()
}

// ownOnce is like matrix.own, but copies a member's values only the first time. Otherwise a whole run would be copied again for
// each of its stretches.
func (p *phase) ownOnce(member int) []float32 {
	if p.owned == nil {
		p.owned = make([]bool, len(p.seconds))
	}
	if !p.owned[member] {
		p.owned[member] = true
		return p.seconds.own(member)
	}
	return p.seconds[member]
}

// costlyRange is rows of a stretch in which a fault lost at least costFloor of the time.
type costlyRange struct {
	rowRange
	// loss is the seconds lost, and enough says that they make a finding by themselves.
	loss   float64
	enough bool
}

// costlyRanges returns the ranges in which a loss matters: those that reach the floor, and those so near another stretch that the
// fault may go on there. A short run gives one range or none. Slack multiplies both the floor and costFloor.
func (g *grid) costlyRanges(losses []float64, slack float64) (ranges []costlyRange) {
	share, floor := slack*costFloor, slack*g.floor
	if g.short {
		if loss := sum(losses); loss >= floor {
			return []costlyRange{{g.allRows(), loss, true}}
		}
		return nil
	}
	// Edges are best placed halfway between no loss and one that matters.
	gains := make([]float64, len(losses))
	for row, loss := range losses {
		gains[row] = loss - share/2*g.length[row]
	}
	for _, r := range positiveRuns(gains) {
		loss := sum(within(losses, r))
		if loss >= share*g.seconds(r) && (loss >= floor || g.nearAnother(r, loss/share)) {
			ranges = append(ranges, costlyRange{r, loss, loss >= floor})
		}
	}
	return ranges
}

// nearAnother reports whether all of some rows are within the given seconds of the stretch before or after.
func (g *grid) nearAnother(r rowRange, seconds float64) bool {
	return g.follows && g.seconds(rowRange{0, r.last}) <= seconds ||
		g.precedes && g.seconds(rowRange{r.first, len(g.numbers) - 1}) <= seconds
}

func inAny(ranges []costlyRange, row int) bool {
	return slices.ContainsFunc(ranges, func(r costlyRange) bool { return r.has(row) })
}
