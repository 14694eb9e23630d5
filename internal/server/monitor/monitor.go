// Package monitor follows live runs, for /metrics, the webhook and the launcher. A Watcher keeps
// a server's live runs analysed, and a Tracker says when their findings open and resolve.
//
// The Watcher works in the background, and only when it is asked: a server that nobody watches spends nothing on it.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store"
)

const (
	// LiveFor is how long a run stays live after it was last heard. It outlasts
	// a slow checkpoint, and leaves a crash on show for long enough to raise an alert.
	LiveFor = 15 * time.Minute
	// MaxRuns bounds the runs that are watched at once, since a sweep can have many. Those heard from last are chosen.
	MaxRuns = 100
	// After maxRoundTime, a round makes only the reports of new runs and of changed alarms. The other runs wait for the next round.
	maxRoundTime = 2 * time.Second
)

// Run is a live run. It must not be changed.
type Run struct {
	// Run has the findings and, of each section, the headline figures only.
	report.Run
	// ProcessIDs are in ascending order. They outlast a change of the run's name.
	ProcessIDs []record.ProcessID
	// Heard is when its last record arrived, or was made if it came from a file.
	Heard time.Time
	// Behind says that the analysis has yet to see all that is stored, as happens while a large run grows.
	// A hang or a crash does not wait for it, since its alarm has the report made at once.
	Behind bool
	// Recent has the headline figures of the last recentTime. Only StateWithRecent sets it.
	Recent report.Run

	// analysed is the report, without the finding that noteVanishing may add.
	analysed report.Run
	// lacksExit caches the function of that name. It is nil until the run has been silent for long.
	lacksExit *bool
	// alarm is the run's alarm when that report was made, and reportedAt the round in which it was.
	alarm      report.Alarm
	reportedAt time.Time
	// records counts the run's stored records, and grewAt is the first round that saw so many.
	records int64
	grewAt  time.Time
}

// State is the outcome of one round.
type State struct {
	// Runs has the one heard last first.
	Runs []*Run
	// Unwatched counts the live runs beyond MaxRuns, and Stored all runs.
	Unwatched, Stored int
	// At is when the round began, and zero before the first that could read the store.
	At time.Time
	// Failures counts the reports and views that could not be made, since the start.
	Failures int
}

// Watcher analyses the live runs in rounds. It is safe for concurrent use.
type Watcher struct {
	data *live.Data
	log  *slog.Logger
	// asked has a request for a round, and askedRecent one for the recent figures.
	asked, askedRecent chan struct{}
	// These space out the warnings that each round would repeat.
	failureWarnings, limitWarnings rate.Sometimes

	mu     sync.Mutex
	state  State
	recent map[string]report.Run
	// nextDone is closed at the end of the next round to begin.
	nextDone chan struct{}
	// heard is when each process last sent anything. Old entries were last removed at swept.
	heard map[record.ProcessID]time.Time
	swept time.Time
}

// New returns a Watcher, which does nothing until Run is called.
func New(data *live.Data, log *slog.Logger) *Watcher {
	return &Watcher{
		data: data, log: log, asked: make(chan struct{}, 1), askedRecent: make(chan struct{}, 1),
		failureWarnings: rate.Sometimes{Interval: 10 * time.Minute}, limitWarnings: rate.Sometimes{Interval: time.Hour},
		nextDone: make(chan struct{}), heard: map[record.ProcessID]time.Time{},
	}
}

// Hear notes that a process has sent something new over the network. That
// makes its run live whatever its clock says; records from files go by their own times.
func (w *Watcher) Hear(process record.ProcessID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.heard[process] = now
	if now.Sub(w.swept) > LiveFor {
		w.swept = now
		maps.DeleteFunc(w.heard, func(_ record.ProcessID, at time.Time) bool { return now.Sub(at) > LiveFor })
	}
}

// State asks for a round and returns its outcome, or if ctx ends first, that of the last one.
func (w *Watcher) State(ctx context.Context) State {
	w.mu.Lock()
	done := w.nextDone
	w.mu.Unlock()
	notify(w.asked)
	select {
	case <-done:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

func notify(asked chan struct{}) {
	select {
	case asked <- struct{}{}:
	default:
	}
}

// Run does the rounds until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var working sync.WaitGroup
	defer working.Wait()
	working.Go(func() { whenAsked(ctx, w.askedRecent, w.makeRecent) })
	whenAsked(ctx, w.asked, func(ctx context.Context) {
		w.mu.Lock()
		done, last := w.nextDone, w.state
		w.nextDone = make(chan struct{})
		w.mu.Unlock()

		state := w.round(ctx, last)
		w.mu.Lock()
		w.state = state
		w.mu.Unlock()
		close(done)
	})
}

// whenAsked does some work each time that it is asked.
func whenAsked(ctx context.Context, asked <-chan struct{}, work func(context.Context)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-asked:
			work(ctx)
		}
	}
}

func (w *Watcher) round(ctx context.Context, last State) State {
	now := time.Now()
	view, err := w.data.View(ctx)
	if err != nil {
		w.fail(ctx, &last, err)
		return last
	}
	defer view.Release()
	heard := w.liveRuns(view, now)
	watched := slices.SortedFunc(maps.Keys(heard), func(a, b *runs.Run) int { return heard[b].Compare(heard[a]) })
	state := State{Stored: len(view.Runs), Unwatched: max(0, len(watched)-MaxRuns), At: now, Failures: last.Failures}
	if state.Unwatched > 0 {
		watched = watched[:MaxRuns]
		w.limitWarnings.Do(func() {
			w.log.Warn("too many runs are live, so those heard from least recently raise no alerts; spread them over more stores",
				"watched", MaxRuns, "unwatched", state.Unwatched)
		})
	}
	byRun := map[*runs.Run]*Run{}
	for _, run := range watched {
		r := &Run{}
		if at := slices.IndexFunc(last.Runs, func(old *Run) bool { return old.ID == run.ID }); at >= 0 {
			*r = *last.Runs[at]
		}
		r.ProcessIDs = run.ProcessIDs()
		r.Heard = heard[run]
		byRun[run] = r
	}
	// Those whose reports are oldest go first, so that none is passed over for long.
	oldestFirst := func(a, b *runs.Run) int { return byRun[a].reportedAt.Compare(byRun[b].reportedAt) }
	for _, run := range slices.SortedStableFunc(slices.Values(watched), oldestFirst) {
		r := byRun[run]
		if err := errors.Join(w.analyse(ctx, view, run, r, now), noteVanishing(ctx, view.Source, run, r, now)); err != nil {
			w.fail(ctx, &state, err)
		}
	}
	for _, run := range watched {
		// A run that has never been analysed is left out, and not shown as healthy.
		if byRun[run].Findings != nil {
			state.Runs = append(state.Runs, byRun[run])
		}
	}
	return state
}

// liveRuns returns when each live run was last heard from.
func (w *Watcher) liveRuns(view *live.View, now time.Time) map[*runs.Run]time.Time {
	w.mu.Lock()
	arrivals := maps.Clone(w.heard)
	w.mu.Unlock()
	if shared, ok := view.Source.(store.Shared); ok {
		arrivals = shared.Heard()
	}
	heard := map[*runs.Run]time.Time{}
	for _, run := range view.Runs {
		for _, p := range run.Processes {
			at, ok := arrivals[p.ID]
			for _, activity := range p.Activity {
				if made := time.Unix(0, activity.Last); !ok && made.After(at) && made.Sub(now) < LiveFor {
					at = made
				}
			}
			if now.Sub(at) < LiveFor && at.After(heard[run]) {
				heard[run] = at
			}
		}
	}
	return heard
}

// analyse brings a run's report up to date, at once if its alarm has changed, and else as time allows. If that fails, r keeps what it had.
func (w *Watcher) analyse(ctx context.Context, view *live.View, run *runs.Run, r *Run, now time.Time) (err error) {
	records := run.Activity(record.Signals[:]...).Count
	behind := func() bool { return r.analysed.Spans+r.analysed.MetricPoints+r.analysed.Logs != records }
	defer func() { r.Run, r.Behind = r.analysed, behind() }()
	defer recoverInto(&err, run)

	alarm, resumed := r.alarm, false
	if records != r.records {
		r.records, r.grewAt = records, now
		alarm, err = report.CheckAlarm(ctx, view.Source, run, w.data.Dialect)
		if err != nil {
			return err
		}
		// The alarm knows less than a report, and so may have missed the hang that has now ended.
		resumed = alarm == "" && r.analysed.Spans != run.Activity(record.Traces).Count &&
			slices.ContainsFunc(r.analysed.Findings, func(f finding.Finding) bool { return f.Kind == finding.Hang })
	}
	build := w.data.Report
	expired := !r.analysed.Expires.IsZero() && now.After(r.analysed.Expires)
	switch {
	case alarm != r.alarm, resumed:
		build = w.data.UrgentReport
	case !behind() && !expired, r.analysed.Findings != nil && time.Since(now) > maxRoundTime:
		return nil
	}
	whole, err := build(ctx, view, run)
	if err == nil {
		r.analysed = headline(whole)
		r.alarm = alarm
		r.reportedAt = now
		r.lacksExit = nil
	}
	return err
}

// recoverInto turns a panic into an error, so that a bug in a background report does not stop the server from receiving.
func recoverInto(err *error, run *runs.Run) {
	if fault := recover(); fault != nil {
		*err = fmt.Errorf("report on run %q: %v", run.ID, fault)
	}
}

func (w *Watcher) fail(ctx context.Context, state *State, err error) {
	if ctx.Err() == nil {
		state.Failures++
		w.failureWarnings.Do(func() { w.log.Warn("the figures and findings of live runs are out of date", "error", err) })
	}
}

// headline copies a report's findings and main figures, and leaves its tables, which can take hundreds of megabytes.
func headline(whole *report.Run) report.Run {
	r := report.Run{Summary: whole.Summary, Findings: whole.Findings, Judged: whole.Judged, Expires: whole.Expires}
	if t := whole.Training; t != nil {
		r.Training = &training.Report{Ranks: t.Ranks, Steps: t.Steps, StepSeconds: t.StepSeconds, Phases: t.Phases, Goodput: t.Goodput}
	}
	if t := whole.Rollouts; t != nil {
		r.Rollouts = &rollouts.Report{
			Count: t.Count, Status: t.Status, Stages: t.Stages, Steps: t.Steps, StepSeconds: t.StepSeconds, MeanReward: t.MeanReward,
		}
	}
	if t := whole.Serving; t != nil {
		r.Serving = &serving.Report{Figures: t.Figures}
	}
	return r
}
