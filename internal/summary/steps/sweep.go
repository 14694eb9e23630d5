package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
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
	roles  [maxNames]dialect.Role
	seen   []nameID
	// slots has those of chosen by name. The rest of chosen's capacity has slots to use again.
	slots  [maxNames]*slot
	chosen []*slot
	stack  []frame
	pushed int
}

// fill gives a worker its steps, columns and interruptions. It reports false
// if there are sheets and too many names, for the time of a name cannot be unfolded.
func (s *sweep) fill(w *Worker, spans []span, sheets []*sheet, names *names) bool {
	s.worker = w
	w.listSteps(spans)
	if all := s.chooseNames(spans, sheets, names); !all && len(sheets) > 0 {
		return false
	}

	row, skipUntil := -1, int64(0)
	for i := range spans {
		next := spans[i]
		if next.role == dialect.RoleStep {
			s.closeAll()
			row, skipUntil = row+1, 0
			s.openStep(&next, row)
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
			s.open(&next, row, i+1 == len(spans) || spans[i+1].start >= next.end)
		}
	}
	s.closeAll()
	s.addPiles(sheets)
	s.inheritRoles()
	for _, c := range s.chosen {
		w.Columns = c.appendColumns(w.Columns, names.texts[c.id], len(w.Steps))
	}
	return true
}

func (w *Worker) listSteps(spans []span) {
	count := 0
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

// chooseNames gives slots to the longest names, and reports whether those are all.
func (s *sweep) chooseNames(spans []span, sheets []*sheet, names *names) bool {
	s.seen = s.seen[:0]
	count := len(spans)
	note := func(id nameID, role dialect.Role, total int64) {
		if id == unnamed || role == dialect.RoleBackground || marksTraining(role) {
			return
		}
		if s.totals[id] == 0 {
			s.seen, s.roles[id] = append(s.seen, id), role
		} else if role == dialect.RoleStep {
			s.roles[id] = role
		}
		s.totals[id] = min(s.totals[id]+total, longestSum)
	}
	for i := range spans {
		note(spans[i].id, spans[i].role, spans[i].duration()+1)
	}
	for _, sheet := range sheets {
		for _, p := range sheet.piles {
			if p.isPhase() {
				note(p.id, asPhase(p.role), int64(p.Histogram.Sum)+int64(p.Calls))
				count += p.Calls
			}
		}
	}
	slices.SortFunc(s.seen, func(a, b nameID) int {
		return cmp.Or(cmp.Compare(s.totals[b], s.totals[a]), cmp.Compare(names.texts[a], names.texts[b]))
	})
	for _, id := range s.seen {
		s.totals[id] = 0
	}
	for _, c := range s.chosen {
		s.slots[c.id] = nil
	}
	limit := min(max(4*count/max(len(s.worker.Steps), 1), fewestColumnNames), mostColumnNames)
	all := len(s.seen) <= limit
	s.seen = append(s.seen[:min(len(s.seen), limit)], untraced)
	s.chosen = slices.Grow(s.chosen[:0], mostColumnNames+1)[:len(s.seen)]
	for i, id := range s.seen {
		if s.chosen[i] == nil {
			s.chosen[i] = &slot{}
		}
		s.slots[id] = s.chosen[i]
		s.slots[id].reset(id, s.roles[id])
	}
	return all
}

// cycleEnd is where a step's row ends: at the next step's start if that is its successor.
func (w *Worker) cycleEnd(row int) int64 {
	if row+1 < len(w.Steps) && !w.Sampled && w.Steps[row+1].Number == w.Steps[row].Number+1 {
		return max(w.Steps[row+1].Start, w.Steps[row].End)
	}
	return w.Steps[row].End
}

// openStep puts a step on the stack, within a frame for its whole row.
func (s *sweep) openStep(step *span, row int) {
	cycle := span{start: step.start, end: s.worker.cycleEnd(row), device: -1, id: untraced}
	s.worker.Steps[row].Seconds = float32(Seconds(cycle.duration()))
	if !step.is(folded) {
		s.push(&cycle, row, own)
		s.push(step, row, own)
	}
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
	if next.outlasts(limit) {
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
		if next.number = runs.Unknown; row >= 0 {
			next.number = w.Steps[row].Number
		}
	}
	w.Interruptions = append(w.Interruptions, Interruption{next.role, next.start, next.end, next.number})
	next.device = -1
	if !s.closeBefore(&next) {
		return
	}
	if s.stack[len(s.stack)-1].cover(&next); row >= 0 {
		w.Steps[row].Seconds = max(0, w.Steps[row].Seconds-float32(Seconds(next.duration())))
		w.Steps[row].Interrupted = true
	}
}

// open takes a span. Most are leaves, within which no other begins, and those need no frame.
func (s *sweep) open(next *span, row int, leaf bool) {
	within, side := s.closeBefore(next), ahead
	switch {
	case len(s.stack) <= 1 && next.role == dialect.RoleData && s.leadsTo(row+1):
		// A batch that is fetched between two steps is for the later one.
		row++
	case within:
		row, side = s.stack[len(s.stack)-1].row, s.stack[len(s.stack)-1].side
	default:
		return
	}
	if !leaf {
		s.push(next, row, side)
		return
	}
	s.enter(next)
	steps := s.worker.Steps
	into := &s.slots[next.id].sides[side]
	into.makeRoom(row, len(steps))
	o := &into.latest
	o.row, o.order, o.self = row, s.pushed, next.duration()
	o.at.setLeaf(next, steps[row].Start)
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

// enter makes a span a child of the top frame.
func (s *sweep) enter(next *span) {
	parentID := untraced
	if n := len(s.stack); n > 0 {
		parent := &s.stack[n-1]
		if parentID = parent.id; next.role == dialect.RoleStep {
			// The time between steps is the host's, whatever the device did within them.
			parent.cover(&span{start: next.start, end: next.end, device: -1})
		} else {
			parent.cover(next)
		}
	}
	if c := s.slots[next.id]; c != nil {
		c.addParent(parentID)
	}
	s.worker.DeviceTimed = s.worker.DeviceTimed || next.device >= 0
	s.pushed++
}

func (s *sweep) push(next *span, row, side int) {
	s.enter(next)
	// Filling the frame in place saves copying it for every span.
	s.stack = append(s.stack, frame{})
	top := &s.stack[len(s.stack)-1]
	top.span, top.row, top.side, top.order = *next, row, side, s.pushed
}

func (s *sweep) closeTop() {
	f := &s.stack[len(s.stack)-1]
	s.stack = s.stack[:len(s.stack)-1]
	if c := s.slots[f.id]; c != nil {
		c.sides[f.side].add(f, s.worker.Steps)
	}
}
