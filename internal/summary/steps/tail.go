package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Tail is how a worker's telemetry ends, which is all that shows of a hang.
type Tail struct {
	// Before lists the spans of the last finished step, counted from the end of
	// the step before it, and Since those that finished later. Both are in order of their ends.
	Before, Since []Finished
	// Open lists the spans that were last known to be open, outermost first.
	Open []Open
	// Heard is when the process last showed that it was alive, by any signal.
	Heard int64
	// HasMetrics says that the process sent any metrics.
	HasMetrics bool
	// OpenSpans is the most spans that its metrics counted as open after its last span, or unknown.Int.
	OpenSpans int
	// Advancing says that its metrics counted more steps or spans after its last span.
	Advancing bool
	// Fate is nil unless its process has one.
	Fate *Fate
}

// Finished is a span of a Tail.
type Finished struct {
	Name    string
	Role    dialect.Role
	Seconds float32
}

// maxFinished is more spans than a step has, unless every layer is traced; then no lists are kept.
const maxFinished = 4096

// maxStartLag is how long after a span's end, in nanoseconds, its process may still start the span in which it gets stuck.
const maxStartLag = 1e9

func (r *merger) tail(p *runs.Process, w *Worker, spans, unfinished []span) Tail {
	t := Tail{OpenSpans: unknown.Int, Open: r.events[p.ID].stillOpen(spans, unfinished, r.names)}
	t.HasMetrics = p.Activity[record.Metrics].Count > 0
	for _, activity := range p.Activity {
		t.Heard = max(t.Heard, activity.Last)
	}
	var from, to int64
	if n := len(w.Steps); n > 0 {
		to = w.Steps[n-1].End
		if n > 1 {
			from = w.Steps[n-2].End
		}
	}
	var late []span
	for i := range spans {
		if s := &spans[i]; s.end > from && s.id != unnamed && s.role != dialect.RoleJob {
			late = append(late, *s)
			if len(late) > 2*maxFinished {
				return t
			}
		}
	}
	// Of spans that end together the inner comes first, but one of no length follows the other.
	slices.SortFunc(late, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.end, b.end), cmp.Compare(min(b.end-b.start, 1), min(a.end-a.start, 1)), r.names.compare(b, a))
	})
	for _, s := range late {
		f := Finished{r.names.texts[s.id], s.role, float32(Seconds(s.end - s.start))}
		if s.end > to {
			t.Since = append(t.Since, f)
		} else if !s.role.Interrupts() {
			t.Before = append(t.Before, f)
		}
	}
	return t
}

// readLateMetrics reads the metrics that processes sent after their last spans, and adds what they show to the workers' tails.
func (r *reduction) readLateMetrics(ctx context.Context, owners map[*Worker]*runs.Process) error {
	query := record.Query{Signal: record.Metrics, Columns: record.Times | record.Names | record.Attributes | record.Details}
	byProcess := map[record.ProcessID]*lateMetrics{}
	for w, p := range owners {
		if w.Tail.Heard != 0 && p.Activity[record.Metrics].Last > w.Last+maxStartLag {
			if byProcess[p.ID] == nil {
				byProcess[p.ID] = &lateMetrics{open: map[int64]int{}, progress: map[series]uint64{}}
				query.Processes = append(query.Processes, p.ID)
			}
			byProcess[p.ID].after = max(byProcess[p.ID].after, w.Last+maxStartLag)
		}
	}
	if len(byProcess) == 0 {
		return nil
	}
	query.During = map[record.ProcessID]record.Interval{}
	for id, p := range byProcess {
		query.During[id] = record.Since(p.after)
	}
	names := &r.dialect.Training
	kinds := record.NewMemo(func(name string) int { return dialect.Best(name, names.OpenSpansMetric, names.ProgressMetric) })
	err := r.run.WithoutMisdated(r.source).Scan(ctx, query, func(b *record.Block) error {
		p := byProcess[b.Process]
		for i := range b.Len() {
			if kind := kinds.At(&b.Name, i); kind >= 0 && b.End[i] > p.after {
				value := record.PointNumber(b.Detail.At(i))
				if kind == 0 {
					count, _ := value.Int()
					p.open[b.End[i]] += int(int32(count))
				} else {
					bits, _ := value.Raw()
					p.note(series{b.Name.At(i), b.Keys.At(i), string(b.Values.At(i))}, bits)
				}
			}
		}
		return nil
	})
	for w, p := range owners {
		if late := byProcess[p.ID]; late != nil {
			late.describe(&w.Tail)
		}
	}
	return err
}

// lateMetrics is what a process's metrics said after its last span.
type lateMetrics struct {
	after int64
	// open sums the open spans of each instant.
	open      map[int64]int
	progress  map[series]uint64
	advancing bool
}

// series identifies one time series. Each is compared only with itself, since an export may arrive in parts.
type series struct{ metric, keys, values string }

func (p *lateMetrics) note(s series, count uint64) {
	if other, known := p.progress[s]; known && other != count {
		p.advancing = true
	}
	p.progress[s] = count
}

func (p *lateMetrics) describe(t *Tail) {
	for _, open := range p.open {
		t.OpenSpans = max(t.OpenSpans, open)
	}
	t.Advancing = t.Advancing || p.advancing
}
