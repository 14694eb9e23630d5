package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/model"
)

// A worker has columns for its longest names only; the time of the rest is
// their parents'. Instrumented loops have about twenty names in a step.
const (
	mostColumnNames = 64
	// fewestColumnNames applies when steps have few spans each, so that memory stays in step with spans.
	fewestColumnNames = 12
)

// sweep turns one worker's spans, in order of their starts, into columns. A
// span's parent is the innermost span that contains it, and its self time is
// its duration less the union of its children. The zero value is ready, and can be used again.
type sweep struct {
	worker *Worker
	totals [maxNames]int64
	slots  [maxNames]*slot
	seen   []nameID
	stack  []frame
}

func (s *sweep) fill(w *Worker, spans []span, names *names) {
	s.worker = w
	s.listSteps(spans)
	s.chooseNames(spans)

	row, skipUntil := -1, int64(0)
	for i := range spans {
		next := spans[i]
		if next.role == dialect.RoleStep {
			s.closeAll()
			row, skipUntil = row+1, 0
			s.openStep(next, row)
			continue
		}
		if next.start < skipUntil || next.role == dialect.RoleJob || next.role == dialect.RoleBackground || !s.fit(&next, row) {
			continue
		}
		switch {
		case next.role.Interrupts():
			skipUntil = next.end
			s.interrupt(next, row)
		case s.slots[next.id] == nil:
		case next.role == dialect.RoleData && overlapsPass(spans[i:]):
			// A loader's own thread keeps nobody waiting.
		default:
			s.open(&next, row)
		}
	}
	s.closeAll()
	s.collectColumns(names)
}

func (s *sweep) listSteps(spans []span) {
	w, count := s.worker, 0
	for i := range spans {
		w.Last = max(w.Last, spans[i].end)
		if spans[i].role == dialect.RoleStep {
			count++
		}
	}
	if len(spans) > 0 {
		w.First = spans[0].start
	}
	w.Steps = make([]Step, 0, count)
	skips := 0
	for i := range spans {
		if step := &spans[i]; step.role == dialect.RoleStep {
			if n := len(w.Steps); n > 0 && w.Steps[n-1].Number+1 != step.number {
				skips++
			}
			w.Steps = append(w.Steps, Step{Number: step.number, Start: step.start, End: step.end, WarmUp: len(w.Steps) == 0})
		}
	}
	// A lost batch of spans makes one skip, and sampling makes many.
	w.Sampled = skips*5 >= count && skips > 0
}

func (s *sweep) chooseNames(spans []span) {
	s.seen = s.seen[:0]
	for i := range spans {
		if p := &spans[i]; p.id != unnamed && p.role != dialect.RoleJob && p.role != dialect.RoleBackground && !p.role.Interrupts() {
			if s.totals[p.id] == 0 {
				s.seen = append(s.seen, p.id)
			}
			s.totals[p.id] = min(s.totals[p.id]+p.duration()+1, 1<<62)
		}
	}
	slices.SortStableFunc(s.seen, func(a, b nameID) int { return cmp.Compare(s.totals[b], s.totals[a]) })
	for _, id := range s.seen {
		s.totals[id] = 0
	}
	limit := min(max(4*len(spans)/max(len(s.worker.Steps), 1), fewestColumnNames), mostColumnNames)
	s.seen = append(s.seen[:min(len(s.seen), limit)], untraced)
	for _, id := range s.seen {
		s.slots[id] = &slot{row: -1}
	}
}

// cycleEnd is where a step's row ends: at the next step's start if that is its successor.
func (s *sweep) cycleEnd(row int) int64 {
	w := s.worker
	if row+1 < len(w.Steps) && !w.Sampled && w.Steps[row+1].Number == w.Steps[row].Number+1 {
		return max(w.Steps[row+1].Start, w.Steps[row].End)
	}
	return w.Steps[row].End
}

// openStep puts a step on the stack, within a frame for its whole row.
func (s *sweep) openStep(step span, row int) {
	cycle := span{start: step.start, end: s.cycleEnd(row), device: -1, label: label{id: untraced}}
	s.worker.Steps[row].Seconds = float32(Seconds(cycle.duration()))
	s.stack = append(s.stack, frame{span: cycle, row: row})
	s.push(&step, row)
}

// fit reports whether a span keeps within a step or between two, and trims
// what rounding left outside. One that does not wraps steps, or runs beside them.
func (s *sweep) fit(next *span, row int) bool {
	var limit int64
	switch steps := s.worker.Steps; {
	case row >= 0 && next.start < steps[row].End:
		limit = steps[row].End
	case row+1 < len(steps):
		limit = steps[row+1].Start
	default:
		return true
	}
	if next.end-limit > (next.end-next.start)/10 {
		return false
	}
	next.end = min(next.end, limit)
	return true
}

// overlapsPass reports whether a pass begins while the first span is open.
func overlapsPass(spans []span) bool {
	// A loader has few children, and looking further would make nested ones quadratic.
	for _, later := range spans[1:min(len(spans), 16)] {
		if later.start >= spans[0].end-(spans[0].end-spans[0].start)/10 {
			break
		}
		if later.role.IsPass() || later.role == dialect.RolePasses {
			return true
		}
	}
	return false
}

func (s *sweep) interrupt(next span, row int) {
	w := s.worker
	if next.number == noNumber {
		if next.number = model.Unknown; row >= 0 {
			next.number = w.Steps[row].Number
		}
	}
	w.Interruptions = append(w.Interruptions, Interruption{next.role, next.start, next.end, next.number})
	next.device = -1
	if s.closeBefore(&next) {
		s.stack[len(s.stack)-1].cover(&next)
		w.Steps[row].Seconds = max(0, w.Steps[row].Seconds-float32(Seconds(next.duration())))
		w.Steps[row].Interrupted = true
	}
}

func (s *sweep) open(next *span, row int) {
	within := s.closeBefore(next)
	switch {
	case len(s.stack) <= 1 && next.role == dialect.RoleData && s.leadsTo(row+1):
		// A batch that is fetched between two steps is for the later one.
		s.push(next, row+1)
	case within:
		s.push(next, s.stack[len(s.stack)-1].row)
	}
}

func (s *sweep) leadsTo(row int) bool {
	steps := s.worker.Steps
	return row < len(steps) && !s.worker.Sampled && (row == 0 || steps[row].Number == steps[row-1].Number+1)
}

// closeBefore closes the frames that do not contain a span, and reports whether any is left.
func (s *sweep) closeBefore(next *span) bool {
	for n := len(s.stack); n > 0; n-- {
		if top := &s.stack[n-1]; top.end >= next.end && top.end > next.start {
			return true
		}
		s.closeTop()
	}
	return false
}

func (s *sweep) closeAll() {
	for len(s.stack) > 0 {
		s.closeTop()
	}
}

func (s *sweep) push(next *span, row int) {
	if n := len(s.stack); n > 0 {
		parent := &s.stack[n-1]
		if next.role == dialect.RoleStep {
			// The time between steps is the host's, whatever the device did within them.
			parent.cover(&span{start: next.start, end: next.end, device: -1})
		} else {
			parent.cover(next)
		}
		if next.role == dialect.RoleWork && (parent.role.IsPass() || parent.role.Waits() || parent.role == dialect.RoleData) {
			next.role = parent.role
		}
		if holder := s.slots[parent.id]; holder != nil && next.role.IsPass() && !parent.role.IsPass() {
			holder.holdsPasses = true
		}
	}
	s.worker.DeviceTimed = s.worker.DeviceTimed || next.device >= 0
	// Filling the frame in place saves copying it for every span.
	s.stack = append(s.stack, frame{})
	top := &s.stack[len(s.stack)-1]
	top.span, top.row = *next, row
}

func (s *sweep) closeTop() {
	f := &s.stack[len(s.stack)-1]
	s.stack = s.stack[:len(s.stack)-1]
	if c := s.slots[f.id]; c != nil {
		c.add(f, s.worker.Steps)
	}
}

func (s *sweep) collectColumns(names *names) {
	for _, id := range s.seen {
		s.worker.Columns = s.slots[id].appendColumns(s.worker.Columns, names.texts[id])
		s.slots[id] = nil
	}
}
