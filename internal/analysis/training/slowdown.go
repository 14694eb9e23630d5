package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// findSlowdown reports that all ranks got slower. The cost is each later
// step's excess over the earlier median, less what other findings explain.
func (j *job) findSlowdown() {
	g := j.grid
	rows := len(g.numbers)
	// work is the typical rank's, and paced the step without what its slowest rank added.
	work, paced, unexplained := make([]float64, rows), slices.Clone(g.length), slices.Clone(g.length)
	for _, s := range g.stages {
		for row, typical := range s.work.typical(nil) {
			work[row] += typical
			paced[row] = min(paced[row], g.length[row]-(s.slowest[row]-typical))
		}
	}
	for row, charged := range g.charged {
		unexplained[row] -= charged
	}
	costOf := func(s shift) float64 {
		// A few long steps add to the excess too, but leave the median step as it was.
		if s.rise(g.length) < leastRise/2*s.before(g.length) {
			return 0
		}
		return min(s.excess(unexplained), s.excess(g.length))
	}

	change, inWork := findShift(work)
	// If no wait was found among several ranks, it is hidden in the work.
	waitsUnseen := len(g.stages[0].members) > 1 && len(g.stages[0].waits) == 0
	if inWork = inWork && !waitsUnseen && costOf(change) >= g.floor(); !inWork {
		var ok bool
		if change, ok = findShift(paced); !ok || costOf(change) < g.floor() || !j.standsOut(change, paced) {
			return
		}
	}

	cost := costOf(change)
	f := finding.Finding{Kind: finding.Slowdown, CostSeconds: cost, Steps: g.stepsOf(change.first, change.last)}
	before, when := change.before(g.length), words.Steps(f.Steps[0], f.Steps[1])
	if change.gradual {
		f.Summary = fmt.Sprintf("Steps grew steadily slower from step %d on, which cost %s.", f.Steps[0], j.price(cost))
		f.Evidence = []string{fmt.Sprintf("A step took %s at first and %s at the end.",
			words.Seconds(before), words.Seconds(median(g.length[rows-fewestLasting:])))}
	} else {
		f.Summary = fmt.Sprintf("All ranks were slower in %s, which cost %s.", when, j.price(cost))
		f.Evidence = []string{fmt.Sprintf("The median step went from %s to %s.", words.Seconds(before), words.Seconds(before+change.rise(g.length)))}
	}
	f.Advice = "Look for what changed at that step: the batch size or sequence length, recompiling, or throttled GPUs."
	if main, rise, waits := g.slowestToRise(change, inWork); main != nil && rise >= change.rise(g.length)/10 {
		f.Phase = main.Name
		f.Evidence = append(f.Evidence, fmt.Sprintf("The largest rise, %s a step, is in %s.", words.Seconds(rise), main.title()))
		switch {
		case waits:
			f.Advice = "Ranks wait for each other there, so the cause is the network, or work within that span, perhaps on one rank only."
		case main.Role == dialect.RoleData:
			f.Advice = "Check the storage, and what the loader began to read at that step."
		case change.gradual:
			f.Advice = "Look for something that grows: memory and its collection, a list that is kept, or the length of sequences."
		}
	}
	j.report(f)
}

// standsOut reports whether a rise outside the work is one to report. The time
// of collectives wanders with the load on the network and the host, and
// whatever a straggler loses within a wait is already laid at its door.
func (j *job) standsOut(change shift, paced []float64) bool {
	steps := j.grid.stepsOf(change.first, change.last)
	rise := change.rise(paced)
	for _, f := range j.Findings {
		if f.Kind == finding.Straggler && max(f.Steps[0]-steps[0], steps[0]-f.Steps[0]) <= 2 && change.excess(paced) < f.CostSeconds {
			return false
		}
	}
	if change.gradual {
		rise *= 1.5
	}
	return rise >= 3*change.noise || rise >= 0.15*change.before(paced)
}

// slowestToRise returns the phase that rose most, and whether ranks wait in it.
// A wait's own time is that of the rank that waits least.
func (g *grid) slowestToRise(change shift, onlyWork bool) (main *phase, most float64, waits bool) {
	for _, s := range g.stages {
		for _, p := range s.phases {
			if rise := p.scale * change.rise(p.seconds.typical(nil)); rise > most {
				main, most, waits = p, rise, false
			}
		}
		for i := 0; !onlyWork && i < len(s.waits); i++ {
			if rise := change.rise(s.waits[i].seconds.smallest()); rise > most {
				main, most, waits = s.waits[i], rise, true
			}
		}
	}
	return main, most, waits
}
