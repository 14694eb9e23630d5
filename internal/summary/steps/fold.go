package steps

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs"
)

// batch is a plan, with what its names and sheets stand for.
type batch struct {
	Plan
	labels       []label
	outlineNames []string
	sheets       []*sheet
}

// fold is one process of a batch.
type fold struct {
	process *runs.Process
	// spans are its outline, and then its loose spans too.
	spans []span
	// lives has the sheets of each life. That, and counted, is what the outline alone suggests.
	lives   [][]*sheet
	counted bool
	refused bool
	// folded has the windows that were.
	folded []Window
}

// sheet is what came of a Sheet.
type sheet struct {
	fold *fold
	// row is that of its first window.
	row  int
	step nameID
	// kept says that the filter keeps its steps.
	kept  bool
	piles []pile
}

// pile is a Pile with the run's ids for the plan's names.
type pile struct {
	*Pile
	label
	children []nameID
}

// isPhase reports whether the pile's spans are in no outline, or were taken out of it.
func (p *pile) isPhase() bool { return p.Name > TheStep }

// plan adds the sheets of a process, unless too few of its steps can be folded.
func (r *reader) plan(b *batch, p *runs.Process, outline []span) *fold {
	r.names.sort(outline)
	spans, _, _ := r.arrange(append(r.spans[:0], outline...))
	r.spans = spans[:0]
	plain := plainSteps(outline, spans)
	if !slices.Contains(plain, true) {
		return nil
	}
	lives, counted := splitLives(spans)
	f := &fold{process: p, spans: outline, lives: make([][]*sheet, len(lives)), counted: counted}
	// The first window takes what comes before the first step.
	b.Sheets, b.sheets = append(b.Sheets, Sheet{Process: p.ID, Windows: []Window{{}}}), append(b.sheets, &sheet{fold: f})
	for i, life := range lives {
		var w Worker
		w.listSteps(life)
		row := 0
		for _, s := range life {
			if s.role != dialect.RoleStep {
				continue
			}
			window := Window{Start: s.start}
			// The tail is made of the spans of the last two steps.
			if plain[row] && row+2 < len(w.Steps) {
				window = Window{s.start, s.end, w.cycleEnd(row), w.Steps[row+1].Start}
			}
			if r.events[p.ID].asksAbout(window) {
				window = Window{Start: s.start}
			}
			kept := r.keeps(w.Steps[row])
			if last := b.sheets[len(b.sheets)-1]; row == 0 || row-last.row == SheetRows || last.step != s.id || last.kept != kept {
				next := &sheet{fold: f, row: row, step: s.id, kept: kept}
				b.sheets, f.lives[i] = append(b.sheets, next), append(f.lives[i], next)
				b.Sheets = append(b.Sheets, Sheet{Process: p.ID, StepName: slices.Index(b.labels, label{s.id, s.role})})
			}
			windows := &b.Sheets[len(b.Sheets)-1].Windows
			*windows = append(*windows, window)
			row++
		}
		plain = plain[row:]
	}
	return f
}

// plainSteps reports for each step of an arranged outline whether the next one follows it, by
// clock and number, with nothing of the outline before that but job spans and its own inner steps.
func plainSteps(outline, arranged []span) (plain []bool) {
	// count returns how many of the spans that start in a step's window meet a condition.
	count := func(spans []span, step, next *span, meets func(*span) bool) (n int) {
		i := sort.Search(len(spans), func(i int) bool { return spans[i].start >= step.start })
		for ; i < len(spans) && spans[i].start < next.start; i++ {
			if meets(&spans[i]) {
				n++
			}
		}
		return n
	}
	var step *span
	for i := range arranged {
		next := &arranged[i]
		if next.role != dialect.RoleStep {
			continue
		}
		if step != nil {
			follows := step.start < step.end && step.end <= next.start && next.start-step.start <= LongestWindow &&
				(step.number < next.number || step.number == noNumber)
			usual := func(s *span) bool {
				return !s.is(marked) && (s == step || s.role == dialect.RoleWork && s.id != step.id && s.end <= next.start)
			}
			plain = append(plain, follows &&
				count(arranged, step, next, usual) == count(outline, step, next, func(s *span) bool { return s.role != dialect.RoleJob }))
		}
		step = next
	}
	return append(plain, false)
}

// parts cuts the batch of one process into about so many, by the ends of its spans, which stores have an
// index of. A span that outlasts its own part comes loose in the first window of a later one.
func (b *batch) parts(count int) iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		size := (len(b.Sheets)-1)/count + 1
		for from, to, endsFrom := 1, 0, int64(0); from < len(b.Sheets); from = to {
			part := *b
			part.EndsFrom, part.EndsBefore = endsFrom, math.MaxInt64
			if to = min(from+size, len(b.Sheets)); to < len(b.Sheets) {
				endsFrom = b.Sheets[to].Windows[0].Start
				part.EndsBefore = endsFrom
				// A window must have all its spans in one part to be folded.
				for _, sheet := range b.Sheets[from:to] {
					for i, w := range sheet.Windows {
						if w.Bound >= endsFrom {
							sheet.Windows[i] = Window{Start: w.Start}
						}
					}
				}
			}
			part.Sheets, part.sheets = slices.Concat(b.Sheets[:1], b.Sheets[from:to]), slices.Concat(b.sheets[:1], b.sheets[from:to])
			if !yield(&part) {
				return
			}
		}
	}
}

// take files a pile that the folder returned.
func (b *batch) take(from *Pile) {
	s := b.sheets[from.Sheet]
	labelOf := func(name int) label {
		if name == TheStep {
			return label{s.step, dialect.RoleStep}
		}
		return b.labels[name]
	}
	switch l := labelOf(from.Name); {
	case from.Part == Refused:
		s.fold.refused = true
	case from.Part != Loose:
		p := pile{Pile: from, label: l}
		for _, child := range from.Children {
			p.children = append(p.children, labelOf(int(child)).id)
		}
		s.piles = append(s.piles, p)
		for _, row := range from.Rows {
			s.fold.folded = append(s.fold.folded, b.Sheets[from.Sheet].Windows[row])
		}
	case from.Name != Between && l.role != dialect.RoleStep:
		for _, loose := range from.Spans {
			s.fold.spans = append(s.fold.spans, span{loose.Start, loose.End, noNumber, loose.DeviceSeconds, l.id, l.role, 0})
		}
	}
}

// mark flags the steps that were folded, and drops their inner steps, which are in the piles. A span
// that came from a later part was not seen by the folder: it reports false unless the sweep would ignore it too.
func (f *fold) mark(spans []span) (_ []span, sound bool) {
	slices.SortFunc(f.folded, func(a, b Window) int { return cmp.Compare(a.Start, b.Start) })
	windows, kept := f.folded, spans[:0]
	var within *Window
	for _, s := range spans {
		switch {
		case s.role == dialect.RoleStep:
			if within = nil; len(windows) > 0 && windows[0].Start == s.start {
				s.flags, within, windows = s.flags|folded, &windows[0], windows[1:]
			}
		case within == nil || s.role == dialect.RoleJob || s.role == dialect.RoleBackground:
		case s.end <= within.Bound:
			continue
		case !s.outlasts(within.Bound) || s.role.IsPass() || s.role == dialect.RolePasses:
			return nil, false
		}
		kept = append(kept, s)
	}
	return kept, true
}

// addPiles adds what was folded to what the sweep has found.
func (s *sweep) addPiles(sheets []*sheet) {
	for _, sheet := range sheets {
		for _, p := range sheet.piles {
			if p.Part == Aside {
				continue
			}
			side, row := &s.slots[p.id].sides[own], sheet.row
			if p.Part >= LastFetched {
				side, row = &s.slots[p.id].sides[ahead], row+1
			}
			t := &side.last
			if p.Part == Earlier || p.Part == EarlierFetched {
				t = &side.earlier
			}
			self := t.count(p.Calls, &p.At, len(s.worker.Steps))[row:]
			for i, nanoseconds := range p.Self {
				self[i] += nanoseconds
			}
			for _, child := range p.children {
				s.slots[child].addParent(p.id)
			}
			s.worker.DeviceTimed = s.worker.DeviceTimed || p.DeviceTimed
		}
	}
}
