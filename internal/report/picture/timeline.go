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

// turn is one worker's part in a step.
type turn struct {
	*steps.Worker
	start, end int64
	spans      []Segment
}

// maxSpansInTurn bounds the memory of a step with a span for each kernel. The longest are kept.
const maxSpansInTurn = 4096

func (a *Album) timeline(ctx context.Context, stored Stored, m marks, o Options) (*Timeline, error) {
	l := a.Report.Training.Layout
	t := &Timeline{End: o.End || o.Step == nil && (m.stopped() || len(l.Steps) == 0), Slots: o.Width / 2}
	var turns []turn
	switch {
	case t.End:
		t.Step, turns = a.lastTurns(m)
	case o.Step != nil:
		t.Step, turns = *o.Step, a.turnsIn(*o.Step)
	default:
		t.Step = a.tellingStep(m)
		turns = a.turnsIn(t.Step)
	}
	turns = slices.DeleteFunc(turns, func(t turn) bool { return !o.Ranks.has(int64(t.Rank)) })
	if len(turns) == 0 {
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

	var shown []*turn
	marked := func(i int) bool { return m.ranks[turns[i].Rank] }
	for _, b := range bands(len(turns), o.Height, marked) {
		chosen := &turns[b.largest(func(i int) float64 {
			if t.End {
				return -steps.Seconds(turns[i].end - turns[i].start)
			}
			return busy[turns[i].Rank]
		})]
		shown, t.Seconds = append(shown, chosen), max(t.Seconds, steps.Seconds(chosen.end-chosen.start), 1e-6)
		t.Rows = append(t.Rows, TimelineRow{Lane: Lane{Range{int64(turns[b.from].Rank), int64(turns[b.to-1].Rank)}, chosen.Rank, chosen.Host, b.any(marked)}})
	}
	if err := readTurns(ctx, stored, shown); err != nil {
		return nil, fmt.Errorf("read step %d: %w", t.Step, err)
	}
	if t.End {
		// The silence may be hours long, so only its start is shown.
		t.Seconds *= 1.25
	}
	for i, turn := range shown {
		t.Rows[i].Segments = turn.flatten(t)
	}
	return t, nil
}

// readTurns reads the spans that began within each turn.
func readTurns(ctx context.Context, stored Stored, turns []*turn) error {
	owners, columns := map[record.ProcessID][]*turn{}, record.Times|record.Names
	var processes []record.ProcessID
	for _, p := range stored.Run.Processes {
		for _, t := range turns {
			if t.PID == p.PID && t.Host == p.Host && (t.Rank == p.Rank || p.Rank == unknown.Int) {
				owners[p.ID] = append(owners[p.ID], t)
			}
		}
		if len(owners[p.ID]) > 0 {
			processes = append(processes, p.ID)
		}
		if len(owners[p.ID]) > 0 && p.Rank == unknown.Int {
			// Its spans may give their ranks.
			columns |= record.Attributes
		}
	}
	var mu sync.Mutex
	return search.ScanInShares(ctx, stored.Source, record.Query{Signal: record.Traces, Processes: processes, Columns: columns}, func() func(*record.Block) {
		ranks := record.NewPicker(stored.Dialect.Process.Rank)
		return func(b *record.Block) {
			for _, t := range owners[b.Process] {
				for i, start := range b.Start[:b.Len()] {
					if start < t.start || start >= t.end || !record.Timed(start, b.End[i]) || b.Name.At(i) == steps.DeviceTime {
						continue
					}
					if columns&record.Attributes != 0 && t.Rank != unknown.Int {
						if rank, ok := ranks.Pick(b, i)[0].Int(); ok && int(rank) != t.Rank {
							continue
						}
					}
					mu.Lock()
					if t.spans = append(t.spans, Segment{Name: b.Name.At(i), At: runs.Instant(start), Seconds: steps.Seconds(b.End[i] - start)}); len(t.spans) > 2*maxSpansInTurn {
						t.keepLongest()
					}
					mu.Unlock()
				}
			}
		}
	})
}

func (t *turn) keepLongest() {
	slices.SortStableFunc(t.spans, func(a, b Segment) int { return cmp.Compare(b.Seconds, a.Seconds) })
	t.spans = t.spans[:min(len(t.spans), maxSpansInTurn)]
}

// flatten paints the spans into the slots, the longest first, which leaves the innermost on top.
func (t *turn) flatten(timeline *Timeline) []Segment {
	t.keepLongest()
	var open []Segment
	for _, o := range t.Tail.Open {
		if timeline.End && o.Start >= t.start {
			open = append(open, Segment{Name: o.Name, At: runs.Instant(o.Start), Seconds: steps.Seconds(o.Seen - o.Start), Open: true})
		}
	}
	spans, top := append(open, t.spans...), make([]*Segment, timeline.Slots)
	slot := func(seconds float64) int { return int(min(seconds/timeline.Seconds, 1)*float64(len(top)) + 0.5) }
	for i := range spans {
		s := &spans[i]
		// A span that was cut short at shutdown is among both kinds.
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
