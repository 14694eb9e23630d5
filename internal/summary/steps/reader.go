package steps

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

const spanColumns = record.Times | record.Names | record.Attributes | record.Details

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
	process *runs.Process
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

func (r *reader) read(ctx context.Context, processes []*runs.Process) (err error) {
	if folder, ok := r.source.(Folder); ok {
		if processes, err = r.foldAll(ctx, folder, processes); err != nil || len(processes) == 0 {
			return err
		}
	}
	query := record.Query{Signal: record.Traces, Processes: idsOf(processes), Columns: spanColumns}
	err = r.source.Scan(ctx, query, func(b *record.Block) error {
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

func (r *reader) collect(b *record.Block, p *runs.Process) {
	spans := slices.Grow(r.spans, max(b.Len(), int(p.Activity[record.Traces].Count)-len(r.spans)))
	for i := range b.Len() {
		// Decoding in place spares a copy, which would wait for the fields to be stored.
		s := &spans[:len(spans)+1][len(spans)]
		if !r.decode(b, i, s) {
			continue
		}
		if p.Rank == runs.Unknown && r.ranks.Any(b, i) {
			if rank, ok := r.ranks.Pick(b, i)[0].Int(); ok && rank >= 0 && rank <= math.MaxInt32 {
				r.byRank[int(rank)] = append(r.byRank[int(rank)], *s)
				continue
			}
		}
		spans = spans[:len(spans)+1]
	}
	r.spans = spans
}

// decode reads span i, unless its times are impossible.
func (r *reader) decode(b *record.Block, i int, s *span) bool {
	if !record.Timed(b.Start[i], b.End[i]) {
		return false
	}
	l := r.labels.At(&b.Name, i)
	s.start, s.end, s.number, s.device, s.id, s.role, s.flags = b.Start[i], b.End[i], noNumber, -1, l.id, l.role, 0
	if r.marks.Any(b, i) {
		marks := r.marks.Pick(b, i)
		if seconds, ok := marks[0].Float(); ok && seconds >= 0 && seconds <= LongestDeviceSeconds {
			s.device = float32(seconds)
		}
		if marks[1].Present() {
			s.flags |= marked
		}
		if marks[1].True() {
			s.flags |= truncated
		}
	}
	if s.role == dialect.RoleStep || s.role == dialect.RoleCheckpoint {
		if n, ok := r.numbers.Pick(b, i)[0].Int(); ok && n >= 0 && n <= largestNumber {
			s.number = n
		}
		if s.role == dialect.RoleStep && record.ReadSpanDetail(b.Detail.At(i)).Status == record.StatusError {
			s.flags |= failed
		}
	}
	return true
}

// finish reduces the spans that were collected, which are all of one process.
func (r *reader) finish(p *runs.Process) {
	if len(r.byRank) == 1 {
		// One rank named on some spans is the rank of them all.
		for rank, spans := range r.byRank {
			r.byRank[rank], r.spans = append(spans, r.spans...), r.spans[:0]
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(r.byRank)) {
		r.reduceRank(p, rank, r.byRank[rank], nil)
	}
	if len(r.byRank) == 0 {
		r.reduceRank(p, p.Rank, r.spans, nil)
	}
	r.spans = r.spans[:0]
	clear(r.byRank)
}

func (r *reader) trains(p *runs.Process, rank int, spans []span, hasSpans bool) bool {
	return isLensRank(p) && hasSpans || r.events[p.ID].inStep() || r.fates[p.ID].WaitsToStart() || slices.ContainsFunc(spans, func(s span) bool {
		return s.role == dialect.RoleStep || rank != runs.Unknown && marksTraining(s.role)
	})
}

// reduceRank makes the workers of one rank from its spans, and from its fold if it has one.
// It reports false, and has changed nothing, if the fold rests on a wrong guess.
func (r *reader) reduceRank(p *runs.Process, rank int, spans []span, f *fold) bool {
	if !r.trains(p, rank, spans, len(spans) > 0) {
		return true
	}
	r.names.sort(spans)
	spans, unfinished, overlapping := r.arrange(spans)
	if f != nil {
		var sound bool
		if spans, sound = f.mark(spans); !sound {
			return false
		}
	}
	lives, counted := splitLives(spans)
	sheets := make([][]*sheet, len(lives))
	if f != nil {
		if sheets = f.lives; len(sheets) != len(lives) || f.counted != counted {
			return false
		}
	}
	workers := make([]*Worker, len(lives))
	for i, life := range lives {
		workers[i] = &Worker{
			Rank: rank, WorldSize: p.WorldSize, PID: p.PID, Host: p.Host, Service: p.Service,
			Place: place(p, rank, &r.dialect.Training), Counted: counted,
		}
		if !r.sweep.fill(workers[i], life, sheets[i], r.names) {
			return false
		}
	}

	for i, w := range workers {
		life := lives[i]
		if i == len(lives)-1 {
			w.Tail = r.tail(p, w, life, unfinished)
			r.fates[p.ID].settle(w)
		}
		if r.filter.Narrows() {
			life = r.narrow(w, life)
		}
		r.names.add(life, sheets[i])
		r.workers = append(r.workers, owned{w, p})
	}
	r.leftOut.Overlapping += overlapping
	for i := range spans {
		if spans[i].id == unnamed {
			r.leftOut.Unnamed++
		}
	}
	return true
}

func (r *reader) keeps(s Step) bool {
	return r.filter.KeepsStep(s.Number) && r.filter.KeepsStart(s.Start)
}

// narrow cuts a worker down to the steps that the filter keeps, and returns their spans.
func (r *reader) narrow(w *Worker, spans []span) []span {
	// Numbers and starts both ascend, so the kept steps are consecutive.
	from := slices.IndexFunc(w.Steps, r.keeps)
	if from < 0 {
		w.Steps, w.Columns, w.Interruptions, w.First, w.Last = nil, nil, nil, 0, 0
		w.Tail = Tail{}
		return nil
	}
	to := from
	for to < len(w.Steps) && r.keeps(w.Steps[to]) {
		to++
	}
	if from > 0 {
		w.First = w.Steps[from].Start
	}
	if to < len(w.Steps) {
		w.Last, r.cutShort = w.Steps[to].Start, true
	}
	// Copies let go of the steps that are left out.
	w.Steps = slices.Clone(w.Steps[from:to])
	for i := range w.Columns {
		w.Columns[i].Seconds = slices.Clone(w.Columns[i].Seconds[from:to])
	}
	outside := func(start int64) bool { return start < w.First || start >= w.Last }
	w.Interruptions = slices.DeleteFunc(w.Interruptions, func(i Interruption) bool { return outside(i.Start) })
	return slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return outside(s.start) })
}
