package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// workGrowth returns how many times longer a step may be in some rows than in a reference, because it does more work.
func (g *grid) workGrowth(rows, reference rowRange) float64 {
	members := someOf(g.stages[0].members)
	growth := func(name string) float64 {
		return g.meanCount(members, name, rows) / g.meanCount(members, name, reference)
	}
	for _, measure := range workMeasures {
		if grown := growth(measure.signal); grown > 0 && !math.IsInf(grown, 0) {
			// Attention makes longer sequences cost up to the square of their length.
			if longer := grown / growth(signalSamples); longer > 1 && !math.IsInf(longer, 0) {
				grown *= longer
			}
			return max(1, grown)
		}
	}
	// Without counts, more micro-batches still show as more time in passes, relative to the last pass of a step.
	forward := g.passes(members, dialect.RoleForward, rows) / g.passes(members, dialect.RoleForward, reference)
	backward := g.passes(members, dialect.RoleBackward, rows) / g.passes(members, dialect.RoleBackward, reference)
	if forward >= minMorePasses && (unknown.Is(backward) || backward >= minMorePasses) {
		return forward
	}
	return 1
}

// minMorePasses is beyond what noise does to a count of passes that is made from their times.
const minMorePasses = 1.1

// passes estimates how many passes of a role a step has, as their time over that of the last one. It is unknown if there are
// none.
func (g *grid) passes(members []*member, role dialect.Role, rows rowRange) float64 {
	var all, last float64
	for _, m := range members {
		g.eachLife(m, rows, func(l life, from, to int) {
			for _, c := range l.Columns {
				if c.Role != role {
					continue
				}
				seconds := quickSum(c.Seconds[from:to])
				all += seconds
				if !c.Earlier {
					last += seconds
				}
			}
		})
	}
	return all / last
}

// feedsTheModel reports whether a worker's batches are its own. Later stages and the rest of a tensor group see those of another.
func feedsTheModel(w *steps.Worker) bool {
	return w.Place.Stage <= 0 && (w.Place.TensorGroup == unknown.Int || w.Place.TensorGroup == w.Rank)
}

// keptSteps counts a worker's steps, of the attempt with that index, that no later attempt repeated.
func (j *job) keptSteps(attempt int, w *steps.Worker) int {
	for _, later := range j.attempts[attempt+1:] {
		if next := slices.IndexFunc(later, hasSteps); next >= 0 {
			if from := redoneFrom(w, later[next]); from >= 0 {
				return from
			}
			break
		}
	}
	return len(w.Steps)
}

// totalOf sums a count over the steps that were kept, and the ranks that have batches of their own. It is zero unless minCover of
// those steps have the count.
func (j *job) totalOf(name string) (total float64) {
	var all, known int
	for a, attempt := range j.attempts {
		for _, w := range attempt {
			if !feedsTheModel(w) {
				continue
			}
			kept := j.keptSteps(a, w)
			values := w.Signals[name]
			all += kept
			for _, v := range values[:min(kept, len(values))] {
				if finite(v) && v >= 0 {
					total += float64(v)
					known++
				}
			}
		}
	}
	if float64(known) < minCover*float64(all) {
		return 0
	}
	return total
}
