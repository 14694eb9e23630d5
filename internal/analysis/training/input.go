package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// dataWait is what is measured of a job that waits for data.
type dataWait struct {
	phase *phase
	// waited is the typical rank's seconds a step, and step the length of one.
	waited, step float64
	// atEpochStart says that it is the wait for each epoch's first batch, and steady that most steps waited.
	atEpochStart, steady bool
}

// findInputBound finds steps in which the typical rank waits for data. The
// cost is how much shorter those steps would have been without that wait. In a
// pipeline only some stages read data, and the one that waits most counts.
func (g *grid) findInputBound() (sightings []sighting[dataWait]) {
	var worst *stage
	var typical []float64
	for _, s := range g.stages {
		if data := s.dataPhases(); len(data) > 0 {
			if waited := sumOf(data, sampleIndexes(len(s.members), maxSampled)).medians(); worst == nil || sum(waited) > sum(typical) {
				worst, typical = s, waited
			}
		}
	}
	if worst == nil || len(g.numbers) < minRows {
		return nil
	}
	sightings = g.findSlowEpochStarts(worst, typical)
	ranges := g.starvedRanges(typical)
	if len(ranges) == 0 {
		return sightings
	}

	g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return st.phase.Role == dialect.RoleData && inAny(ranges, st.row) })
	main := worst.mainDataPhase()
	starved := g.overShare(typical)
	saved := worst.removeDataWaits(ranges)
	for _, r := range ranges {
		rows := float64(r.count())
		measured := dataWait{
			phase: main, waited: r.loss / rows, step: g.seconds(r.rowRange) / rows, steady: 2*countMarks(within(starved, r.rowRange)) >= r.count(),
		}
		sightings = append(sightings, newSighting(g, r, g.charge(saved, r.rowRange), measured))
	}
	return sightings
}

// findSlowEpochStarts finds the extra wait for each epoch's first batch. It takes that out of the stage, and out of typical,
// which has the typical rank's wait in each row.
func (g *grid) findSlowEpochStarts(s *stage, typical []float64) (sightings []sighting[dataWait]) {
	starts := g.signal(someOf(s.members), signalEpochStart, g.allRows())
	if starts == nil {
		return nil
	}
	loss := starts.medians()
	var usual []float64
	for row, seconds := range loss {
		if seconds == 0 {
			usual = append(usual, typical[row])
		}
	}
	if len(usual) == 0 {
		usual = []float64{0}
	}
	base := median(usual)
	for row := range loss {
		loss[row] = max(0, min(loss[row], typical[row]-base))
	}
	for _, r := range g.sharedRanges(loss, 1) {
		seen := newSighting(g, r, g.charge(loss, r.rowRange), dataWait{phase: s.mainDataPhase(), atEpochStart: true})
		seen.spells = g.spellsIn(r.rowRange, g.overShare(loss))
		sightings = append(sightings, seen)
		left := slices.Clone(loss)
		for _, p := range s.dataPhases() {
			had := p.seconds.medians()
			s.subtract(p, left, r.rowRange)
			for row := range left {
				left[row] = max(0, left[row]-had[row])
			}
		}
		for row := r.first; row <= r.last; row++ {
			typical[row] -= loss[row]
		}
		g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return st.phase.Role == dialect.RoleData && r.has(st.row) && loss[st.row] > 0 })
	}
	return sightings
}

func (s *stage) mainDataPhase() *phase {
	return slices.MaxFunc(s.dataPhases(), func(a, b *phase) int { return cmp.Compare(sum(a.seconds.mean()), sum(b.seconds.mean())) })
}

// starvedRanges returns the rows in which waiting for data is over its share.
func (g *grid) starvedRanges(waited []float64) (ranges []costlyRange) {
	marks := g.overShare(waited)
	for _, r := range g.runsOverShare(waited) {
		// One slow batch, as at the start of an epoch, does not make a job input-bound.
		loss := sum(within(waited, r))
		starved := countMarks(within(marks, r))
		if starved >= minRows && (loss >= g.floor || g.nearAnother(r, loss/sharedLoss)) {
			ranges = append(ranges, costlyRange{r, loss, loss >= g.floor})
		}
	}
	return ranges
}

// removeDataWaits takes the wait for data out of some ranges, and returns how much shorter each of their rows would have been.
func (s *stage) removeDataWaits(ranges []costlyRange) []float64 {
	saved := s.work.largest()
	for _, p := range s.dataPhases() {
		// These rows get the usual wait and not zero, or the later search for a slowdown would find a jump at their edge.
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
	for _, alike := range groupInOrder(sightings, func(s sighting[dataWait]) bool { return s.measured.atEpochStart }) {
		for _, e := range joinRecurring(g, alike) {
			f, price := newFinding(j, g, finding.InputBound, e)
			f.Phase = e.measured.phase.Name
			if e.measured.atEpochStart {
				describeEpochStarts(&f, g, e, price)
			} else {
				describeDataWaits(&f, g, e, price)
			}
			j.reportLoss(g, e.covered, f)
		}
	}
}

func describeEpochStarts(f *finding.Finding, g *grid, e episode[dataWait], price string) {
	f.Cause = finding.CauseEpochStart
	f.Summary = fmt.Sprintf("Waiting for data at the start of each epoch cost %s.", price)
	f.Evidence = []string{fmt.Sprintf("An epoch began in %s, and its first batch took about %s longer than the rest.",
		g.someSteps(e.rows(), e.extent()), words.Seconds(e.cost/float64(e.rows())))}
	f.Advice = "Keep the loader's workers from one epoch to the next, with persistent_workers=True, and open files once and not for each epoch."
}

func describeDataWaits(f *finding.Finding, g *grid, e episode[dataWait], price string) {
	waited := e.mean(func(m dataWait) (float64, bool) { return m.waited, true })
	step := e.mean(func(m dataWait) (float64, bool) { return m.step, true })
	subject := "the typical rank"
	members := someOf(g.members())
	if len(members) == 1 {
		subject = "the job"
	}
	f.Summary = fmt.Sprintf("Waiting for data cost %s.", price)
	f.Evidence = []string{fmt.Sprintf("In %s %s spent %s of each step, or %s, in %s.",
		g.someSteps(e.rows(), e.extent()), subject, words.Seconds(waited), words.Percent(waited/step), e.measured.phase.title())}
	f.Advice = finding.AdviceOnData
	if e.measured.steady {
		f.Cause = finding.CauseSteady
	} else {
		f.Evidence = append(f.Evidence, "Most of that was in a few long waits.")
	}
	if line, ok := g.profileIn(members, e.extent()).mainLine(e.measured.phase.sampledAs()); ok {
		nameLine(f, line, "that")
	}
}

func (s *stage) dataPhases() []*phase {
	return slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool { return p.Role != dialect.RoleData })
}
