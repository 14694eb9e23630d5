package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// inputShare is the part of a step above which waiting for data is a finding.
const inputShare = 0.1

// dataWait is what is measured of a job that waits for data.
type dataWait struct {
	phase *phase
	// waited is the typical rank's seconds a step, and step the length of one.
	waited, step float64
}

// findInputBound finds steps in which the typical rank waits for data. The
// cost is how much shorter those steps would have been without that wait. In a
// pipeline only some stages read data, and the one that waits most counts.
func (g *grid) findInputBound() (sightings []sighting[dataWait]) {
	var worst *stage
	var typical []float64
	for _, s := range g.stages {
		if data := s.dataPhases(); len(data) > 0 {
			if waited := sumOf(data, spread(len(s.members), maxSampled)).medians(); worst == nil || sum(waited) > sum(typical) {
				worst, typical = s, waited
			}
		}
	}
	if worst == nil || len(g.numbers) < minRows {
		return nil
	}
	ranges := g.starvedRanges(typical)
	if len(ranges) == 0 {
		return nil
	}

	g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return st.phase.Role == dialect.RoleData && inAny(ranges, st.row) })
	data := worst.dataPhases()
	main := slices.MaxFunc(data, func(a, b *phase) int { return cmp.Compare(sum(a.seconds.mean()), sum(b.seconds.mean())) })
	saved := worst.feed(ranges)
	for _, r := range ranges {
		rows := float64(r.count())
		sightings = append(sightings, newSighting(g, r, g.charge(saved, r.rowRange), dataWait{main, r.loss / rows, g.seconds(r.rowRange) / rows}))
	}
	return sightings
}

// starvedRanges returns the rows in which waiting for data is over its share.
func (g *grid) starvedRanges(waited []float64) (ranges []costlyRange) {
	excess := make([]float64, len(waited))
	for row := range waited {
		excess[row] = waited[row] - inputShare*g.length[row]
	}
	for _, r := range positiveRuns(excess) {
		// One slow batch, as at the start of an epoch, does not make a job input-bound.
		starved := 0
		for _, e := range within(excess, r) {
			if e > 0 {
				starved++
			}
		}
		loss := sum(within(waited, r))
		if starved >= minRows && (loss >= g.floor || g.nearAnother(r, loss/inputShare)) {
			ranges = append(ranges, costlyRange{r, loss, loss >= g.floor})
		}
	}
	return ranges
}

// feed takes the wait for data out of some ranges, and returns how much shorter each of their rows would have been.
func (s *stage) feed(ranges []costlyRange) []float64 {
	saved := s.work.largest()
	for _, p := range s.dataPhases() {
		// The slowdown that is sought next must not see the step between these rows and the rest.
		var outside []float64
		for row, typical := range p.seconds.medians() {
			if !inAny(ranges, row) {
				outside = append(outside, typical)
			}
		}
		usual := float32(0)
		if len(outside) > 0 {
			usual = float32(median(outside))
		}
		for i := range p.seconds {
			values := p.seconds.own(i)
			for _, r := range ranges {
				for row := r.first; row <= r.last; row++ {
					s.work[i][row] += usual - values[row]
					values[row] = usual
				}
			}
		}
		for row := range saved {
			saved[row] += float64(usual)
		}
	}
	for row, after := range s.work.largest() {
		saved[row] -= after
	}
	return saved
}

func (j *job) reportInputBound(g *grid, sightings []sighting[dataWait]) {
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.InputBound, e)
		waited := e.mean(func(m dataWait) (float64, bool) { return m.waited, true })
		step := e.mean(func(m dataWait) (float64, bool) { return m.step, true })
		f.Phase = e.measured.phase.Name
		f.Summary = fmt.Sprintf("Waiting for data cost %s.", price)
		f.Evidence = []string{fmt.Sprintf("In %s the typical rank spent %s of each step, or %s, in %s.",
			g.someSteps(e.rows(), e.extent()), words.Seconds(waited), words.Percent(waited/step), e.measured.phase.title())}
		f.Advice = "Give the loader more workers and prefetching, move decoding or tokenizing ahead of time, or read from faster storage."
		j.report(f)
	}
}

func (s *stage) dataPhases() []*phase {
	return slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool { return p.Role != dialect.RoleData })
}
