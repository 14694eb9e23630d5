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
	// busiest had the most work, and promptest waited least. Usually they are one rank.
	busiest, promptest cell
	work, wait         float32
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
			p.steps = append(p.steps, pathStep{number: number - attempt.offset, work: -1})
		}
	}
	var work, wait []float32
	for i, w := range p.workers {
		work, wait = sumColumns(w, waits, work, wait)
		p.takeSteps(i, work, wait)
	}
	p.takeBreaks()
	return p
}

// sumColumns returns a worker's work and waiting in each step. It uses the memory of the two that it is given.
func sumColumns(w *steps.Worker, waits map[columnKey]bool, work, wait []float32) (_, _ []float32) {
	work, wait = append(work[:0], make([]float32, len(w.Steps))...), append(wait[:0], make([]float32, len(w.Steps))...)
	for i := range w.Columns {
		c, into := &w.Columns[i], work
		if isWait(c, waits) {
			into = wait
		}
		for row, seconds := range c.Seconds[:len(into)] {
			into[row] += seconds
		}
	}
	return work, wait
}

func isWait(c *steps.Column, waits map[columnKey]bool) bool {
	return c.Role.Waits() || waits[columnKey{c.Name, c.Earlier}]
}

func (p *criticalPath) indexOf(number int64) int {
	at, _ := slices.BinarySearchFunc(p.steps, number, func(s pathStep, number int64) int { return cmp.Compare(s.number, number) })
	return at
}

func (p *criticalPath) takeSteps(worker int, work, wait []float32) {
	at, skew := 0, p.skews[worker]
	for row, step := range p.workers[worker].Steps {
		if at >= len(p.steps) || p.steps[at].number != step.Number {
			at = p.indexOf(step.Number)
		}
		s, here := &p.steps[at], cell{int32(worker), int32(row)}
		s.start, s.end = max(s.start, step.Start+skew), max(s.end, step.End+skew)
		if s.work < 0 || wait[row] < s.wait {
			s.promptest, s.wait = here, wait[row]
		}
		if work[row] > s.work {
			s.busiest, s.work = here, work[row]
		}
		at++
	}
}

// takeBreaks keeps, of the interruptions that overlap, those of the rank that they held up longest.
func (p *criticalPath) takeBreaks() {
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
				p.followInterrupted(b)
			}
		}
		all = all[n:]
	}
}

// followInterrupted makes a rank that saved or evaluated the busiest of its step: the others may only have idled, in no span.
func (p *criticalPath) followInterrupted(b pathBreak) {
	own := p.workers[b.worker].Steps
	next, _ := slices.BinarySearchFunc(own, b.Start-p.skews[b.worker], func(s steps.Step, at int64) int { return cmp.Compare(s.Start, at) })
	if b.Role != dialect.RoleStartup && next > 0 && own[next-1].Interrupted {
		p.steps[p.indexOf(own[next-1].Number)].busiest = cell{int32(b.worker), int32(next - 1)}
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
