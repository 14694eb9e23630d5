package picture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/query/search"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Timeline is one step of every rank. Each row counts from its own start of the step, so no clocks are compared.
type Timeline struct {
	Step int64 `json:"step"`
	// End says that the rows run on from Step to where each rank stopped.
	End bool `json:"end,omitempty"`
	// Previous and Next are the nearest steps that were compared.
	Previous *int64  `json:"previous,omitempty"`
	Next     *int64  `json:"next,omitempty"`
	Seconds  float64 `json:"seconds"`
	// Slots is the number of equal parts that Seconds is cut into.
	Slots int           `json:"slots"`
	Rows  []TimelineRow `json:"rows"`
}

// TimelineRow is the rank that was busiest of its Lane's.
type TimelineRow struct {
	Lane
	Segments []Segment `json:"segments"`
}

// Segment is the slots, from one up to another, in which one span was the innermost.
type Segment struct {
	From    int       `json:"from"`
	To      int       `json:"to"`
	Name    string    `json:"name"`
	At      time.Time `json:"at"`
	Seconds float64   `json:"seconds"`
	// Open marks a span that never ended.
	Open bool `json:"open,omitempty"`
}

// rankStep is the time that one worker spent in a step. Its spans are empty until readSpans has run.
type rankStep struct {
	*steps.Worker
	start, end int64
	spans      []Segment
}

// maxSpansInStep bounds the memory of a step with a span for each kernel. The longest are kept.
const maxSpansInStep = 4096

func (a *Album) timeline(ctx context.Context, stored Stored, m marks, o Options) (*Timeline, error) {
	l := a.Report.Training.Layout
	t := &Timeline{End: o.End || o.Step == nil && (m.stopped() || len(l.Steps) == 0), Slots: o.Width / 2}
	var ranks []rankStep
	switch {
	case t.End:
		t.Step, ranks = a.lastSteps(m)
	case o.Step != nil:
		t.Step = *o.Step
		ranks = a.ranksIn(t.Step)
	default:
		t.Step = a.stepToShow(m)
		ranks = a.ranksIn(t.Step)
	}
	ranks = slices.DeleteFunc(ranks, func(t rankStep) bool { return !o.Ranks.has(int64(t.Rank)) })
	if len(ranks) == 0 {
		return nil, absent("no rank here has finished step %d", t.Step)
	}
	row, compared := slices.BinarySearch(l.Steps, t.Step)
	if row > 0 {
		t.Previous = &l.Steps[row-1]
	}
	busy := map[int]float64{}
	if compared {
		for i, seconds := range l.Measure("", true) {
			busy[l.Ranks[i].Rank] = float64(seconds[row])
		}
		row++
	}
	if row < len(l.Steps) {
		t.Next = &l.Steps[row]
	}

	var shown []*rankStep
	marked := func(i int) bool { return m.ranks[ranks[i].Rank] }
	for _, b := range bands(len(ranks), o.Height, marked) {
		chosen := &ranks[b.largest(func(i int) float64 {
			if t.End {
				return -steps.Seconds(ranks[i].end - ranks[i].start)
			}
			return busy[ranks[i].Rank]
		})]
		shown = append(shown, chosen)
		t.Seconds = max(t.Seconds, steps.Seconds(chosen.end-chosen.start), 1e-6)
		t.Rows = append(t.Rows, TimelineRow{Lane: Lane{
			Ranks: Range{int64(ranks[b.from].Rank), int64(ranks[b.to-1].Rank)},
			Rank:  chosen.Rank, Host: chosen.Host, Marked: b.any(marked),
		}})
	}
	if err := readSpans(ctx, stored, shown); err != nil {
		return nil, fmt.Errorf("read step %d: %w", t.Step, err)
	}
	if t.End {
		// The silence may be hours long, so only its start is shown.
		t.Seconds *= 1.25
	}
	for i, rank := range shown {
		t.Rows[i].Segments = rank.flatten(t)
	}
	return t, nil
}

// ranIn reports whether a process may hold a worker's records. One without a rank may hold several workers'.
func ranIn(w *steps.Worker, p *runs.Process) bool {
	return w.PID == p.PID && w.Host == p.Host && (w.Rank == p.Rank || p.Rank == unknown.Int)
}

// readSpans gives each rankStep the spans that began within it.
func readSpans(ctx context.Context, stored Stored, ranks []*rankStep) error {
	owners := map[record.ProcessID][]*rankStep{}
	query := record.Query{Signal: record.Traces, Columns: record.Times | record.Names}
	for _, p := range stored.Run.Processes {
		for _, t := range ranks {
			if ranIn(t.Worker, p) {
				owners[p.ID] = append(owners[p.ID], t)
			}
		}
		if len(owners[p.ID]) > 0 {
			query.Processes = append(query.Processes, p.ID)
		}
		if len(owners[p.ID]) > 0 && p.Rank == unknown.Int {
			// Its spans may give their ranks.
			query.Columns |= record.Attributes
		}
	}
	var mu sync.Mutex
	return search.ScanInShares(ctx, stored.Source, query, func() func(*record.Block) {
		rankOf := record.NewPicker(stored.Dialect.Process.Rank)
		return func(b *record.Block) {
			for _, t := range owners[b.Process] {
				for i, start := range b.Start[:b.Len()] {
					if start < t.start || start >= t.end || !record.Timed(start, b.End[i]) || b.Name.At(i) == steps.DeviceTime {
						continue
					}
					if query.Columns&record.Attributes != 0 && t.Rank != unknown.Int {
						if rank, ok := rankOf.Pick(b, i)[0].Int(); ok && int(rank) != t.Rank {
							continue
						}
					}
					mu.Lock()
					t.spans = append(t.spans, Segment{Name: b.Name.At(i), At: runs.Instant(start), Seconds: steps.Seconds(b.End[i] - start)})
					if len(t.spans) > 2*maxSpansInStep {
						t.keepLongest()
					}
					mu.Unlock()
				}
			}
		}
	})
}

func (t *rankStep) keepLongest() {
	slices.SortStableFunc(t.spans, func(a, b Segment) int { return cmp.Compare(b.Seconds, a.Seconds) })
	t.spans = t.spans[:min(len(t.spans), maxSpansInStep)]
}

// flatten paints the spans into the slots, the longest first, which leaves the innermost on top.
func (t *rankStep) flatten(timeline *Timeline) []Segment {
	t.keepLongest()
	var open []Segment
	for _, o := range t.Tail.Open {
		if timeline.End && o.Start >= t.start {
			open = append(open, Segment{Name: o.Name, At: runs.Instant(o.Start), Seconds: steps.Seconds(o.Seen - o.Start), Open: true})
		}
	}
	spans := slices.Concat(open, t.spans)
	top := make([]*Segment, timeline.Slots)
	slot := func(seconds float64) int { return int(min(seconds/timeline.Seconds, 1)*float64(len(top)) + 0.5) }
	for i := range spans {
		s := &spans[i]
		// A span that was cut short at shutdown was both reported as open and stored. It is drawn as open.
		if !s.Open && slices.ContainsFunc(open, func(o Segment) bool { return o.Name == s.Name && o.At.Equal(s.At) }) {
			continue
		}
		from := steps.Seconds(s.At.UnixNano() - t.start)
		to := slot(from + s.Seconds)
		if s.Open {
			to = len(top)
		}
		for at := slot(from); at < to; at++ {
			top[at] = s
		}
	}
	segments := []Segment{}
	for at, s := range top {
		if s != nil && (at == 0 || top[at-1] != s) {
			segments = append(segments, *s)
			segments[len(segments)-1].From = at
		}
		if s != nil {
			segments[len(segments)-1].To = at + 1
		}
	}
	return segments
}
