package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/unknown"
)

// fill sweeps a life's spans around its sheets, and gives its worker the steps that the filter keeps.
func (r *merger) fill(p *runs.Process, l *life) error {
	s := &r.sweep
	s.chooseNames(l.spans, l.sheets, r.names)
	s.begin(l.Worker)
	from, to := r.keptRows(l.Steps)
	spans := l.spans
	for _, sheet := range l.sheets {
		n := slices.IndexFunc(spans, func(s span) bool { return s.role == dialect.RoleStep && s.start == sheet.after })
		s.take(spans[:n])
		s.passOver(sheet)
		if err := r.addRows(sheet, from, to); err != nil {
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
		r.fates[p.ID].settle(l.Worker)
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
			return r.everyRanks == nil || l.Rank <= 0 || slices.Contains(r.everyRanks, name)
		}
		l.setSignals(signalNames(&r.dialect.Training), l.readings, wanted)
		// The job may record a figure on any one rank.
		l.setFigures(l.figures, func(name string) bool { return wanted(name) || len(r.run.Processes) <= fewProcesses })
	}
	for i := range l.spans {
		if one := &l.spans[i]; one.isPhase() && (!narrows || l.covers(one.start)) {
			r.phases.add(one.id, one.duration())
		}
	}
	return nil
}

// passOver takes a sheet's head in place of its spans.
func (s *sweep) passOver(sheet *sheet) {
	for i := range sheet.names {
		n := &sheet.names[i]
		if c := s.slots[n.id]; c != nil {
			for _, parent := range n.parents {
				c.addParent(parent)
			}
			c.last.addSheet(&n.last, len(s.worker.Steps))
			c.earlier.addSheet(&n.earlier, len(s.worker.Steps))
		}
	}
	for _, i := range sheet.interruptions {
		i.row = sheet.row + min(i.row, sheet.size()-1)
		s.interruptions = append(s.interruptions, i)
	}
	s.worker.DeviceTimed = s.worker.DeviceTimed || sheet.deviceTimed
	s.row += sheet.size()
	// What was fetched for its first step is in it.
	s.fetched = append(s.fetched[:0], sheet.fetched...)
	base := s.pushed
	for i := range s.fetched {
		o := &s.fetched[i]
		o.row, o.order = s.row+1, base+o.order
		s.pushed = max(s.pushed, o.order)
	}
}

// addRows takes a sheet's body: the self time of all its rows, and the durations of those of its worker's that are kept.
func (r *merger) addRows(s *sheet, from, to int) error {
	if s.folded {
		return nil
	}
	from, to = min(max(from-s.row, 0), s.rows), min(max(to-s.row, 0), s.rows)
	rows, unused := &r.rows, slices.Grow(r.unused[:0], s.rows)[:s.rows]
	rows.counts, r.unused = slices.Grow(rows.counts[:0], s.rows)[:s.rows], unused
	return codec.Decode(s.columns, func(c *codec.Coder) {
		for i := range s.names {
			n := &s.names[i]
			rows.last, rows.earlier = unused, nil
			if n.last.calls > 0 {
				rows.last = r.sweep.slots[n.id].last.self[s.row:][:s.rows]
			}
			if n.earlier.calls > 0 {
				rows.earlier = r.sweep.slots[n.id].earlier.self[s.row:][:s.rows]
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
		if i.Number == noNumber && i.row >= 0 {
			i.Number = w.Steps[i.row].Number
		} else if i.Number == noNumber {
			i.Number = unknown.Int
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

// narrow cuts a worker down to some of its rows, which its columns already are.
func (r *merger) narrow(l *life, from, to int) {
	// A copy lets go of the steps that are left out.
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
			end.Interruptions[i].Number = unknown.Int // Its step may be in a sheet that was not read.
		}
	}
	if from == to {
		l.Steps, l.Columns, l.Interruptions, l.First, l.Last, l.Tail = nil, nil, nil, 0, 0, Tail{}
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
	// A folded sheet's one row says nothing of its steps.
	known := 0
	for _, s := range l.sheets {
		if s.folded && s.row < row {
			past.addSteps(l.Steps[known:], s.row-known)
			past.add(s.past)
			known = s.row + 1
		}
	}
	past.addSteps(l.Steps[known:], row-known)
	return past
}

func (w *Worker) covers(instant int64) bool { return instant >= w.First && instant < w.Last }

// fewProcesses can all keep their figures.
const fewProcesses = 64
