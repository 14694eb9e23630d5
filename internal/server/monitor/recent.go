package monitor

import (
	"context"
	"time"

	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/live"
)

// recentTime is how much of a run's end its recent figures cover. Prometheus's own summaries cover as much.
const recentTime = 10 * time.Minute

// StateWithRecent is State, with each run's Recent figures as far as they have been made.
// For a long run that takes another report, which is made apart so that it delays no alert.
func (w *Watcher) StateWithRecent(ctx context.Context) State {
	state := w.State(ctx)
	notify(w.askedRecent)
	w.mu.Lock()
	defer w.mu.Unlock()
	withRecent := make([]*Run, len(state.Runs))
	for i, run := range state.Runs {
		withRecent[i] = new(*run)
		withRecent[i].Recent = w.recent[run.ID]
		if isShort(run.Summary) {
			withRecent[i].Recent = run.Run
		}
	}
	state.Runs = withRecent
	return state
}

func isShort(run report.Summary) bool { return run.End.Sub(run.Start) <= recentTime }

// makeRecent reports on the end of each long run of the last round that has grown.
func (w *Watcher) makeRecent(ctx context.Context) {
	w.mu.Lock()
	state, before := w.state, w.recent
	w.mu.Unlock()
	view, err := w.data.View(ctx)
	if err != nil {
		return // The rounds log this error.
	}
	defer view.Release()
	recent := map[string]report.Run{}
	for _, r := range state.Runs {
		run := view.Run(r.ID)
		if run == nil || isShort(r.Summary) {
			continue
		}
		if report.Summarize(run).Spans == before[r.ID].Spans {
			recent[r.ID] = before[r.ID]
			continue
		}
		if figures, err := w.recentFigures(ctx, view, run); err == nil {
			recent[r.ID] = figures
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent = recent
}

func (w *Watcher) recentFigures(ctx context.Context, view *live.View, run *runs.Run) (_ report.Run, err error) {
	defer recoverInto(&err, run)
	filter := runs.Filter{Since: report.Summarize(run).End.Add(-recentTime)}
	built, err := report.Build(ctx, view.Source, run, report.Options{Dialect: w.data.Dialect, Filter: filter})
	if err != nil {
		return report.Run{}, err
	}
	return headline(built), nil
}
