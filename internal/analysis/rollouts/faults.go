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
)

// Each detector finds the batches in which its symptom showed. This file groups
// them into faults, one for each finding, and says whether each still holds.
// It counts in turns: steps in the order of time, whatever their numbers, since
// a job that restarts uses them again. A step's evaluation is in its turn.

// turn is one step as it was run.
type turn struct {
	// These sum up the earlier turns: their rollout time, their attempts, and how many have only rollouts that ended or are stuck.
	secondsBefore                 float64
	attemptsBefore, settledBefore int
}

// judgedTurns make an ordinary run. In a longer one, a fault is set against its own turns, or so many around it.
const judgedTurns = 100

func byStart(x, y *batch) int { return cmp.Compare(x.start, y.start) }

// numberTurns sets each batch's turn, and lists the turns with one more at the end, which has the totals.
func (a *analysis) numberTurns() {
	a.turns = []turn{{}}
	var previous *batch
	for _, b := range slices.SortedStableFunc(slices.Values(a.batches), byStart) {
		stray := b.step == table.Unknown && a.batches[len(a.batches)-1].step != table.Unknown
		if previous == nil || !stray && (b.step != previous.step || b.step == table.Unknown) {
			next := a.turns[len(a.turns)-1]
			// A rollout sends nothing before its first span ends, so the newest step can look finished when it is only smaller.
			partial := previous != nil && b.last >= a.End-exportLag && len(b.entries) < len(previous.entries)
			if !b.open && !partial && !a.mayYetEnd(b) {
				next.settledBefore++
			}
			a.turns, previous = append(a.turns, next), b
		}
		b.turn = len(a.turns) - 2
		a.turns[b.turn+1].attemptsBefore += len(b.entries)
		if b.compared {
			a.turns[b.turn+1].secondsBefore += a.timeOf(b)
		}
	}
}

// mayYetEnd reports whether a batch that later ones have overtaken has rollouts whose fate is not known.
func (a *analysis) mayYetEnd(b *batch) bool {
	return len(b.ends) < len(b.entries) && a.End-b.last <= stuckFactor*a.longest
}

// settled reports whether all rollouts of a batch's turn have ended or are stuck.
func (a *analysis) settled(b *batch) bool {
	return a.turns[b.turn+1].settledBefore > a.turns[b.turn].settledBefore
}

func (a *analysis) turnCount() int { return len(a.turns) - 1 }

// secondsAround is the rollout time of a fault's turns, and of enough on either side to make so many.
func (a *analysis) secondsAround(f fault, turns int) float64 {
	from, to := f[0].turn, f[len(f)-1].turn+1
	if missing := turns - (to - from); missing > 0 {
		from = max(min(from-missing/2, a.turnCount()-turns), 0)
		to = min(from+turns, a.turnCount())
	}
	return a.turns[to].secondsBefore - a.turns[from].secondsBefore
}

// fault is the batches in which a symptom showed, in order of time.
type fault []*batch

// minGapTurns healthy turns, and incident.MinGap, lie between two faults.
const minGapTurns = 10

// apart reports whether minGapTurns and some nanoseconds lie between two batches.
func apart(earlier, later *batch, gap int64) bool {
	return later.turn-earlier.turn > minGapTurns && later.start-earlier.last >= gap
}

// split cuts wherever two batches are apart.
func (f fault) split(gap int64) (faults []fault) {
	from := 0
	for i := 1; i <= len(f); i++ {
		if i == len(f) || apart(f[i-1], f[i], gap) {
			faults, from = append(faults, f[from:i:i]), i
		}
	}
	return faults
}

// trickleGap is the longest pause within a trickle.
const trickleGap = int64(24 * time.Hour)

// sporadic groups a symptom that may also strike now and then throughout. Each burst
// that the trickle would not give by chance is a fault, and the trickle is one too.
func (a *analysis) sporadic(all fault, count func(*batch) int) (bursts, trickles []fault) {
	total := func(f fault) (n float64) {
		for _, b := range f {
			n += float64(count(b))
		}
		return n
	}
	length := func(f fault) float64 { return float64(f[len(f)-1].turn - f[0].turn + 1) }
	rest, events, turns := all.split(incident.MinGap), total(all), float64(a.turnCount())
	// Each burst that is taken out lowers the trickle's rate, which may show up a smaller one.
	for found := -1; found < len(bursts); {
		found = len(bursts)
		rate := events / turns
		rest = slices.DeleteFunc(rest, func(f fault) bool {
			// The first only marks where to look, and the rest must be too many.
			if !incident.BeyondChance(total(f)-1, rate*length(f), events) {
				return false
			}
			bursts, events, turns = append(bursts, f), events-total(f), turns-length(f)
			return true
		})
	}
	return bursts, slices.Concat(rest...).split(trickleGap)
}

const (
	// minQuiet turns without a symptom end a fault that showed in every one.
	minQuiet = 3
	// One that comes and goes needs quietFactor times its mean pause more, which chance gives once in 100,000.
	quietFactor = 12
	// recentShowings give that mean.
	recentShowings = 32
)

// quietNeeded is the number of turns without the symptom after which a fault is over.
func (f fault) quietNeeded() int {
	var turns []int
	for i := len(f) - 1; i >= 0 && len(turns) < recentShowings; i-- {
		if len(turns) == 0 || f[i].turn != turns[len(turns)-1] {
			turns = append(turns, f[i].turn)
		}
	}
	pauses := turns[0] - turns[len(turns)-1] + 1 - len(turns)
	return minQuiet + quietFactor*pauses/len(turns)
}

// quietNeeded is the number of turns that would hardly pass without a struck attempt, if attempts
// were still struck at the fault's recent rate. A few turns in a row can show a rate of 6% by
// luck, and a few more can miss it, so the turns alone do not tell that it has fallen.
func (s struck) quietNeeded(f fault) int {
	recent := f[max(len(f)-recentShowings, 0):]
	count := float64(len(s.during(recent)))
	// A fault is first seen when luck has made it look common, so the count is lowered by its standard error.
	perTurn := (count - math.Sqrt(count)) / float64(recent[len(recent)-1].turn-recent[0].turn+1)
	return int(math.Ceil(incident.ClearOdds / perTurn))
}

// ongoing reports whether too few turns have settled since a fault last showed to call it over.
func (a *analysis) ongoing(f fault) bool { return a.showedWithin(f, f.quietNeeded()) }

// showedWithin reports whether a fault showed in so many of the latest settled turns, and not long ago.
func (a *analysis) showedWithin(f fault, turns int) bool {
	last := f[len(f)-1]
	quiet := a.turns[a.turnCount()].settledBefore - a.turns[last.turn+1].settledBefore
	longAgo := quiet >= minQuiet && a.End-last.last >= trickleGap
	return !longAgo && quiet < turns
}

// finding returns one with the fault's steps and times.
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

// struck has the attempts that showed a symptom, by batch.
type struck map[*batch][]*table.Attempt

func (s struck) batches() (all fault) {
	for b := range s {
		all = append(all, b)
	}
	slices.SortFunc(all, func(x, y *batch) int {
		return cmp.Or(byStart(x, y), cmp.Compare(x.step, y.step), cmp.Compare(x.round, y.round))
	})
	return all
}

func (s struck) during(f fault) (attempts []*table.Attempt) {
	for _, b := range f {
		attempts = append(attempts, s[b]...)
	}
	return attempts
}

// minTrickle separate showings make a trickle. Fewer are faults of their own, if any is large enough.
const minTrickle = 5

// faults returns the bursts and the trickles together, in order of time. A finding takes minAttempts.
func (s struck) faults(a *analysis, minAttempts int) []fault {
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

// narrowTo sets a finding's times to those of some attempts, which say more than their batches'.
func narrowTo(f *finding.Finding, attempts []*table.Attempt) {
	began, ended := attempts[0].Start, attempts[0].End
	for _, attempt := range attempts {
		began, ended = min(began, attempt.Start), max(ended, attempt.End)
	}
	f.Began, f.Ended = runs.Instant(began), runs.Instant(ended)
}
