// Package export writes a stored run in formats that other tools read.
package export

import (
	"context"
	"io"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
	"github.com/steplens/steplens/internal/runs"
)

// A line is kept to a size that any OTLP receiver takes, unless one record is larger.
const (
	maxLineRecords = 2048
	maxLineBytes   = 1 << 20
)

// OTLP writes all of a run's spans, metrics and logs as OTLP JSON, a request on each line.
func OTLP(ctx context.Context, w io.Writer, source record.Source, run *runs.Run) error {
	for _, signal := range record.Signals {
		query := record.Query{Signal: signal, Processes: run.ProcessIDs(), Columns: record.AllColumns}
		if err := source.Scan(ctx, query, func(b *record.Block) error { return writeLines(w, b) }); err != nil {
			return err
		}
	}
	return nil
}

func writeLines(w io.Writer, b *record.Block) error {
	for from, to := 0, 0; from < b.Len(); from = to {
		for size := 0; to < b.Len() && to-from < maxLineRecords && size < maxLineBytes; to++ {
			size += len(b.Keys.At(to)) + len(b.Values.At(to)) + len(b.Detail.At(to))
		}
		line, err := otlpjson.FromProto(b.Request(from, to))
		if err != nil {
			return err
		}
		if _, err := w.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return nil
}
