package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// fill gives a life's worker its columns, interruptions, tail and signals, for the steps that the filter keeps. It sweeps the
// life's spans, and adds the segments that lie between them.
func (r *merger) fill(p *runs.Process, l *life) error {
	s := &r.sweep
	s.chooseNames(l.spans, l.segments, r.names)
	s.begin(l.Worker)
	from, to := r.keptRows(l.Steps)
	spans := l.spans
	for _, segment := range l.segments {
		n := slices.IndexFunc(spans, func(s span) bool { return s.role == dialect.RoleStep && s.start == segment.after })
		s.take(spans[:n])
		s.addSegment(segment)
		if err := r.addRows(segment, from, to); err != nil {
			return err
		}
		spans = spans[n:]
	}
	s.take(spans)
	s.inheritRoles()
	for _, c := range s.chosen {
		c.finish(len(l.Steps))
		l.Columns = c.appendColumns(l.Columns, r.names.texts[c.id], from, to)
	}
	l.setInterruptions(s.interruptions)
	if l.last {
		l.Tail = r.tail(p, l.Worker, l.spans, l.unfinished)
		r.fates[p.ID].attachTo(l.Worker)
	}
	if events := r.events[p.ID]; events != nil && events.Slowed != nil {
		for i := range l.Steps {
			step := &l.Steps[i]
			step.WarmUp = step.WarmUp || events.Slowed[0] <= step.Number && step.Number <= events.Slowed[1]
		}
	}
	narrows := r.filter.Narrows()
	if narrows {
		r.narrow(l, from, to)
	}
	if r.withSignals {
		wanted := func(name string) bool {
			return r.signalsOfAllRanks == nil || l.Rank <= 0 || slices.Contains(r.signalsOfAllRanks, name)
		}
		l.setSignals(signalNames(&r.dialect.Training), l.readings, wanted)
		// The job may record a figure on any one rank.
		l.setFigures(l.figures, func(name string) bool { return wanted(name) || len(r.run.Processes) <= maxProcessesWithFigures })
	}
	for i := range l.spans {
		if one := &l.spans[i]; one.isPhase() && (!narrows || l.covers(one.start)) {
			r.phases.add(one.id, one.duration())
		}
	}
	return nil
}

// addSegment adds a segment's head to the sweep, in place of the spans that it stands for.
func (s *sweep) addSegment(segment *segment) {
	for i := range segment.names {
		n := &segment.names[i]
		if c := s.pairs[n.id]; c != nil {
			for _, parent := range n.parents {
				c.addParent(parent)
			}
			c.last.addOccurrences(&n.last, len(s.worker.Steps))
			c.earlier.addOccurrences(&n.earlier, len(s.worker.Steps))
		}
	}
	for _, i := range segment.interruptions {
		i.row = segment.row + min(i.row, segment.size()-1)
		s.interruptions = append(s.interruptions, i)
	}
	s.worker.DeviceTimed = s.worker.DeviceTimed || segment.deviceTimed
	s.row += segment.size()
	// The segment already includes the data waits for its own first step, so the pending ones are replaced.
	s.fetched = append(s.fetched[:0], segment.fetched...)
	base := s.pushed
	for i := range s.fetched {
		o := &s.fetched[i]
		o.row, o.order = s.row+1, base+o.order
		s.pushed = max(s.pushed, o.order)
	}
}

// addRows decodes a segment's body. It adds the self time of all its rows, and the phases' durations in the worker's rows from
// one up to another.
func (r *merger) addRows(s *segment, from, to int) error {
	if s.collapsed {
		return nil
	}
	from, to = min(max(from-s.row, 0), s.rows), min(max(to-s.row, 0), s.rows)
	rows := &r.rows
	unused := slices.Grow(r.unused[:0], s.rows)[:s.rows]
	rows.counts = slices.Grow(rows.counts[:0], s.rows)[:s.rows]
	r.unused = unused
	return codec.Decode(s.columns, func(c *codec.Coder) {
		for i := range s.names {
			n := &s.names[i]
			rows.last, rows.earlier = unused, nil
			if n.last.calls > 0 {
				rows.last = r.sweep.pairs[n.id].last.self[s.row:][:s.rows]
			}
			if n.earlier.calls > 0 {
				rows.earlier = r.sweep.pairs[n.id].earlier.self[s.row:][:s.rows]
			}
			rows.code(c)
			kept := rows.durations[sum(rows.counts[:from]) : int64(len(rows.durations))-sum(rows.counts[to:])]
			if len(kept) > 0 {
				r.phases.add(n.id, kept...)
			}
		}
	})
}

func sum(values []int64) (total int64) {
	for _, value := range values {
		total += value
	}
	return total
}

func (w *Worker) setInterruptions(found []interruption) {
	for _, i := range found {
		if i.Number == unknown.Int && i.row >= 0 {
			i.Number = w.Steps[i.row].Number
		}
		if i.shortens {
			w.Steps[i.row].Interrupted = true
		}
		w.Interruptions = append(w.Interruptions, i.Interruption)
	}
}

// keptRows returns the rows that the filter keeps. Numbers and starts both ascend, so they are consecutive.
func (r *merger) keptRows(steps []Step) (from, to int) {
	if !r.filter.Narrows() {
		return 0, len(steps)
	}
	keeps := func(s Step) bool { return r.filter.KeepsStep(s.Number) && r.filter.KeepsStart(s.Start) }
	from = max(slices.IndexFunc(steps, keeps), 0)
	for to = from; to < len(steps) && keeps(steps[to]); {
		to++
	}
	return from, to
}

// narrow cuts a worker down to its rows from one up to another. Its columns have only those rows already.
func (r *merger) narrow(l *life, from, to int) {
	// Copying lets the steps that are left out be freed.
	kept := slices.Clone(l.Steps[from:to])
	if r.filter.CutsOnlyTheStart() {
		end := *l.Worker
		end.Steps, l.end = kept, &end
		if from == to && len(l.Steps) > 0 {
			end.Steps = []Step{l.Steps[len(l.Steps)-1]}
		}
		end.Earlier = l.before(len(l.Steps) - len(end.Steps))
		end.Interruptions = slices.Clone(l.Interruptions)
		for i := range end.Interruptions {
			end.Interruptions[i].Number = unknown.Int // Its step may be in a segment that was not read.
		}
	}
	if from == to {
		l.Steps = nil
		l.Columns = nil
		l.Interruptions = nil
		l.First = 0
		l.Last = 0
		l.Tail = Tail{}
		return
	}
	if from > 0 {
		l.First = l.Steps[from].Start
	}
	if to < len(l.Steps) {
		l.Last, r.cutShort = l.Steps[to].Start, true
	}
	l.Steps = kept
	l.Interruptions = slices.DeleteFunc(l.Interruptions, func(i Interruption) bool { return !l.covers(i.Start) })
}

// before sums up the steps that come before a row.
func (l *life) before(row int) (past Past) {
	// A collapsed segment's single row does not describe its steps, but its past does.
	known := 0
	for _, s := range l.segments {
		if s.collapsed && s.row < row {
			past.addSteps(l.Steps[known:], s.row-known)
			past.add(s.past)
			known = s.row + 1
		}
	}
	past.addSteps(l.Steps[known:], row-known)
	return past
}

func (w *Worker) covers(instant int64) bool { return instant >= w.First && instant < w.Last }

// maxProcessesWithFigures is the largest run in which every rank keeps the figures that the job recorded.
const maxProcessesWithFigures = 64
