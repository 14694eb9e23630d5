package cli

import (
	"context"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/server/monitor"
)

const (
	// livePeriod is the shortest time between two looks at a running job.
	livePeriod = 2 * time.Second
	// liveRest is how many times longer than a look the pause after it is, so that looking takes 2% of a core.
	liveRest = 50
)

// livePatience has a hang or a crash printed at once. A finding about speed must hold for
// a while, since looking again and again at a few steps would find something in a healthy job.
var livePatience = monitor.Patience{Quiet: 10 * time.Second, Growing: 10 * time.Second, Resolve: 10 * time.Second}

// printFindings prints findings as they open and resolve, until ctx ends.
func (r *jobRun) printFindings(ctx context.Context) {
	tracker := monitor.NewTracker(livePatience)
	for pause := livePeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		found, err := r.build(ctx)
		// A large run gets more than its 2% of a core, so that a hang is told within minutes.
		pause = min(max(livePeriod, liveRest*time.Since(began)), max(time.Minute, 5*time.Since(began)))
		if err != nil { // The last report tells of an error that lasts.
			continue
		}
		for _, event := range tracker.Observe(monitor.State{At: began, Runs: found}) {
			switch f := event.Finding; {
			case event.Change != monitor.Resolved:
				r.notef("steplens: %s: %s", f.Kind, f.Summary)
			case f.Kind == finding.Hang:
				r.notef("steplens: that was a pause and not a hang: the job has gone on")
			default:
				r.notef("steplens: resolved: %s: %s", f.Kind, f.Summary)
			}
		}
	}
}
