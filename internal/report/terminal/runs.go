package terminal

import (
	"io"
	"time"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/support/words"
)

// Runs writes a table of runs.
func Runs(w io.Writer, runs []report.Summary, style Style) error {
	p := &page{style: style}
	if len(runs) == 0 {
		p.raw("No runs yet.")
		return p.writeTo(w)
	}
	var rows [][]string
	for _, run := range runs {
		start, length := "-", "-"
		if !run.Start.IsZero() {
			start, length = run.Start.Format(time.RFC3339), words.Seconds(run.End.Sub(run.Start).Seconds())
		}
		rows = append(rows, []string{run.ID, words.Number(run.Spans), words.Number(run.Processes), start, length})
	}
	p.table(0, "lrrlr", []string{"run", "spans", "processes", "start", "length"}, rows)
	return p.writeTo(w)
}
