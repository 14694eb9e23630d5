package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/support/words"
)

// sighting is a fault as one stretch shows it. E holds what was measured for the evidence, which differs by kind.
type sighting[E any] struct {
	// spells are the runs of rows in which it showed, in order and as rows of the whole run. There is at least one.
	spells []rowRange
	// covered is all the rows that its cost is from.
	covered rowRange
	// ranks are in ascending order, and nil for a kind that accuses nobody.
	ranks []int
	host  string
	// loss and enough are copied from its costlyRange. Cost is less than loss if another fault shares the loss.
	loss, cost float64
	enough     bool
	measured   E
}

// newSighting is for a fault that shows in all the rows of a range.
func newSighting[E any](g *grid, r costlyRange, cost float64, measured E) sighting[E] {
	return sighting[E]{
		spells: []rowRange{r.moved(g.offset)}, covered: r.moved(g.offset), loss: r.loss, enough: r.enough, cost: cost, measured: measured,
	}
}

// spellsIn returns the runs of marked rows within a range of a stretch, as rows of the run.
func (g *grid) spellsIn(r rowRange, marks []bool) (spells []rowRange) {
	for row := r.first; row <= r.last; row++ {
		switch {
		case !marks[row]:
		case row > r.first && marks[row-1]:
			spells[len(spells)-1].last++
		default:
			spells = append(spells, rowRange{row, row}.moved(g.offset))
		}
	}
	return spells
}

func (s sighting[E]) extent() rowRange {
	return rowRange{s.spells[0].first, s.spells[len(s.spells)-1].last}
}

// rows counts the rows in which the fault showed.
func (s sighting[E]) rows() (count int) {
	for _, spell := range s.spells {
		count += spell.count()
	}
	return count
}

// episode is one fault from its beginning to its end, and becomes one finding. The embedded sighting sums its parts, and has the
// measurements of the costliest.
type episode[E any] struct {
	sighting[E]
	parts []sighting[E]
	// cycle is set for a fault that comes in spikes far apart. It is the seconds between the last two.
	cycle float64
}

// mean averages a measure over the rows of the parts that have it.
func (e episode[E]) mean(measure func(E) (value float64, ok bool)) float64 {
	var total, rows float64
	for _, part := range e.parts {
		if value, ok := measure(part.measured); ok {
			total += value * float64(part.rows())
			rows += float64(part.rows())
		}
	}
	return total / rows
}

// joinSightings makes episodes of the sightings of one kind, and returns those that are worth a finding.
func joinSightings[E any](g *grid, sightings []sighting[E]) (episodes []episode[E]) {
	slices.SortStableFunc(sightings, func(a, b sighting[E]) int { return cmp.Compare(a.spells[0].first, b.spells[0].first) })
	var open, closed []episode[E]
	for _, s := range sightings {
		open = slices.DeleteFunc(open, func(e episode[E]) bool {
			over := g.seconds(rowRange{e.extent().last + 1, s.extent().first - 1}) > g.stretchLength()
			if over {
				closed = append(closed, e)
			}
			return over
		})
		latest := episode[E]{sighting: s, parts: []sighting[E]{s}}
		latest.spells = slices.Clone(s.spells)
		for i := len(open) - 1; i >= 0; i-- {
			if open[i].goesOnIn(g, latest) {
				latest = open[i].followedBy(latest)
				open = slices.Delete(open, i, i+1)
			}
		}
		open = append(open, latest)
	}
	for _, e := range append(closed, open...) {
		if e.enough || e.loss >= max(g.floor, costFloor*g.seconds(e.extent())) {
			episodes = append(episodes, e.summarized())
		}
	}
	return episodes
}

// goesOnIn reports whether a later episode is the same fault. The smaller of the two must be
// large enough for the gap between them, so that a stray blip does not move a fault's edge.
func (e episode[E]) goesOnIn(g *grid, later episode[E]) bool {
	gap := rowRange{e.extent().last + 1, later.extent().first - 1}
	if gap.count() < 0 || e.host != later.host && e.host != "" && later.host != "" {
		return false
	}
	// A borderline rank of a slow host is named in one stretch and not in the next.
	shared := 0
	for _, rank := range later.ranks {
		if _, found := slices.BinarySearch(e.ranks, rank); found {
			shared++
		}
	}
	alike := len(e.ranks) == 0 || 2*shared > max(len(e.ranks), len(later.ranks))
	return alike && costFloor/2*g.seconds(gap) <= min(e.loss, later.loss)
}

func (e episode[E]) followedBy(later episode[E]) episode[E] {
	e.spells = append(e.spells, later.spells...)
	e.parts = append(e.parts, later.parts...)
	e.loss += later.loss
	e.cost += later.cost
	e.enough = e.enough || later.enough
	e.ranks, e.host = later.ranks, later.host
	e.covered = rowRange{min(e.covered.first, later.covered.first), max(e.covered.last, later.covered.last)}
	return e
}

// summarized takes the measurements from the costliest part, and names the ranks that were accused for at least half of the loss.
func (e episode[E]) summarized() episode[E] {
	e.measured = slices.MaxFunc(e.parts, func(a, b sighting[E]) int { return cmp.Compare(a.cost, b.cost) }).measured
	losses := map[int]float64{}
	for _, part := range e.parts {
		for _, rank := range part.ranks {
			losses[rank] += part.loss
		}
		if part.host != e.host {
			e.host = ""
		}
	}
	var ranks []int
	for rank, loss := range losses {
		if 2*loss >= e.loss {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	if len(ranks) > 0 {
		e.ranks = ranks
	}
	return e
}

// newFinding fills in all of an episode's finding but its phase and its sentences, and returns its price for the summary.
func newFinding[E any](j *job, g *grid, kind finding.Kind, e episode[E]) (f finding.Finding, price string) {
	rows := e.extent()
	f = finding.Finding{Kind: kind, CostSeconds: e.cost, Ranks: e.ranks, Host: e.host, Steps: g.stepsOf(rows.first, rows.last)}
	f.Began, f.Ended = g.timesOf(rows, e.ranks)
	f.Ongoing = g.stillHolds(e.spells, e.ranks)
	if e.cycle > 0 {
		f.Ongoing = !g.superseded && g.seconds(rowRange{rows.last + 1, len(g.numbers) - 1}) <= quietGaps*e.cycle
		rows = e.covered
	}
	if lasted := g.seconds(rows); j.grid.total > j.grid.stretchLength() && lasted < j.grid.total/2 {
		return f, priceInStretch(e.cost, lasted, j.sampled)
	}
	return f, j.price(e.cost)
}

// reportLoss reports a finding whose cost is from some rows.
func (j *job) reportLoss(g *grid, rows rowRange, f finding.Finding) {
	g.predict(&f, rows, f.CostSeconds)
	j.report(f)
}

// predict adds to a finding the mean that a step in some rows would take without their cost.
func (g *grid) predict(f *finding.Finding, rows rowRange, cost float64) {
	if took, count := g.seconds(rows), float64(rows.count()); took > cost {
		f.Predict((took-cost)/count, took/count)
	}
}

// priceInStretch writes a cost with its share of the time that a fault lasted, for a run that is mostly something else.
func priceInStretch(cost, lasted float64, sampled bool) string {
	if sampled {
		return priceOf(cost, lasted, "the traced steps while it lasted")
	}
	return priceOf(cost, lasted, fmt.Sprintf("the %s that it lasted", words.Seconds(lasted)))
}
