package training

import (
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// loneEvaluation is an evaluation that only some ranks ran.
type loneEvaluation struct {
	// seconds is the longest that it took one of its members.
	seconds float64
	members []*member
}

// findLoneEvaluations finds evaluations that some ranks run while the rest wait. The cost is that wait.
func (j *job) findLoneEvaluations(g *grid) {
	all := g.members()
	byRow := map[int]*loneEvaluation{}
	for _, m := range all {
		own := map[int]float64{}
		for _, l := range m.lives {
			for _, span := range l.Interruptions {
				at := l.StepsBefore(span.Start) - 1
				if span.Role == dialect.RoleEvaluate && at >= 0 && l.rows[at] >= 0 && !timedOutAfter(l.Worker, at) {
					own[int(l.rows[at])] += steps.Seconds(span.End - span.Start)
				}
			}
		}
		for row, seconds := range own {
			if byRow[row] == nil {
				byRow[row] = &loneEvaluation{}
			}
			byRow[row].seconds = max(byRow[row].seconds, seconds)
			byRow[row].members = append(byRow[row].members, m)
		}
	}
	loss, marks := make([]float64, len(g.numbers)), make([]bool, len(g.numbers))
	for row, e := range byRow {
		if len(e.members) < len(all) {
			loss[row] = min(e.seconds, g.waitedAfter(row, e.members, all))
			// After the last step the others may have ended, but the job has not.
			if row == len(g.numbers)-1 && e.members[0].lives[0].Hooked() && len(byRow) > 1 {
				loss[row] = e.seconds
			}
			marks[row] = loss[row] >= e.seconds/10
		}
	}
	if !slices.Contains(marks, true) {
		return
	}

	// Evaluations may be further apart than a stretch, so each is weighed against the time since the one before.
	var sightings []sighting[loneEvaluation]
	since := 0
	for _, row := range slices.Sorted(maps.Keys(byRow)) {
		cycle := rowRange{since, row}
		since = row + 1
		if marks[row] && (g.short || loss[row] >= costFloor*g.seconds(cycle)) {
			s := newSighting(g, costlyRange{cycle, loss[row], false}, loss[row], *byRow[row])
			s.ranks, s.host = ranksOf(byRow[row].members)
			sightings = append(sightings, s)
		}
	}
	for _, e := range joinSightings(g, sightings) {
		for _, part := range e.parts {
			// The others wait in their next step.
			g.charged[min(part.extent().last+1, len(g.charged)-1)] += part.cost
		}
		e.cycle = g.seconds(e.parts[len(e.parts)-1].extent())
		j.report(describeLoneEvaluations(j, g, e, len(all)))
	}
}

// waitedAfter returns how much longer the ranks that did not evaluate after a row waited than those that did. Time in no span
// does not count as waiting, since it may be an evaluation that those ranks do not trace.
func (g *grid) waitedAfter(row int, evaluating, all []*member) float64 {
	waited := func(members []*member) (each []float64) {
		for _, m := range someOf(members) {
			var seconds float64
			for _, wait := range m.stage.waits {
				if wait.Name != steps.Untraced {
					seconds += quickSum(wait.seconds[m.index][row:min(row+2, len(g.numbers))])
				}
			}
			if l := m.lives[len(m.lives)-1]; l.extent.last == row {
				for _, span := range l.Tail.Since {
					if span.Role.Waits() {
						seconds += float64(span.Seconds)
					}
				}
			}
			each = append(each, seconds)
		}
		return each
	}
	rest := slices.DeleteFunc(slices.Clone(all), func(m *member) bool { return slices.Contains(evaluating, m) })
	return max(0, median(waited(rest))-median(waited(evaluating)))
}

func describeLoneEvaluations(j *job, g *grid, e episode[loneEvaluation], ranks int) finding.Finding {
	f, price := newFinding(j, g, finding.Evaluation, e)
	ends := make([]rowRange, len(e.parts))
	for i, part := range e.parts {
		ends[i] = rowRange{part.extent().last, part.extent().last}
	}
	f.Steps = g.stepsOf(ends[0].first, ends[len(ends)-1].last)
	f.Began, _ = g.timesOf(ends[0], e.ranks)
	f.Summary = fmt.Sprintf("%s evaluated while the others waited, which cost %s.", f.Who(), price)

	var stepping float64
	count := 0
	g.eachLife(e.measured.members[0], e.extent(), func(l life, from, to int) {
		for _, step := range l.Steps[from:to] {
			stepping += float64(step.Seconds)
			count++
		}
	})
	each := e.cost / float64(len(e.parts))
	f.Evidence = []string{fmt.Sprintf("They waited %s on average, for %s.", words.Seconds(each), words.Count(len(e.parts), "evaluation"))}
	if count > 0 {
		f.Predict(stepping/float64(count), (stepping+e.cost)/float64(count))
	}
	f.Advice = fmt.Sprintf("Share the evaluation's batches among the %s, so that it takes about %s, or evaluate saved checkpoints in another job.",
		words.Count(ranks, "rank"), words.Seconds(each*float64(len(f.Ranks))/float64(ranks)))
	return f
}

// timedOutAfter reports whether a worker failed for want of a peer after that step, so that it may have spent an evaluation waiting.
func timedOutAfter(w *steps.Worker, step int) bool {
	return step == len(w.Steps)-1 && gaveUp(w.Tail.Fate)
}
