package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
)

// maxColumnNames is how many of a worker's longest names get columns. The time of the rest counts as their parents'. Instrumented
// loops have about twenty.
const maxColumnNames = 64

// sweep turns one worker's spans, in order of their starts, into tallies. A
// span's parent is the innermost span that contains it, and its self time is
// its duration less the union of its children. The zero value is ready, and can be used again.
type sweep struct {
	worker *Worker
	// totals has each name's nanoseconds, and one more for each span.
	totals [maxNames]int64
	roles  [maxNames]dialect.Role
	seen   []nameID
	// pairs indexes chosen by name. Chosen's spare capacity holds pairs to reuse.
	pairs  [maxNames]*columnPair
	chosen []*columnPair

	// row is that of the last step that began, or -1.
	row    int
	stack  []frame
	pushed int
	// behind is how much longer the device took than the host, over the outermost spans of the row.
	behind int64
	// fetched has the waits for the next step's data. They are tallied when that step begins.
	fetched       []occurrence
	interruptions []interruption
}

// interruption is an Interruption whose Number is still the span's own, which may be unknown.
type interruption struct {
	Interruption
	row int
	// shortens says that its time was taken out of its row.
	shortens bool
}

// chooseNames gives columns to the longest names of some spans and segments, and reports whether every name got them.
func (s *sweep) chooseNames(spans []span, segments []*segment, names *names) bool {
	for _, id := range s.seen {
		s.totals[id] = 0
	}
	s.seen = s.seen[:0]
	for i := range spans {
		s.note(label{spans[i].id, spans[i].role}, spans[i].duration()+1)
	}
	for _, segment := range segments {
		for i := range segment.names {
			s.note(segment.names[i].label, segment.names[i].total)
		}
	}
	slices.SortFunc(s.seen, func(a, b nameID) int {
		return cmp.Or(cmp.Compare(s.totals[b], s.totals[a]), cmp.Compare(names.texts[a], names.texts[b]))
	})
	for _, c := range s.chosen {
		s.pairs[c.id] = nil
	}
	s.chosen = slices.Grow(s.chosen[:0], maxColumnNames+1)[:min(len(s.seen), maxColumnNames)+1]
	for i := range s.chosen {
		id := untraced
		if i < len(s.chosen)-1 {
			id = s.seen[i]
		}
		if s.chosen[i] == nil {
			s.chosen[i] = &columnPair{}
		}
		s.pairs[id] = s.chosen[i]
		s.pairs[id].reset(id, s.roles[id])
	}
	return len(s.seen) <= maxColumnNames
}

func (s *sweep) note(l label, total int64) {
	if total == 0 || l.id == unnamed || l.role == dialect.RoleBackground || marksTraining(l.role) {
		return
	}
	if s.totals[l.id] == 0 {
		s.seen = append(s.seen, l.id)
		s.roles[l.id] = l.role
	} else if l.role == dialect.RoleStep {
		s.roles[l.id] = l.role
	}
	s.totals[l.id] = min(s.totals[l.id]+total, maxSum)
}

// begin starts on a worker that has its steps, once its names have been chosen.
func (s *sweep) begin(w *Worker) {
	s.worker = w
	s.row = -1
	s.fetched = s.fetched[:0]
	s.interruptions = s.interruptions[:0]
}

// take sweeps the next spans. They must stop just before a step, or at the worker's end.
func (s *sweep) take(spans []span) {
	skipUntil := int64(0)
	for i := range spans {
		next := spans[i]
		if next.role == dialect.RoleStep {
			skipUntil = 0
			s.openStep(&next)
			continue
		}
		if next.start < skipUntil || next.role == dialect.RoleJob || next.role == dialect.RoleBackground || !s.fit(&next) {
			continue
		}
		switch {
		case next.role.Interrupts():
			skipUntil = next.end
			s.interrupt(next)
		case s.pairs[next.id] == nil:
		case next.role == dialect.RoleData && s.overlapsPass(spans[i:]):
			// A loader's own thread keeps nobody waiting.
		default:
			s.open(&next, i+1 == len(spans) || spans[i+1].start >= next.end)
		}
	}
	s.closeAll()
}

// CycleEnd is where a step's row ends: at the next step's start if that is its successor.
func (w *Worker) CycleEnd(row int) int64 {
	if w.follows(row + 1) {
		return max(w.Steps[row+1].Start, w.Steps[row].End)
	}
	return w.Steps[row].End
}

// follows reports whether the time before a step is known to lead up to it.
func (w *Worker) follows(row int) bool {
	return row < len(w.Steps) && !w.Sampled && (row == 0 || w.Steps[row].Number == w.Steps[row-1].Number+1)
}

// openStep puts a step on the stack, within a frame for its whole row.
func (s *sweep) openStep(step *span) {
	s.closeAll()
	s.row++
	for i := range s.fetched {
		s.tally(&s.fetched[i])
	}
	s.fetched = s.fetched[:0]
	cycle := span{start: step.start, end: s.worker.CycleEnd(s.row), device: unknown.Float32, id: untraced}
	s.worker.Steps[s.row].Seconds = float32(Seconds(cycle.duration()))
	s.behind = 0
	s.push(&cycle, s.row)
	s.push(step, s.row)
}

// fit reports whether a span lies within one step or between two, and trims what rounding left outside. Any other span wraps
// steps, or runs beside them.
func (s *sweep) fit(next *span) bool {
	var limit int64
	switch steps := s.worker.Steps; {
	case s.row >= 0 && next.start < steps[s.row].End:
		limit = steps[s.row].End
	case s.row+1 < len(steps):
		limit = steps[s.row+1].Start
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
func (s *sweep) overlapsPass(spans []span) bool {
	// A loader has few children, and looking further would make nested ones quadratic.
	for _, later := range spans[1:min(len(spans), 16)] {
		if later.start >= spans[0].end-(spans[0].end-spans[0].start)/10 {
			break
		}
		if (later.role.IsPass() || later.role == dialect.RolePasses) && s.fit(&later) {
			return true
		}
	}
	return false
}

func (s *sweep) interrupt(next span) {
	i := interruption{Interruption: Interruption{next.role, next.start, next.end, next.number}, row: s.row}
	// A save first waits for the steps that the GPU has yet to run, and that time is theirs.
	if own := next.duration(); own < (next.end-next.start)/100*99 {
		i.Start = i.End - own
	}
	next.device = unknown.Float32
	if s.closeBefore(&next) {
		s.stack[len(s.stack)-1].cover(&next)
		i.shortens = s.row >= 0
	}
	if i.shortens {
		step := &s.worker.Steps[s.row]
		step.Seconds = max(0, step.Seconds-float32(Seconds(next.duration())))
	}
	s.interruptions = append(s.interruptions, i)
}

// open adds a span to the sweep. Most spans are leaves, within which no other begins, and those need no frame.
func (s *sweep) open(next *span, leaf bool) {
	within, row := s.closeBefore(next), s.row+1
	switch {
	case len(s.stack) <= 1 && next.role == dialect.RoleData && s.worker.follows(row):
		// A batch that is fetched between two steps is for the later one.
	case within:
		row = s.stack[len(s.stack)-1].row
	default:
		return
	}
	if !leaf {
		s.push(next, row)
		return
	}
	s.enter(next)
	s.tally(&occurrence{next.id, row, s.pushed, next.duration(), next.leafPosition(s.worker.Steps[row].Start)})
}

func (s *sweep) tally(o *occurrence) {
	if o.row > s.row {
		s.fetched = append(s.fetched, *o)
	} else if c := s.pairs[o.id]; c != nil {
		c.add(o, len(s.worker.Steps))
	}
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
		parentID = parent.id
		if parentID == untraced {
			// The time between steps is the host's, whatever the device did within the spans around it.
			parent.cover(&span{start: next.start, end: next.end, device: unknown.Float32})
			s.behind += next.duration() - (next.end - next.start)
		} else {
			parent.cover(next)
		}
	}
	if c := s.pairs[next.id]; c != nil {
		c.addParent(parentID)
	}
	s.worker.DeviceTimed = s.worker.DeviceTimed || next.hasDeviceTime()
	s.pushed++
}

func (s *sweep) push(next *span, row int) {
	s.enter(next)
	// Filling the frame in place saves copying it for every span.
	s.stack = append(s.stack, frame{})
	top := &s.stack[len(s.stack)-1]
	top.span = *next
	top.row = row
	top.order = s.pushed
}

func (s *sweep) closeTop() {
	f := &s.stack[len(s.stack)-1]
	s.stack = s.stack[:len(s.stack)-1]
	// A host that runs ahead of its GPU has short steps until the queue of launches is full. So a row that is wholly covered by
	// spans takes the GPU's length.
	if f.id == untraced && s.behind != 0 && f.duration()-f.covered <= f.duration()/100 {
		step := &s.worker.Steps[f.row]
		step.Seconds = max(0, step.Seconds+float32(Seconds(s.behind)))
	}
	s.tally(&occurrence{f.id, f.row, f.order, max(0, f.duration()-f.covered), f.position(s.worker.Steps[f.row].Start)})
}
