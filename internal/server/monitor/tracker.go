package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
)

// Delays say how long a change must last before it is told. A run's spans arrive
// rank by rank, so a finding can come and go while they are only half there.
type Delays struct {
	// Urgent is for a hang or a crash. Other findings wait for Quiet if no spans
	// have arrived for that long, and else for Growing, since more spans can explain them away.
	Urgent, Quiet, Growing time.Duration
	// Resolve is how long a finding must have stopped holding.
	Resolve time.Duration
}

const (
	// An alert is forgotten when its run has not shown it for a month, or there are too many.
	maxAlertAge = 30 * 24 * time.Hour
	maxAlerts   = 10_000
	// maxAlertProcesses is enough for one to remain when retention trims a run.
	maxAlertProcesses = 8
)

// Change is what has become of a finding.
type Change int

// The changes that a Tracker tells of.
const (
	// Opened is also for a finding that is first seen when it is already over. No Resolved follows that one.
	Opened Change = iota
	Resolved
	// Reblamed says that an open hang or crash names other ranks, now that more have reported.
	Reblamed
)

// Event is a change that is worth telling.
type Event struct {
	Change Change
	Run    string
	// Finding is as last seen. Of one that resolved while the server was down, only the kind may be known.
	Finding finding.Finding
	// Ceased is the first round in which a resolved finding no longer held.
	Ceased time.Time

	alert *alert
}

// status is how far an alert has come. The ledger stores it.
type status string

const (
	// unspecified is for an alert of which a ledger says only that it was told.
	unspecified status = ""
	// An alert is settling until its finding has lasted long enough to be told.
	settling status = "settling"
	open     status = "open"
	resolved status = "resolved"
)

// alert follows a finding from when it appears until it resolves. If the finding returns, it gets a new alert.
type alert struct {
	entry
	status status
	// told says that entry.Told is set, and so that it belongs in the ledger.
	told bool
	// since is when it began to settle, or while it is open, when it stopped holding.
	since time.Time
	// seen is the last round that had it, and held the last in which it was ongoing.
	seen, held time.Time
	finding    finding.Finding
	// blamed is the subject that was last told.
	blamed string
}

// Tracker opens and closes the findings of live runs. It knows one again as its cost, steps
// and ranks change, as its run is renamed, and through its ledger after a restart.
// It is not safe for concurrent use.
type Tracker struct {
	delays Delays
	alerts []*alert
	// round is that of the last state, and growth says when each of its runs last gained spans.
	round  time.Time
	growth map[string]growth
}

type growth struct {
	spans int64
	at    time.Time
}

// NewTracker returns a Tracker that has seen nothing.
func NewTracker(delays Delays) *Tracker { return &Tracker{delays: delays} }

// Observe takes a round's findings into account. Time passes only from round
// to round, so that nothing settles while a slow analysis has yet to confirm it.
func (t *Tracker) Observe(state State) (events []Event) {
	if !state.At.After(t.round) {
		return nil
	}
	before := t.growth
	t.round, t.growth = state.At, map[string]growth{}
	for _, run := range state.Runs {
		g, ok := before[run.ID]
		if !ok || g.spans != run.Spans {
			g = growth{run.Spans, t.round}
		}
		t.growth[run.ID] = g
		for _, f := range run.Findings {
			t.update(run, f)
		}
		for _, a := range t.alerts {
			if run.Behind && !a.Kind.Urgent() || !a.isOf(run) {
				continue
			}
			if change, changed := t.advance(a, run, t.round.Sub(g.at)); changed {
				events = append(events, Event{change, run.ID, a.finding, a.since, a})
			}
		}
	}
	t.forget()
	return events
}

// update brings a finding's alert up to date, or makes one.
func (t *Tracker) update(run *Run, f finding.Finding) {
	id := f.Identity()
	var a *alert
	// Runs that have merged may each have an alert for it. The first that has settled is used, or else the first.
	for _, other := range t.alerts {
		if !other.Matches(id) || !other.isOf(run) || !other.covers(f) {
			continue
		}
		if a == nil || a.status == settling && other.status != settling {
			a = other
		} else if other.status == open && f.Ongoing {
			// Otherwise this one would be told as resolved.
			other.seen, other.held = t.round, t.round
			other.finding = f
		}
	}
	if a == nil {
		// A finding that ended long before the run's last record raises no alert. The report still has it.
		if !f.Ongoing && run.End.Sub(f.Ended) > LiveFor {
			return
		}
		a = &alert{status: settling, since: t.round}
		t.alerts = append(t.alerts, a)
	}
	a.Identity, a.Day = a.Widened(id), t.round.UTC().Truncate(24*time.Hour)
	a.Processes = slices.Clone(run.ProcessIDs[:min(len(run.ProcessIDs), maxAlertProcesses)])
	// Of several findings that share an alert, it keeps the first that is ongoing, or else the first.
	if !a.seen.Equal(t.round) || f.Ongoing && !a.held.Equal(t.round) {
		a.finding = f
	}
	a.seen = t.round
	if f.Ongoing {
		a.held = t.round
	}
	if a.Began.IsZero() || !f.Began.IsZero() && f.Began.Before(a.Began) {
		a.Began = f.Began
	}
	if f.Ended.After(a.Ended) {
		a.Ended = f.Ended
	}
}

// covers reports whether a finding with the alert's identity is the same occurrence, and not a later or an earlier one.
func (a *alert) covers(f finding.Finding) bool {
	if f.Ongoing {
		return a.status != resolved
	}
	// The ledger has no end for an alert that is open.
	return !f.Ended.Before(a.Began) && (a.Ended.IsZero() || !f.Began.After(a.Ended))
}

func (a *alert) isOf(run *Run) bool {
	return slices.ContainsFunc(a.Processes, func(process record.ProcessID) bool {
		_, found := slices.BinarySearch(run.ProcessIDs, process)
		return found
	})
}

// advance changes an alert's status if that is due, and reports any change to tell. The run has gained no span for quiet.
func (t *Tracker) advance(a *alert, run *Run, quiet time.Duration) (_ Change, changed bool) {
	holds := a.held.Equal(t.round)
	switch {
	case a.status == settling && a.seen.Equal(t.round) && t.round.Sub(a.since) >= t.timeToSettle(a.Kind, quiet):
		a.status = statusOf(holds)
		a.since = time.Time{}
		a.blamed = a.finding.Subject()
		return Opened, true
	case a.status == unspecified && a.seen.Equal(t.round):
		a.status, a.Told = statusOf(holds), statusOf(holds)
	case a.status == open && holds:
		before := a.blamed
		a.since, a.blamed = time.Time{}, a.finding.Subject()
		return Reblamed, a.Kind.Urgent() && a.blamed != before
	case a.status == open && a.Kind == finding.Hang && run.hasCrashed():
		// A report drops a hang that ends in a crash. The job has not gone on, so the crash's alert takes over.
		a.status, a.Told = resolved, resolved
	case a.status == open:
		a.since = cmp.Or(a.since, t.round)
		if t.round.Sub(a.since) >= t.delays.Resolve {
			a.status = resolved
			a.finding.Kind = a.Kind
			a.finding.Ongoing = false
			return Resolved, true
		}
	}
	return 0, false
}

func (r *Run) hasCrashed() bool {
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Kind == finding.Crash && f.Ongoing })
}

func statusOf(holds bool) status {
	if holds {
		return open
	}
	return resolved
}

func (t *Tracker) timeToSettle(kind finding.Kind, quiet time.Duration) time.Duration {
	switch {
	case kind.Urgent():
		return t.delays.Urgent
	case quiet >= t.delays.Quiet:
		return t.delays.Quiet
	}
	return t.delays.Growing
}

func (t *Tracker) forget() {
	t.alerts = slices.DeleteFunc(t.alerts, func(a *alert) bool {
		return !a.seen.Equal(t.round) && (a.status == settling || t.round.Sub(a.Day) > maxAlertAge)
	})
	if extra := len(t.alerts) - maxAlerts; extra > 0 {
		slices.SortStableFunc(t.alerts, func(a, b *alert) int { return a.Day.Compare(b.Day) })
		t.alerts = slices.Delete(t.alerts, 0, extra)
	}
}
