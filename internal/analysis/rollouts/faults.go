package rollouts

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/incident"
	"github.com/steplens/steplens/internal/runs"
	table "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Each detector finds the batches in which its symptom showed. This file groups them into faults, one for each finding, and
// says whether each still holds. It counts steps by their ordinals, which follow the order of time, because a job that
// restarts uses its steps' numbers again. A step's evaluation has the step's ordinal.

// stepTotals sums up the steps before one.
type stepTotals struct {
	// secondsBefore is their rollout time.
	secondsBefore  float64
	attemptsBefore int
	// settledBefore counts those in which every rollout has ended or is stuck.
	settledBefore int
}

// judgedSteps is the length of an ordinary run. In a longer one, a fault is set against its own steps, or that many around it.
const judgedSteps = 100

func byStart(x, y *batch) int { return cmp.Compare(x.start, y.start) }

// orderSteps sets each batch's ordinal, and fills in the totals.
func (a *analysis) orderSteps() {
	a.totals = []stepTotals{{}}
	var previous *batch
	for _, b := range slices.SortedStableFunc(slices.Values(a.batches), byStart) {
		stray := b.step == unknown.Int && a.batches[len(a.batches)-1].step != unknown.Int
		if previous == nil || !stray && (b.step != previous.step || b.step == unknown.Int) {
			next := a.totals[len(a.totals)-1]
			// A rollout sends nothing before its first span ends, so the newest step can look finished when it is only smaller.
			partial := previous != nil && b.last >= a.End-exportLag && len(b.entries) < len(previous.entries)
			if !b.open && !partial && !a.mayYetEnd(b) {
				next.settledBefore++
			}
			a.totals = append(a.totals, next)
			previous = b
		}
		b.ordinal = len(a.totals) - 2
		a.totals[b.ordinal+1].attemptsBefore += len(b.entries)
		if b.compared {
			a.totals[b.ordinal+1].secondsBefore += a.timeOf(b)
		}
	}
}

// mayYetEnd reports whether a batch that later ones have overtaken has rollouts whose fate is not known.
func (a *analysis) mayYetEnd(b *batch) bool {
	return len(b.ends) < len(b.entries) && a.End-b.last <= stuckFactor*a.longest
}

// settled reports whether all rollouts of a batch's step have ended or are stuck.
func (a *analysis) settled(b *batch) bool {
	return a.totals[b.ordinal+1].settledBefore > a.totals[b.ordinal].settledBefore
}

func (a *analysis) stepCount() int { return len(a.totals) - 1 }

// secondsAround returns the rollout time of a fault's steps, widened on both sides to minSteps if they are fewer.
func (a *analysis) secondsAround(f fault, minSteps int) float64 {
	from, to := f[0].ordinal, f[len(f)-1].ordinal+1
	if missing := minSteps - (to - from); missing > 0 {
		from = max(min(from-missing/2, a.stepCount()-minSteps), 0)
		to = min(from+minSteps, a.stepCount())
	}
	return a.totals[to].secondsBefore - a.totals[from].secondsBefore
}

// fault is the batches in which a symptom showed, in order of time.
type fault []*batch

// minGapSteps is the number of healthy steps that must lie between two faults, as well as incident.MinGap of time.
const minGapSteps = 10

// apart reports whether minGapSteps steps and gap nanoseconds lie between two batches.
func apart(earlier, later *batch, gap int64) bool {
	return later.ordinal-earlier.ordinal > minGapSteps && later.start-earlier.last >= gap
}

// split cuts wherever two batches are apart.
func (f fault) split(gap int64) (faults []fault) {
	from := 0
	for i := 1; i <= len(f); i++ {
		if i == len(f) || apart(f[i-1], f[i], gap) {
			faults = append(faults, f[from:i:i])
			from = i
		}
	}
	return faults
}

// trickleGap is the longest pause within a trickle.
const trickleGap = int64(24 * time.Hour)

// sporadic groups the batches of a symptom that may also strike now and then throughout a run. A burst is a cluster with more
// events than chance would give at the background rate. The other batches are joined into trickles, which end only at a pause
// of trickleGap. Count gives the number of events in a batch.
func (a *analysis) sporadic(all fault, count func(*batch) int) (bursts, trickles []fault) {
	total := func(f fault) (n float64) {
		for _, b := range f {
			n += float64(count(b))
		}
		return n
	}
	length := func(f fault) float64 { return float64(f[len(f)-1].ordinal - f[0].ordinal + 1) }
	rest := all.split(incident.MinGap)
	events, steps := total(all), float64(a.stepCount())
	// Each burst that is taken out lowers the trickle's rate, which may show up a smaller one.
	for found := -1; found < len(bursts); {
		found = len(bursts)
		rate := events / steps
		rest = slices.DeleteFunc(rest, func(f fault) bool {
			// The first event only marks where the cluster begins, so it is left out of the test.
			if !incident.BeyondChance(total(f)-1, rate*length(f), events) {
				return false
			}
			bursts = append(bursts, f)
			events -= total(f)
			steps -= length(f)
			return true
		})
	}
	return bursts, slices.Concat(rest...).split(trickleGap)
}

const (
	// minQuiet steps without a symptom end a fault that showed in every step.
	minQuiet = 3
	// A fault that comes and goes needs quietFactor times its mean pause more. Chance gives so long a pause once in 100,000.
	quietFactor = 12
	// recentShowings is how many of a fault's latest steps give that mean.
	recentShowings = 32
)

// quietNeeded is the number of steps without the symptom after which a fault is over.
func (f fault) quietNeeded() int {
	var ordinals []int
	for i := len(f) - 1; i >= 0 && len(ordinals) < recentShowings; i-- {
		if len(ordinals) == 0 || f[i].ordinal != ordinals[len(ordinals)-1] {
			ordinals = append(ordinals, f[i].ordinal)
		}
	}
	pauses := ordinals[0] - ordinals[len(ordinals)-1] + 1 - len(ordinals)
	return minQuiet + quietFactor*pauses/len(ordinals)
}

// quietNeeded is the number of steps that would hardly pass without an affected attempt, if the fault went on at its recent
// rate. It counts attempts and not steps, because a rate of 6% can show in a few steps in a row by luck, and then miss a few
// more.
func (s affected) quietNeeded(f fault) int {
	recent := f[max(len(f)-recentShowings, 0):]
	count := float64(len(s.during(recent)))
	// A fault is first seen when luck has made it look common, so the count is lowered by its standard error.
	perStep := (count - math.Sqrt(count)) / float64(recent[len(recent)-1].ordinal-recent[0].ordinal+1)
	return int(math.Ceil(incident.ClearOdds / perStep))
}

// ongoing reports whether too few steps have settled since a fault last showed to call it over.
func (a *analysis) ongoing(f fault) bool { return a.showedWithin(f, f.quietNeeded()) }

// showedWithin reports whether a fault showed within that many of the latest settled steps, and within the last day.
func (a *analysis) showedWithin(f fault, steps int) bool {
	last := f[len(f)-1]
	quiet := a.totals[a.stepCount()].settledBefore - a.totals[last.ordinal+1].settledBefore
	longAgo := quiet >= minQuiet && a.End-last.last >= trickleGap
	return !longAgo && quiet < steps
}

// finding returns a finding with the fault's steps and times.
func (a *analysis) finding(kind finding.Kind, f fault) finding.Finding {
	ended := int64(0)
	for _, b := range f {
		ended = max(ended, b.last)
	}
	return finding.Finding{Kind: kind, Steps: f.steps().steps, Began: runs.Instant(f[0].start), Ended: runs.Instant(ended), Ongoing: a.ongoing(f)}
}

func (f fault) steps() (steps stepRange) {
	for _, b := range f {
		steps.add(b.step)
	}
	return steps
}

// affected has the attempts that showed a symptom, by batch.
type affected map[*batch][]*table.Attempt

func (s affected) batches() (all fault) {
	for b := range s {
		all = append(all, b)
	}
	slices.SortFunc(all, func(x, y *batch) int {
		return cmp.Or(byStart(x, y), cmp.Compare(x.step, y.step), cmp.Compare(x.round, y.round))
	})
	return all
}

func (s affected) during(f fault) (attempts []*table.Attempt) {
	for _, b := range f {
		attempts = append(attempts, s[b]...)
	}
	return attempts
}

// minTrickle is the number of separate clusters that make a trickle. Fewer are each a fault, if any of them is large enough.
const minTrickle = 5

// faults returns the bursts and the trickles together, in order of time. A finding needs minAttempts attempts.
func (s affected) faults(a *analysis, minAttempts int) []fault {
	faults, trickles := a.sporadic(s.batches(), func(b *batch) int { return len(s[b]) })
	for _, trickle := range trickles {
		parts := trickle.split(incident.MinGap)
		if len(parts) >= minTrickle || !slices.ContainsFunc(parts, func(f fault) bool { return len(s.during(f)) >= minAttempts }) {
			parts = []fault{trickle}
		}
		faults = append(faults, parts...)
	}
	slices.SortStableFunc(faults, func(x, y fault) int { return byStart(x[0], y[0]) })
	return faults
}

// narrowTo narrows a finding's times from those of its batches to those of some attempts.
func narrowTo(f *finding.Finding, attempts []*table.Attempt) {
	began, ended := attempts[0].Start, attempts[0].End
	for _, attempt := range attempts {
		began, ended = min(began, attempt.Start), max(ended, attempt.End)
	}
	f.Began, f.Ended = runs.Instant(began), runs.Instant(ended)
}
