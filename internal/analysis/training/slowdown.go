package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// slowerSteps is what is measured of a slowdown, in seconds a step.
type slowerSteps struct {
	shift
	before, after float64
	// cost is that of all its rows.
	cost float64
	// phase rose most, by phaseRise, or is nil. Waits says that ranks wait in it.
	phase     *phase
	phaseRise float64
	waits     bool
}

// findSlowdown reports that all ranks got slower. The cost is each later
// step's excess over the earlier median, less what other findings explain.
func (j *job) findSlowdown(g *grid) {
	// Work is the typical rank's work. Paced is the step's length without what its slowest rank added. Unexplained is the step's
	// length without what findings have been charged.
	work := make([]float64, len(g.numbers))
	paced := slices.Clone(g.length)
	length, unexplained := slices.Clone(g.length), slices.Clone(g.length)
	for _, s := range g.stages {
		for row, typical := range s.work.medians() {
			work[row] += typical
			paced[row] = min(paced[row], g.length[row]-(s.slowest[row]-typical))
		}
	}
	for row, charged := range g.charged {
		unexplained[row] -= charged
	}

	var sightings []sighting[slowerSteps]
	level := func(change shift) {
		for _, series := range [][]float64{work, paced, length, unexplained} {
			change.removeFrom(series)
		}
	}
	take := func(change shift, floor float64, inWork bool) bool {
		before := change.before(length)
		rise := change.rise(length)
		cost := min(change.excess(unexplained), change.excess(length))
		// A few long steps add to the excess too, but leave the median step as it was.
		if rise < minRise/2*before || cost < max(floor, costFloor*g.seconds(change.rowRange)) || !inWork && !j.standsOut(g, change, paced) {
			return false
		}
		// Steps that do more may take longer, and only the rest is a loss.
		if more := g.workGrowth(change.rowRange, change.baseline()) - 1; more > 0 {
			rows := float64(change.count())
			cost = max(cost-more*before*rows, min(cost, g.riseBesidePasses(change, more)*rows))
			if cost < max(floor, minRise*g.seconds(change.rowRange)) {
				level(change)
				return true
			}
		}
		if g.leftByProfiler(change, before, rise) {
			j.hint("Steps took %s longer once `--profile` had run, or %s in all, and the GPU waited for the host meanwhile. "+
				"PyTorch's profiler leaves launches slower, so that is not held against the job.", words.Seconds(rise), words.Seconds(cost))
			level(change)
			return true
		}
		measured := slowerSteps{shift: change, before: before, after: before + rise, cost: cost}
		if change.gradual {
			measured.after = median(g.length[len(g.length)-minLasting:])
		}
		if main, phaseRise, waits := g.slowestToRise(change, inWork); phaseRise >= rise/10 {
			measured.phase, measured.phaseRise, measured.waits = main, phaseRise, waits
		}
		sightings = append(sightings, newSighting(g, costlyRange{change.rowRange, cost, cost >= g.floor}, cost, measured))
		level(change)
		return true
	}
	// If no wait was found among several ranks, it is hidden in the work.
	if len(g.stages[0].members) == 1 || len(g.stages[0].waits) > 0 {
		g.eachShift(work, func(change shift, floor float64) bool { return take(change, floor, true) })
	}
	if len(sightings) == 0 || !g.short {
		g.eachShift(paced, func(change shift, floor float64) bool { return take(change, floor, false) })
	}
	for _, e := range joinSightings(g, sightings) {
		j.reportSlowdown(g, e)
	}
}

func (j *job) reportSlowdown(g *grid, e episode[slowerSteps]) {
	f, price := newFinding(j, g, finding.Slowdown, e)
	main := e.measured
	before, after := words.Seconds(main.before), words.Seconds(main.after)
	subject := "All ranks were"
	if len(g.members()) == 1 {
		subject = "The job was"
	}
	f.Summary = fmt.Sprintf("%s slower in %s, which cost %s.", subject, g.someSteps(e.rows(), e.extent()), price)
	// What the hook has measured is not offered as a guess.
	guesses := "the size of the batches, recompiling, the hardware's clocks, or other work on the host"
	if g.members()[0].lives[0].Hooked() {
		guesses = "what is in the batches, the job's settings, or the hardware's clocks"
	}
	f.Advice = fmt.Sprintf("The data does not show why. Look for what changed at that step: %s.", guesses)
	switch {
	case main.gradual:
		f.Summary = fmt.Sprintf("Steps grew steadily slower from step %d on, which cost %s.", f.Steps[0], price)
		f.Evidence = []string{fmt.Sprintf("A step took %s at first and %s at the end.", before, after)}
	case main.reference.first > main.first:
		f.Evidence = []string{fmt.Sprintf("The median step took %s then, and %s afterwards.", after, before)}
		f.Advice = fmt.Sprintf("The data does not show why. Look for what changed when it ended: caches that had filled, %s.", guesses)
	default:
		f.Evidence = []string{fmt.Sprintf("The median step went from %s to %s.", before, after)}
	}
	if main.phase != nil {
		f.Phase = main.phase.Name
		f.Evidence = append(f.Evidence, fmt.Sprintf("The largest rise, %s a step, is in %s.", words.Seconds(main.phaseRise), main.phase.title()))
		switch {
		case main.phase.Role == dialect.RoleGC && 2*main.phaseRise*float64(main.count()) >= main.cost:
			f.Cause = finding.CauseGC
			f.Advice = "That is Python's garbage collector, which takes longer the more objects are kept. Look for what keeps them."
		case main.waits:
			f.Advice = "Ranks wait for each other there, so the cause is the network, or work within that span, perhaps on one rank only."
		case main.phase.Role == dialect.RoleData:
			f.Advice = "Check the storage, and what the loader began to read at that step."
		case main.gradual:
			f.Advice = "Look for something there that grows with the steps, such as a list that is kept."
		}
	}
	g.explainSlowdown(&f, main, main.rowRange, main.baseline())
	j.reportLoss(g, e.covered, f)
}

// maxProfilerRise is the most that a profiler is taken to leave behind, as a share of a step. That is twice what was measured.
const maxProfilerRise = 0.5

// leftByProfiler reports whether a rise began when the hook's profiler stopped, lasted, and is in the host's launches. The
// profiler's library stays attached to CUDA, which shows in a job that is bound by those.
func (g *grid) leftByProfiler(change shift, before, rise float64) bool {
	if change.gradual || change.last < len(g.numbers)-1 || rise > maxProfilerRise*before {
		return false
	}
	members := someOf(g.busiestStage().members)
	profiled := false
	// Noise may put the start of a rise a row early, or some rows late.
	near := rowRange{max(0, change.first-minLasting), change.first + 1}
	g.eachLife(members[0], near, func(l life, from, to int) {
		profiled = profiled || slices.ContainsFunc(l.Steps[max(from, 1):to], func(s steps.Step) bool { return s.WarmUp })
	})
	return profiled && g.signalRise(members, steps.SignalIdle, change.rowRange, change.reference) >= rise/2 &&
		g.signalRise(members, signalCPUWait, change.rowRange, change.reference) < rise/2 && !g.risesOutsidePasses(change, rise)
}

// risesOutsidePasses reports whether half of a rise is in one phase that launches nothing, such as the wait for data.
func (g *grid) risesOutsidePasses(change shift, rise float64) bool {
	main, phaseRise, _ := g.slowestToRise(change, true)
	return main != nil && phaseRise >= rise/2 && !main.Role.IsPassOrOptimizer()
}

// riseBesidePasses is the seconds a step by which the phases other than passes and data rose beyond a share of themselves.
func (g *grid) riseBesidePasses(change shift, share float64) (seconds float64) {
	for _, p := range g.busiestStage().phases {
		growsWithBatch := p.Role.IsPass() || p.Role == dialect.RolePasses || p.Role == dialect.RoleData
		mayHidePasses := !p.hooked && (p.Role == dialect.RoleStep || p.Role == dialect.RoleWork)
		if !growsWithBatch && !mayHidePasses {
			before, rise := change.levels(p.seconds, matrix.medians)
			seconds += max(0, rise-share*before)
		}
	}
	return seconds
}

// standsOut reports whether a rise outside the work is worth reporting. It must be well beyond noise, since the time of
// collectives varies with the load on the network and the host. It must also not be what a straggler was already charged for.
func (j *job) standsOut(g *grid, change shift, paced []float64) bool {
	first := g.numbers[change.first]
	rise := change.rise(paced)
	for _, f := range j.Findings {
		if f.Kind == finding.Straggler && max(f.Steps[0]-first, first-f.Steps[0]) <= 2 && change.excess(paced) < f.CostSeconds {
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
func (g *grid) slowestToRise(change shift, onlyWork bool) (main *phase, largest float64, waits bool) {
	for _, s := range g.stages {
		for _, p := range s.phases {
			if _, rise := change.levels(p.seconds, matrix.medians); p.scale*rise > largest {
				main, largest, waits = p, p.scale*rise, false
			}
		}
		for i := 0; !onlyWork && i < len(s.waits); i++ {
			if _, rise := change.levels(s.waits[i].seconds, matrix.smallest); rise > largest {
				main, largest, waits = s.waits[i], rise, true
			}
		}
	}
	return main, largest, waits
}
