package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// criticalPath is that of one attempt: its steps and interruptions on one clock, and for each step the rank
// that the rest waited for. No rank's view is preferred, so it is the same whichever is read first.
type criticalPath struct {
	workers []*steps.Worker
	// skews are what to add to each worker's times, and first and last bound all their spans.
	skews       []int64
	first, last int64
	// steps are those that any rank finished, in order.
	steps []pathStep
	// breaks are in order, and do not overlap.
	breaks []pathBreak
}

type pathStep struct {
	number int64
	// start and end are those of the latest rank.
	start, end int64
	// cells has the rank whose time counts for each class, and seconds that time. Usually they are one rank.
	cells   [classes]cell
	seconds [classes]float32
}

// class says whose time counts for a column.
type class int

const (
	// working is taken from the rank that had most of it, and waiting from the one that had least.
	working class = iota
	waiting
	// draining is a pipeline's optimizer, in which a stage may also wait, unseen, for the stages that are still at work.
	draining
	classes
)

func classOf(w *steps.Worker, c *steps.Column, waits map[columnKey]bool) class {
	switch {
	case c.Role == dialect.RoleOptimizer && w.Place.Stages > 1 && !w.Hooked():
		return draining
	case c.Role.Waits() || waits[columnKey{c.Name, c.Earlier}]:
		return waiting
	}
	return working
}

// cell is a row of a worker.
type cell struct{ worker, row int32 }

type pathBreak struct {
	steps.Interruption
	worker int
}

// newPath follows the workers of an attempt, and returns nil if they have no spans. Waits are the columns in which ranks wait.
func newPath(attempt keptAttempt, waits map[columnKey]bool) *criticalPath {
	p := &criticalPath{workers: slices.DeleteFunc(slices.Clone(attempt.workers), func(w *steps.Worker) bool { return w.First == 0 })}
	if len(p.workers) == 0 {
		return nil
	}
	reference := slices.MaxFunc(p.workers, func(a, b *steps.Worker) int { return cmp.Compare(len(a.Steps), len(b.Steps)) })
	for _, w := range p.workers {
		var skew int64
		if w.Host == "" || w.Host != reference.Host {
			skew = clockSkew(reference, w)
		}
		p.skews = append(p.skews, skew)
		p.first, p.last = min(cmp.Or(p.first, w.First+skew), w.First+skew), max(p.last, w.Last+skew)
	}
	tallies := tallySteps([]keptAttempt{attempt}, func(steps.Step) bool { return true })
	p.steps = make([]pathStep, 0, countSteps(tallies))
	for _, t := range tallies {
		for number := t.from; number < t.to; number++ {
			p.steps = append(p.steps, pathStep{number: number - attempt.offset})
		}
	}
	var sums [classes][]float32
	for i, w := range p.workers {
		sumColumns(w, waits, &sums)
		p.takeSteps(i, &sums)
	}
	p.takeBreaks(waits)
	return p
}

// sumColumns replaces some sums with a worker's time of each class in each step.
func sumColumns(w *steps.Worker, waits map[columnKey]bool, sums *[classes][]float32) {
	for c := range sums {
		sums[c] = append(sums[c][:0], make([]float32, len(w.Steps))...)
	}
	for i := range w.Columns {
		into := sums[classOf(w, &w.Columns[i], waits)]
		for row, seconds := range w.Columns[i].Seconds[:len(into)] {
			into[row] += seconds
		}
	}
}

func (p *criticalPath) indexOf(number int64) int {
	at, _ := slices.BinarySearchFunc(p.steps, number, func(s pathStep, number int64) int { return cmp.Compare(s.number, number) })
	return at
}

func (p *criticalPath) takeSteps(worker int, sums *[classes][]float32) {
	at, skew := 0, p.skews[worker]
	for row, step := range p.workers[worker].Steps {
		if at >= len(p.steps) || p.steps[at].number != step.Number {
			at = p.indexOf(step.Number)
		}
		s := &p.steps[at]
		for c := range classes {
			if own := sums[c][row]; s.end == 0 || own != s.seconds[c] && (own > s.seconds[c]) == (c == working) {
				s.cells[c], s.seconds[c] = cell{int32(worker), int32(row)}, own
			}
		}
		s.start, s.end = max(s.start, step.Start+skew), max(s.end, step.End+skew)
		at++
	}
}

// takeBreaks keeps, of the interruptions that overlap, those of the rank that they held up longest.
func (p *criticalPath) takeBreaks(waits map[columnKey]bool) {
	var all []pathBreak
	for i, w := range p.workers {
		for _, span := range w.Interruptions {
			span.Start, span.End = span.Start+p.skews[i], span.End+p.skews[i]
			all = append(all, pathBreak{span, i})
		}
	}
	slices.SortStableFunc(all, func(a, b pathBreak) int { return cmp.Compare(a.Start, b.Start) })
	lengths := map[int]int64{}
	for len(all) > 0 {
		n, end, longest := 0, all[0].Start+1, all[0].worker
		for clear(lengths); n < len(all) && all[n].Start < end; n++ {
			b := all[n]
			end, lengths[b.worker] = max(end, b.End), lengths[b.worker]+b.End-b.Start
			if lengths[b.worker] > lengths[longest] {
				longest = b.worker
			}
		}
		for _, b := range all[:n] {
			if b.worker == longest {
				p.breaks = append(p.breaks, b)
				p.followInterrupted(b, lengths, waits)
			}
		}
		all = all[n:]
	}
}

// followInterrupted makes a rank that saved or evaluated the busiest of its step, if the one that seemed so
// may only have idled meanwhile, in no span. Lengths has each worker's nanoseconds in the interruption.
func (p *criticalPath) followInterrupted(b pathBreak, lengths map[int]int64, waits map[columnKey]bool) {
	w := p.workers[b.worker]
	row := w.StepsBefore(b.Start-p.skews[b.worker]) - 1
	if b.Role == dialect.RoleStartup || row < 0 || !w.Steps[row].Interrupted {
		return
	}
	var work float32
	for i := range w.Columns {
		if classOf(w, &w.Columns[i], waits) == working {
			work += w.Columns[i].Seconds[row]
		}
	}
	s := &p.steps[p.indexOf(w.Steps[row].Number)]
	longer := steps.Seconds(lengths[b.worker] - lengths[int(s.cells[working].worker)])
	if float64(s.seconds[working]-work) <= 2*longer {
		s.cells[working], s.seconds[working] = cell{int32(b.worker), int32(row)}, work
	}
}

// breaksIn returns the breaks that overlap the time from one instant up to another.
func (p *criticalPath) breaksIn(from, to int64) []pathBreak {
	first, _ := slices.BinarySearchFunc(p.breaks, from+1, func(b pathBreak, at int64) int { return cmp.Compare(b.End, at) })
	end := first
	for end < len(p.breaks) && p.breaks[end].Start < to {
		end++
	}
	return p.breaks[first:end]
}
