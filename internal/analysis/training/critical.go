package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// criticalPath has one attempt's steps and interruptions on one clock, and for each step the rank that the rest waited for. It
// does not depend on the order of the workers.
type criticalPath struct {
	workers []*steps.Worker
	// skews are what to add to each worker's times to have them on that clock. First and last bound all the workers' spans.
	skews       []int64
	first, last int64
	// steps are those that any rank finished, in order.
	steps []pathStep
	// interruptions are in order, and do not overlap.
	interruptions []pathInterruption
}

type pathStep struct {
	number int64
	// start and end are those of the latest rank.
	start, end int64
	// cells has, for each class, the rank whose time counts, and seconds has that time. Usually it is one rank for all classes.
	cells   [classes]cell
	seconds [classes]float32
}

// class says which rank's time in a column is on the critical path.
type class int

const (
	// working is taken from the rank that had most of it, and waiting from the one that had least.
	working class = iota
	waiting
	// draining is a pipeline's optimizer, which may include an untraced wait for the stages that are still at work. It too is
	// taken from the rank that had least.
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

// cell is one step of one worker, as indexes.
type cell struct{ worker, row int32 }

type pathInterruption struct {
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
		p.first = min(cmp.Or(p.first, w.First+skew), w.First+skew)
		p.last = max(p.last, w.Last+skew)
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
		p.addSteps(i, &sums)
	}
	p.addInterruptions(waits)
	return p
}

// sumColumns fills sums with a worker's time in each class and step. It reuses their memory.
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

func (p *criticalPath) addSteps(worker int, sums *[classes][]float32) {
	at, skew := 0, p.skews[worker]
	for row, step := range p.workers[worker].Steps {
		if at >= len(p.steps) || p.steps[at].number != step.Number {
			at = p.indexOf(step.Number)
		}
		s := &p.steps[at]
		for c := range classes {
			if own := sums[c][row]; s.end == 0 || own != s.seconds[c] && (own > s.seconds[c]) == (c == working) {
				s.cells[c] = cell{int32(worker), int32(row)}
				s.seconds[c] = own
			}
		}
		s.start, s.end = max(s.start, step.Start+skew), max(s.end, step.End+skew)
		at++
	}
}

// addInterruptions lists the interruptions. Where several ranks' overlap, it keeps those of the rank that spent longest in them.
func (p *criticalPath) addInterruptions(waits map[columnKey]bool) {
	var all []pathInterruption
	for i, w := range p.workers {
		for _, span := range w.Interruptions {
			span.Start += p.skews[i]
			span.End += p.skews[i]
			all = append(all, pathInterruption{span, i})
		}
	}
	slices.SortStableFunc(all, func(a, b pathInterruption) int { return cmp.Compare(a.Start, b.Start) })
	lengths := map[int]int64{}
	for len(all) > 0 {
		n, end, longest := 0, all[0].Start+1, all[0].worker
		for clear(lengths); n < len(all) && all[n].Start < end; n++ {
			b := all[n]
			end = max(end, b.End)
			lengths[b.worker] = lengths[b.worker] + b.End - b.Start
			if lengths[b.worker] > lengths[longest] {
				longest = b.worker
			}
		}
		for _, b := range all[:n] {
			if b.worker == longest {
				p.interruptions = append(p.interruptions, b)
				p.followInterrupted(b, lengths, waits)
			}
		}
		all = all[n:]
	}
}

// followInterrupted makes a rank that saved or evaluated the busiest of its step, if the rank that seemed busiest may only have
// waited for it outside any span. Lengths has each worker's nanoseconds in the interruption.
func (p *criticalPath) followInterrupted(b pathInterruption, lengths map[int]int64, waits map[columnKey]bool) {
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
		s.cells[working] = cell{int32(b.worker), int32(row)}
		s.seconds[working] = work
	}
}

// interruptionsIn returns the interruptions that overlap the time from one instant up to another.
func (p *criticalPath) interruptionsIn(from, to int64) []pathInterruption {
	first, _ := slices.BinarySearchFunc(p.interruptions, from+1, func(b pathInterruption, at int64) int { return cmp.Compare(b.End, at) })
	end := first
	for end < len(p.interruptions) && p.interruptions[end].Start < to {
		end++
	}
	return p.interruptions[first:end]
}
