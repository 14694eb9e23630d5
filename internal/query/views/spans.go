package views

import (
	"context"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Spans is the one view that each store's engine makes for itself, since it is
// too large to fill. These rows are for exports, and are what the engines must match.
var Spans = Table{
	Name: "spans",
	Columns: []Column{
		{"run", Text}, {"trace_id", Text}, {"span_id", Text}, {"parent_span_id", Text}, {"name", Text}, {"rank", Integer},
		{"start_time", Instant}, {"duration_seconds", Number}, {"service", Text}, {"host", Text}, {"status", Text},
		{"attributes", JSON}, {"resource", JSON},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		var last *runs.Process
		var resource string
		return in.scan(ctx, record.Traces, func(p *runs.Process, b *record.Block, i int) error {
			if p != last {
				last, resource = p, attributes(p.Attributes())
			}
			var seconds any
			if b.Timed(i) {
				seconds = float64(b.End[i]-b.Start[i]) / 1e9
			}
			status := runs.SpanStatus(b.Name.At(i), record.ReadSpanDetail(b.Detail.At(i)).Status, b.Attributes(i), in.Dialect)
			return emit(traceID(b.TraceID[i]), spanID(b.SpanID[i]), spanID(b.ParentID[i]), b.Name.At(i), in.rank(p, b, i),
				instant(b.Start[i]), seconds, text(p.Service), text(p.Host), status.String(), attributes(b.Attributes(i)), resource)
		})
	},
}

// EachProcess visits what an engine joins to its spans: each process's id, and
// its run, rank, service, host and resource.
func EachProcess(runs []*runs.Run, visit func(row []any) error) error {
	for _, run := range runs {
		for _, p := range run.Processes {
			if err := visit([]any{uint64(p.ID), run.ID, count(p.Rank), text(p.Service), text(p.Host), attributes(p.Attributes())}); err != nil {
				return err
			}
		}
	}
	return nil
}
