package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/monitor"
)

const (
	// livePeriod is the shortest time between two checks of a running job.
	livePeriod = 2 * time.Second
	// livePauseFactor is the pause after a check as a multiple of its length, so that checking takes 2% of a core.
	livePauseFactor = 50
	// maxLivePause keeps one slow check, as after a suspension, from delaying a hang for long.
	maxLivePause = time.Minute
)

// liveDelays has a hang or a crash printed at once. A finding about speed must hold for
// a while, since checking a few steps again and again would find something in a healthy job.
var liveDelays = monitor.Delays{Quiet: 10 * time.Second, Growing: 10 * time.Second, Resolve: 10 * time.Second}

// maxLiveSpans bounds how many of the latest spans a check reads, and so the memory that it takes.
const maxLiveSpans = 1_000_000

// liveWindows has the window of each run, by its id.
type liveWindows map[string]liveWindow

// liveWindow is the latest part of a run, which is all that a check reads. The zero value is the whole run.
type liveWindow struct {
	since time.Time
	// skipped is about how many spans came before it.
	skipped int64
	// moved is the time of the check at which it last moved.
	moved time.Time
}

// filter moves a run's window on once it is too large. It moves by half at a time, so that findings do not waver from check to check.
func (windows liveWindows) filter(run *runs.Run, now time.Time) runs.Filter {
	w, whole := windows[run.ID], report.Summarize(run)
	if spans := whole.Spans - w.skipped; spans > maxLiveSpans {
		kept := float64(whole.End.Sub(cmp.Or(w.since, whole.Start))) * maxLiveSpans / 2 / float64(spans)
		w = liveWindow{whole.End.Add(-time.Duration(kept)), whole.Spans - maxLiveSpans/2, now}
		windows[run.ID] = w
	}
	return runs.Filter{Since: w.since}
}

// hides reports whether a finding may have resolved only because it, or the past that it was compared with, has left the window.
func (w liveWindow) hides(resolved monitor.Event) bool {
	return resolved.Finding.Began.Before(w.since) || resolved.Ceased.Equal(w.moved)
}

// printFindings prints findings as they open and resolve, until ctx ends.
func (r *jobRun) printFindings(ctx context.Context) {
	tracker, windows := monitor.NewTracker(liveDelays), liveWindows{}
	// paused has the step of each run's last pause that was printed.
	paused := map[string]int64{}
	for pause := livePeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		found, err := r.build(ctx, false, func(run *runs.Run) runs.Filter { return windows.filter(run, began) })
		pause = min(max(livePeriod, livePauseFactor*(time.Since(began)-r.summarizing)), maxLivePause)
		if err != nil { // If the error lasts, the final report shows it.
			continue
		}
		for _, run := range found {
			if step, printed := paused[run.ID]; run.Pause != nil && (!printed || step != run.Pause.Step) {
				paused[run.ID] = run.Pause.Step
				r.notef("steplens: %s", run.Pause.Text)
			}
		}
		for _, event := range tracker.Observe(monitor.State{At: began, Runs: found}) {
			switch f := event.Finding; {
			case event.Change != monitor.Resolved:
				r.notef("steplens: %s: %s", f.Kind, f.Summary)
			case f.Kind == finding.Hang && !slices.ContainsFunc(found, hasHung):
				r.notef("steplens: that was a pause and not a hang: the job has gone on")
			case windows[event.Run].hides(event):
			default:
				r.notef("steplens: resolved: %s: %s", f.Kind, f.Summary)
			}
		}
	}
}

// hasHung reports whether a run has a hang. It keeps one that the job was restarted after.
func hasHung(run *monitor.Run) bool {
	return slices.ContainsFunc(run.Findings, func(f finding.Finding) bool { return f.Kind == finding.Hang })
}
