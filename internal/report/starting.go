package report

import (
	"context"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// A job that is loading its model looks like one whose spans have unknown names: neither has a step.
// It is taken to be starting for as long as all of these limits allow.
const (
	// maxStartup is the time from its first record.
	maxStartup = 30 * time.Minute
	// maxStartupSilence is the time from its last record. A span is sent only when it ends.
	maxStartupSilence = 10 * time.Minute
	// maxStartupSpans is for each process. A loop soon sends more.
	maxStartupSpans = 100
)

const startingHint = "The job may still be starting: no step, rollout or request has finished yet. " +
	"If some should have, docs/reference/dialects.md lists the spans that steplens looks for."

// noteStartup replaces the hints of a job that may still be starting, since all that they ask for may yet arrive.
func (r *Run) noteStartup(ctx context.Context, source record.Source, run *runs.Run, options Options) error {
	hasResults := len(r.Findings) > 0 || r.Pause != nil || r.Rollouts != nil || r.Serving != nil || r.Training != nil && r.Training.Steps > 0
	isLive := !options.Now.IsZero() && !options.Ended && r.Dumps == 0 && !isProfile(run)
	if hasResults || !isLive || options.Filter.Narrows() || r.Spans > maxStartupSpans*int64(r.Processes) {
		return nil
	}
	life := run.Activity(record.Signals[:]...)
	until := runs.Instant(min(life.First+int64(maxStartup), life.Last+int64(maxStartupSilence)))
	if life.Untimed > 0 || options.Now.After(until) {
		return nil
	}
	query := record.Query{Signal: record.Logs, Processes: run.ProcessIDs(), Columns: record.Names}
	exited, err := record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
		for i := range b.Len() {
			if b.Name.At(i) == "steplens.process.exit" {
				return true
			}
		}
		return false
	})
	if exited || err != nil {
		return err
	}
	r.Hints = []string{startingHint}
	r.Expires = until
	return nil
}
