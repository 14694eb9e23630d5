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

// cachedSpans bounds the reports that are kept whole, by the size of their
// runs, since a report may hold its run's reductions. The last one is always kept.
const cachedSpans = 12_000_000

type reports struct {
	// building lets one report be made at a time: each uses every core.
	building chan struct{}

	mu    sync.Mutex
	byRun map[string]*cachedReport
	// whole lists those that still have their report, the last made last.
	whole []*cachedReport
}

type cachedReport struct {
	activity record.Activity
	rest     time.Time
	// expires is zero unless time alone will outdate it.
	expires  time.Time
	findings []finding.Finding
	report   *report.Run
}

// Report returns the report on a run of the view, with no filter. It must not be changed.
// For a large run that is still growing, it may be some seconds behind the view.
func (d *Data) Report(ctx context.Context, v *View, run *runs.Run) (*report.Run, error) {
	cached, err := d.lookUp(ctx, v, run, true)
	return cached.report, err
}

// UrgentReport is Report, but is never behind, and waits for no other.
func (d *Data) UrgentReport(ctx context.Context, v *View, run *runs.Run) (*report.Run, error) {
	activity := run.Activity(record.Signals[:]...)
	cached, ok := d.reports.get(run.ID, activity, true)
	if ok && cached.activity == activity {
		return cached.report, nil
	}
	cached, err := d.build(ctx, v, run)
	return cached.report, err
}

// Findings returns what Report would. They are small, and so are kept for every run.
func (d *Data) Findings(ctx context.Context, v *View, run *runs.Run) ([]finding.Finding, error) {
	cached, err := d.lookUp(ctx, v, run, false)
	return cached.findings, err
}

func (d *Data) lookUp(ctx context.Context, v *View, run *runs.Run, whole bool) (cachedReport, error) {
	r, activity := &d.reports, run.Activity(record.Signals[:]...)
	if cached, ok := r.get(run.ID, activity, whole); ok {
		return cached, nil
	}
	select {
	case r.building <- struct{}{}:
		defer func() { <-r.building }()
	case <-ctx.Done():
		return cachedReport{}, ctx.Err()
	}
	if cached, ok := r.get(run.ID, activity, whole); ok {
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
	cached := cachedReport{run.Activity(record.Signals[:]...), restUntil(start), built.Expires, built.Findings, built}
	d.reports.put(v, run.ID, cached)
	return cached, nil
}

func (r *reports) get(id string, activity record.Activity, whole bool) (cachedReport, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cached := r.byRun[id]
	if cached == nil || whole && cached.report == nil {
		return cachedReport{}, false
	}
	now := time.Now()
	if outdated := cached.activity != activity || !cached.expires.IsZero() && now.After(cached.expires); outdated && now.After(cached.rest) {
		return cachedReport{}, false
	}
	return *cached, true
}

func (r *reports) put(v *View, id string, cached cachedReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.byRun[id]
	r.byRun[id] = &cached
	r.whole = append(slices.DeleteFunc(r.whole, func(c *cachedReport) bool { return c == old }), &cached)
	spans := int64(0)
	for i, c := range slices.Backward(r.whole) {
		if spans += c.report.Spans; spans > cachedSpans && i < len(r.whole)-1 {
			for _, dropped := range r.whole[:i+1] {
				dropped.report = nil
			}
			r.whole = r.whole[i+1:]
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
