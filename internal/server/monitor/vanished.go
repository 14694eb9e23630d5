package monitor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// Under the launcher, a process with the hook sends something every 10 s however stuck it is, and
// its end is reported however it dies. So silence with no exit means that the launcher has gone too.
// Only the monitor can tell, since that takes the current time: to a report, the data just ends there.

const (
	// vanishAfter allows for a launcher that waits half a minute between attempts to send, twice.
	vanishAfter = 90 * time.Second
	// exitSlack is how much earlier than the run's last span an exit may be dated, by another host's clock or a job's own last flush.
	exitSlack = time.Minute
)

// noteVanishing adds a finding to a run that has fallen silent without reporting an exit.
func noteVanishing(ctx context.Context, source record.Source, run *runs.Run, r *Run, now time.Time) error {
	// Silence is timed from round to round and not from Heard, which for files is by the job's clock.
	// That also leaves time for what was sent while this server was down to arrive.
	silence := now.Sub(r.grewAt)
	stopped := slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Ongoing && f.Kind.Urgent() })
	if silence < vanishAfter || stopped || r.Behind {
		return nil
	}
	if r.lacksExit == nil {
		lacks, err := lacksExit(ctx, source, run)
		if err != nil {
			return err
		}
		r.lacksExit = &lacks
	}
	if *r.lacksExit {
		r.Findings = append([]finding.Finding{vanished(r, silence)}, r.Findings...)
	}
	return nil
}

// vanished describes a job that has gone silent without an exit.
func vanished(r *Run, silence time.Duration) finding.Finding {
	return finding.Finding{
		Kind: finding.Crash, Began: r.End, Ended: r.End, Ongoing: true,
		Summary:  fmt.Sprintf("The job vanished: nothing has come from it for %s, and its launcher reported no exit.", words.Seconds(silence.Seconds())),
		Evidence: []string{"steplens run reports every end that it sees, so it was itself killed or suspended, or cannot reach this server."},
		Advice:   "Ask the scheduler what became of the job and of its nodes.",
	}
}

// lacksExit reports whether a run has the launcher and its hook, and no exit that follows its last span.
func lacksExit(ctx context.Context, source record.Source, run *runs.Run) (bool, error) {
	var latest *runs.Process
	for _, p := range run.Processes {
		if p.Attribute(runs.LaunchID).Present() && p.Activity[record.Traces].Count > 0 &&
			(latest == nil || p.Activity[record.Traces].Last > latest.Activity[record.Traces].Last) {
			latest = p
		}
	}
	if latest == nil {
		return false, nil
	}
	since := latest.Activity[record.Traces].Last - int64(exitSlack)
	logs := record.Query{Signal: record.Logs, Processes: run.ProcessIDs(), Columns: record.Times | record.Names}
	exited, err := record.ScanUntil(ctx, source, logs.Within(record.Since(since)), func(b *record.Block) bool {
		for i := range b.Len() {
			if b.Name.At(i) == "steplens.process.exit" && b.Time(i) >= since {
				return true
			}
		}
		return false
	})
	if exited || err != nil {
		return false, err
	}
	scopes := record.Query{Signal: record.Traces, Processes: []record.ProcessID{latest.ID}, Columns: record.Envelopes}
	return record.ScanUntil(ctx, source, scopes, func(b *record.Block) bool {
		return slices.ContainsFunc(b.Envelope.Index, func(i int32) bool { return strings.Contains(b.Envelope.Dict.Values[i], runs.HookScope) })
	})
}
