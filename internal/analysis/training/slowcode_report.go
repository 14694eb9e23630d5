package training

import (
	"fmt"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/words"
)

func (j *job) reportSlowCode(g *grid, sightings []sighting[slowCode]) {
	for _, own := range groupInOrder(sightings, func(s sighting[slowCode]) suspect { return s.measured.suspect }) {
		for _, e := range joinRecurring(g, own) {
			j.report(describeSlowCode(j, g, e))
		}
	}
}

func describeSlowCode(j *job, g *grid, e episode[slowCode]) finding.Finding {
	inSteps := e.cost
	beside := g.besideSteps(e.measured, e.ranks, e.covered, g.short || g.stillHolds(e.spells, e.ranks))
	e.cost += beside
	f, price := newFinding(j, g, finding.SlowCode, e)
	code, subject := e.measured, e.measured.span
	if code.someStages {
		price = "up to " + price
	}
	f.Phase = code.span
	if code.span == "" {
		f.SetLine(code.line.Function, code.line.Place())
		subject = code.line.String()
	}
	heldUp := words.Count(e.rows(), "step")
	if e.rows() == len(g.numbers) {
		heldUp = "every step"
	} else if 10*e.rows() >= 9*len(g.numbers) {
		heldUp = "nearly every step"
	}
	if len(f.Ranks) > 0 {
		subject += " on " + words.Numbered("rank", f.Ranks)
	}
	f.Summary = fmt.Sprintf("%s held up %s and cost %s.", subject, heldUp, price)
	f.Evidence = []string{
		fmt.Sprintf("It took about %s each time, in %s.", words.Seconds(inSteps/float64(e.rows())), g.someSteps(e.rows(), e.extent())),
	}
	switch code.scope {
	case oneCall:
		f.Evidence = append(f.Evidence, "That time is spread over the functions that it calls.")
	case wholeLoop:
		f.Evidence = append(f.Evidence, "That time is spread over the loop's lines, of which this one takes most. The budget lists the others.")
	}
	if beside >= e.cost/20 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("Of its cost, %s was in evaluations or after the last step.", words.Seconds(beside)))
	}
	if code.unsampled*float64(e.covered.count()) >= inSteps/10 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("No sample fell in phases that take another %s of a step, so it may cost more. "+
			"More steps would tell.", words.Seconds(code.unsampled)))
	}
	if code.someStages {
		f.Evidence = append(f.Evidence, "Not every pipeline stage runs it, so the bubble may hide some of that time. "+
			"`steplens diff` on a run without it would tell how much.")
	} else {
		g.predict(&f, e.covered, inSteps)
	}
	switch {
	case code.role == dialect.RoleGC:
		f.Cause = finding.CauseGC
		f.Summary = fmt.Sprintf("Python's garbage collector held up %s and cost %s.", heldUp, price)
		f.Advice = "Call gc.freeze() once the model and the data are loaded, or collect less often with gc.set_threshold()."
		sampled := g.profileIn(g.someOfRanks(e.ranks), e.covered)
		phase := samples.PhaseOf(code.span, code.role)
		if line, ok := sampled.lineBehind(secondsOf(sampled.in(phase)), nil, phase); ok {
			nameLine(&f, line, "that time")
			f.Advice = "If that line calls gc.collect(), take the call out of the loop. If not, " +
				"call gc.freeze() once the model and the data are loaded, or collect less often with gc.set_threshold()."
		}
	case code.loads:
		f.Kind = finding.InputBound
		f.Summary = fmt.Sprintf("Waiting for data from %s cost %s.", subject, price)
		if 2*e.rows() >= e.extent().count() {
			f.Cause = finding.CauseSteady
		}
		f.Advice = "Make batches ahead of time, and several at once, as a DataLoader with workers does."
	case code.span != "":
		f.Advice = "Run it less often, or on another thread. `steplens run` would name the line."
	case e.rows() == 1:
		f.Advice = "If training need not wait for it, move it to another thread or process."
	default:
		f.Advice = finding.AdviceOnCode
	}
	return f
}

// someOfRanks returns the members with those ranks, or a few of all members if ranks is nil.
func (g *grid) someOfRanks(ranks []int) []*member {
	if ranks == nil {
		return someOf(g.members())
	}
	accused, _ := g.accusedAndPeers(ranks)
	return accused
}

// besideSteps is the seconds that a suspect took in the evaluations among some rows, and after the job's last step if it went on until then.
func (g *grid) besideSteps(code slowCode, ranks []int, rows rowRange, toTheEnd bool) (seconds float64) {
	if code.span != "" || code.scope == wholeLoop {
		return 0
	}
	members := g.someOfRanks(ranks)
	for _, m := range members {
		evaluation := samples.PhaseOf("", dialect.RoleEvaluate)
		sites := g.profileIn([]*member{m}, rows).in(evaluation)
		if l := m.lives[len(m.lives)-1]; toTheEnd && l.current {
			after := l.Samples[len(windowsInSteps(l.Worker)):]
			sites = append(sites, profileOf(l.Worker, after).in("", evaluation)...)
		}
		seconds += secondsOf(code.among(sites)) / float64(len(members))
	}
	return seconds
}
