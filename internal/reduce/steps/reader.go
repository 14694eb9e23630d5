package steps

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
)

// span is the little that is kept of a span while its process is reduced.
type span struct {
	start, end int64
	number     int64   // or noNumber
	device     float32 // seconds, or negative
	label
	// truncated spans were ended by a shutdown, and failed ones, which are steps, by an error.
	truncated, failed bool
}

const (
	noNumber = math.MinInt64
	// Step numbers beyond this are not counts of anything, and their differences could overflow.
	largestNumber = 1 << 53
	// A device time beyond a day is in some other unit.
	longestDeviceSeconds = 86400
)

// duration is in nanoseconds, and is the device's if the span has that.
func (s *span) duration() int64 {
	if s.device >= 0 {
		return int64(float64(s.device) * 1e9)
	}
	return s.end - s.start
}

// reader reduces a share of a run's processes, one after another.
type reader struct {
	*reduction
	names   *names
	labels  *record.Memo[label]
	marks   *record.Picker // device time, truncated
	numbers *record.Picker
	ranks   *record.Picker
	sweep   sweep

	// spans are the current process's, but for those that name their own rank.
	spans  []span
	byRank map[int][]span

	workers  []owned
	leftOut  LeftOut
	cutShort bool
}

type owned struct {
	worker  *Worker
	process *model.Process
}

func newReader(r *reduction, n *names) *reader {
	t := &r.dialect.Training
	return &reader{
		reduction: r, names: n, labels: record.NewMemo(n.label), byRank: map[int][]span{},
		marks:   record.NewPicker(t.DeviceSeconds, t.Truncated),
		numbers: record.NewPicker(t.StepNumber),
		ranks:   record.NewPicker(r.dialect.Process.Rank),
	}
}

func (r *reader) read(ctx context.Context, processes []*model.Process) error {
	query := record.Query{Signal: record.Traces, Columns: record.Times | record.Names | record.Attributes | record.Details}
	for _, p := range processes {
		query.Processes = append(query.Processes, p.ID)
	}
	err := r.source.Scan(ctx, query, func(b *record.Block) error {
		for ; processes[0].ID != b.Process; processes = processes[1:] {
			r.finish(processes[0])
		}
		r.collect(b, processes[0])
		return nil
	})
	if err != nil {
		return err
	}
	for _, p := range processes {
		r.finish(p)
	}
	return nil
}

func (r *reader) collect(b *record.Block, p *model.Process) {
	if len(r.spans) == 0 {
		r.spans = slices.Grow(r.spans, int(p.Activity[record.Traces].Count))
	}
	for i := range b.Len() {
		if !record.Timed(b.Start[i], b.End[i]) {
			continue
		}
		s := span{start: b.Start[i], end: b.End[i], number: noNumber, device: -1, label: r.labels.At(&b.Name, i)}
		if r.marks.Any(b, i) {
			marks := r.marks.Pick(b, i)
			if seconds, ok := marks[0].Float(); ok && seconds <= longestDeviceSeconds {
				s.device = float32(seconds)
			}
			s.truncated = marks[1].True()
		}
		if s.role == dialect.RoleStep || s.role == dialect.RoleCheckpoint {
			if n, ok := r.numbers.Pick(b, i)[0].Int(); ok && n >= 0 && n <= largestNumber {
				s.number = n
			}
			s.failed = s.role == dialect.RoleStep && record.ReadSpanDetail(b.Detail.At(i)).Status == record.StatusError
		}
		if p.Rank == model.Unknown && r.ranks.Any(b, i) {
			if rank, ok := r.ranks.Pick(b, i)[0].Int(); ok && rank >= 0 && rank <= math.MaxInt32 {
				r.byRank[int(rank)] = append(r.byRank[int(rank)], s)
				continue
			}
		}
		r.spans = append(r.spans, s)
	}
}

// finish reduces the spans that were collected, which are all of one process.
func (r *reader) finish(p *model.Process) {
	if len(r.byRank) == 1 {
		// One rank named on some spans is the rank of them all.
		for rank, spans := range r.byRank {
			r.byRank[rank], r.spans = append(spans, r.spans...), r.spans[:0]
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(r.byRank)) {
		r.reduceRank(p, rank, r.byRank[rank])
	}
	if len(r.byRank) == 0 {
		r.reduceRank(p, p.Rank, r.spans)
	}
	r.spans = r.spans[:0]
	clear(r.byRank)
}

func (r *reader) reduceRank(p *model.Process, rank int, spans []span) {
	trains := isLensRank(p) && len(spans) > 0 || r.events[p.ID].inStep() || r.fates[p.ID].WaitsToStart() || slices.ContainsFunc(spans, func(s span) bool {
		return s.role == dialect.RoleStep || rank != model.Unknown && marksTraining(s.role)
	})
	if !trains {
		return
	}
	sortByStart(spans)
	truncateFailure(spans)
	spans, truncated := setTruncatedAside(spans)
	spans = r.dropNestedSteps(spans)

	lives, counted := splitLives(spans)
	for i, life := range lives {
		w := &Worker{
			Rank: rank, WorldSize: p.WorldSize, PID: p.PID, Host: p.Host, Service: p.Service,
			Place: place(p, rank, &r.dialect.Training), Counted: counted,
		}
		r.sweep.fill(w, life, r.names)
		if i == len(lives)-1 {
			w.Tail = r.tail(p, w, life, truncated)
			r.fates[p.ID].settle(w)
		}
		if r.filter.Narrows() {
			life = r.narrow(w, life)
		}
		r.names.add(life)
		r.workers = append(r.workers, owned{w, p})
	}
	for i := range spans {
		if spans[i].id == unnamed {
			r.leftOut.Unnamed++
		}
	}
}

// truncateFailure treats a last step that ended in an error as unfinished,
// along with the spans around it, and those in which it spent most of its time and ended.
func truncateFailure(spans []span) {
	last := lastStep(spans)
	if last < 0 || !spans[last].failed {
		return
	}
	step := spans[last]
	length := step.end - step.start
	for i := 0; i < len(spans) && spans[i].start <= step.end; i++ {
		s := &spans[i]
		s.truncated = s.truncated || s.start <= step.start+length/2 && s.end >= step.end-length/100
	}
}

func setTruncatedAside(spans []span) (finished, truncated []span) {
	if !slices.ContainsFunc(spans, func(s span) bool { return s.truncated }) {
		return spans, nil
	}
	return slices.DeleteFunc(spans, func(s span) bool {
		if s.truncated {
			truncated = append(truncated, s)
		}
		return s.truncated
	}), truncated
}

// compareSpans puts a span before those that it contains.
func compareSpans(a, b span) int {
	if a.start != b.start {
		return cmp.Compare(a.start, b.start)
	}
	if aStep, bStep := a.role == dialect.RoleStep, b.role == dialect.RoleStep; aStep && !bStep {
		return -1
	} else if bStep && !aStep {
		return 1
	}
	depth := func(s span) int {
		switch {
		case s.role.Waits():
			return 2
		case s.role == dialect.RolePasses || s.role == dialect.RoleJob:
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(b.end, a.end), cmp.Compare(depth(a), depth(b)), cmp.Compare(a.id, b.id))
}

// sortByStart takes linear time on spans in the order in which they ended, as
// exporters send them: then each need only move back past its own children.
func sortByStart(spans []span) {
	moves := 8 * len(spans)
	for i := 1; i < len(spans); i++ {
		if spans[i-1].start < spans[i].start {
			continue
		}
		s, j := spans[i], i
		for ; j > 0 && (spans[j-1].start > s.start || compareSpans(spans[j-1], s) > 0); j-- {
			spans[j] = spans[j-1]
		}
		spans[j] = s
		if moves -= i - j; moves < 0 {
			slices.SortFunc(spans, compareSpans)
			return
		}
	}
}

// narrow cuts a worker down to the steps that the filter keeps, and returns their spans.
func (r *reader) narrow(w *Worker, spans []span) []span {
	// Numbers and starts both ascend, so the kept steps are consecutive.
	keeps := func(s Step) bool { return r.filter.KeepsStep(s.Number) && r.filter.KeepsStart(s.Start) }
	from := slices.IndexFunc(w.Steps, keeps)
	if from < 0 {
		w.Steps, w.Columns, w.Interruptions, w.First, w.Last = nil, nil, nil, 0, 0
		w.Tail = Tail{}
		return nil
	}
	to := from
	for to < len(w.Steps) && keeps(w.Steps[to]) {
		to++
	}
	if from > 0 {
		w.First = w.Steps[from].Start
	}
	if to < len(w.Steps) {
		w.Last, r.cutShort = w.Steps[to].Start, true
	}
	w.Steps = w.Steps[from:to]
	for i := range w.Columns {
		w.Columns[i].Seconds = w.Columns[i].Seconds[from:to]
	}
	outside := func(start int64) bool { return start < w.First || start >= w.Last }
	w.Interruptions = slices.DeleteFunc(w.Interruptions, func(i Interruption) bool { return outside(i.Start) })
	return slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return outside(s.start) })
}
