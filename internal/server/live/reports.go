package live

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// maxCachedSpans bounds the reports that are kept whole, by the size of their
// runs, since a report may hold its run's reductions. The last one is always kept.
const maxCachedSpans = 12_000_000

type reports struct {
	// building lets one report be made at a time: each uses every core.
	building chan struct{}

	mu    sync.Mutex
	byRun map[string]*cachedReport
	// withReport lists those that have their report and not only its verdict, the oldest first.
	withReport []*cachedReport
}

type cachedReport struct {
	activity record.Activity
	// reuseUntil is the time before which it is used even if it is outdated.
	reuseUntil time.Time
	// expires is zero unless time alone will outdate it.
	expires time.Time
	verdict Verdict
	report  *report.Run
}

// Report returns the report on a run of the view, with no filter. It must not be changed.
// For a large run that is still growing, it may be some seconds behind the view.
func (d *Data) Report(ctx context.Context, v *View, run *runs.Run) (*report.Run, error) {
	cached, err := d.lookUp(ctx, v, run, true)
	return cached.report, err
}

// UrgentReport is like Report, but is never behind the view, and does not wait for other reports to be made.
func (d *Data) UrgentReport(ctx context.Context, v *View, run *runs.Run) (*report.Run, error) {
	activity := run.Activity(record.Signals[:]...)
	cached, ok := d.reports.get(run.ID, activity, true)
	if ok && cached.activity == activity {
		return cached.report, nil
	}
	cached, err := d.build(ctx, v, run)
	return cached.report, err
}

// Verdict is what a report concludes, without its figures.
type Verdict struct {
	Findings []finding.Finding
	Hints    []string
	Judged   bool
}

// Verdict returns the verdict of Report. That is small, and so stays cached for every run.
func (d *Data) Verdict(ctx context.Context, v *View, run *runs.Run) (Verdict, error) {
	cached, err := d.lookUp(ctx, v, run, false)
	return cached.verdict, err
}

func (d *Data) lookUp(ctx context.Context, v *View, run *runs.Run, needsReport bool) (cachedReport, error) {
	r, activity := &d.reports, run.Activity(record.Signals[:]...)
	if cached, ok := r.get(run.ID, activity, needsReport); ok {
		return cached, nil
	}
	select {
	case r.building <- struct{}{}:
		defer func() { <-r.building }()
	case <-ctx.Done():
		return cachedReport{}, ctx.Err()
	}
	if cached, ok := r.get(run.ID, activity, needsReport); ok {
		return cached, nil
	}
	return d.build(ctx, v, run)
}

func (d *Data) build(ctx context.Context, v *View, run *runs.Run) (cachedReport, error) {
	start := time.Now()
	built, err := report.Build(ctx, v.Source, run, report.Options{Dialect: d.Dialect, Objectives: d.Objectives, Now: start})
	if err != nil {
		return cachedReport{}, err
	}
	verdict := Verdict{built.Findings, built.Hints, built.Judged}
	cached := cachedReport{run.Activity(record.Signals[:]...), reuseUntil(start), built.Expires, verdict, built}
	d.reports.put(v, run.ID, cached)
	return cached, nil
}

func (r *reports) get(id string, activity record.Activity, needsReport bool) (cachedReport, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cached := r.byRun[id]
	if cached == nil || needsReport && cached.report == nil {
		return cachedReport{}, false
	}
	now := time.Now()
	outdated := cached.activity != activity || !cached.expires.IsZero() && now.After(cached.expires)
	if outdated && now.After(cached.reuseUntil) {
		return cachedReport{}, false
	}
	return *cached, true
}

func (r *reports) put(v *View, id string, cached cachedReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.byRun[id]
	r.byRun[id] = &cached
	r.withReport = append(slices.DeleteFunc(r.withReport, func(c *cachedReport) bool { return c == old }), &cached)
	spans := int64(0)
	for i, c := range slices.Backward(r.withReport) {
		spans += c.report.Spans
		if spans > maxCachedSpans && i < len(r.withReport)-1 {
			for _, dropped := range r.withReport[:i+1] {
				dropped.report = nil
			}
			r.withReport = r.withReport[i+1:]
			break
		}
	}
	// Runs that were removed or renamed are forgotten once they could be many.
	if len(r.byRun) > 2*len(v.Runs) {
		for id := range r.byRun {
			if v.Run(id) == nil {
				delete(r.byRun, id)
			}
		}
	}
}
