package lookup

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
)

// Part is a part of a request's time, such as its queue. The parts follow each other from its span's start.
type Part struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// addParts splits each request's outermost span as reports do. That takes the requests around it too, since it may have waited behind them.
func (f Finder) addParts(ctx context.Context, t *Tree) error {
	type place struct {
		trace uint64
		start int64
	}
	spans, timed := map[place]*Span{}, false
	var starts []time.Time
	for i := range slices.Backward(t.Spans) {
		s := &t.Spans[i]
		if s.Timing == nil {
			continue
		}
		trace, _ := hex.DecodeString(s.TraceID) // It was written from these bytes.
		spans[place{record.TraceKey((*[16]byte)(trace)), s.Start.UnixNano()}] = s
		starts = append(starts, s.Start)
		timed = timed || slices.ContainsFunc(slices.Collect(maps.Keys(s.Attributes)), f.Dialect.Serving.TTFT.Has)
	}
	if !timed {
		return nil
	}
	filter := runs.Filter{Since: slices.MinFunc(starts, time.Time.Compare), Until: slices.MaxFunc(starts, time.Time.Compare)}
	for _, run := range t.runs {
		table, err := requests.Reduce(ctx, f.Source, run, f.Dialect, filter)
		if err != nil {
			return err
		}
		for i := 0; table != nil && i < len(table.Requests); i++ {
			row := table.Requests[i]
			if s := spans[place{row.Trace, row.Arrival}]; s != nil {
				s.Parts = partsOf(*row)
			}
		}
	}
	return nil
}

// partsOf splits a request's time. One that was cut off is split up to that moment.
func partsOf(row requests.Request) (parts []Part) {
	row.E2E = row.Seconds()
	for i, seconds := range row.Parts() {
		name := requests.PartNames[i]
		if name == "prefill" && !requests.Known(row.Queue) {
			name = "queue and prefill"
		}
		if seconds > 0 && requests.Known(row.Prefill) {
			parts = append(parts, Part{name, record.Widen(seconds)})
		}
	}
	return parts
}
