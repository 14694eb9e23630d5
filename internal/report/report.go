// Package report builds the value that the terminal, the JSON and the viewer all show.
// It reduces a run's records to tables, and hands each table to its analysis.
package report

import (
	"context"
	"fmt"
	"time"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rl"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/words"
)

// Options steer a report.
type Options struct {
	// Dialect is required.
	Dialect    *dialect.Dialect
	Filter     runs.Filter
	Objectives serving.Objectives
	// Now, unless zero, says that the run may still be arriving, so that its silence up to this time counts.
	Now time.Time
	// Ended says that the job's command has exited.
	Ended bool
}

// Summary is what is known of a run without reading its records.
type Summary struct {
	ID           string   `json:"id"`
	Aliases      []string `json:"aliases,omitempty"`
	Spans        int64    `json:"spans"`
	MetricPoints int64    `json:"metric_points,omitempty"`
	Logs         int64    `json:"logs,omitempty"`
	Processes    int      `json:"processes"`
	// Dumps counts those of the processes that are flight-recorder dumps.
	Dumps int       `json:"dumps,omitempty"`
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
}

// Summarize describes a run. Its spans give its start and end, if it has any.
func Summarize(run *runs.Run) Summary {
	spans := run.Activity(record.Traces)
	life := spans
	if life.First == 0 {
		life = run.Activity(record.Metrics, record.Logs)
	}
	dumps := 0
	for _, p := range run.Processes {
		if p.IsDump() {
			dumps++
		}
	}
	return Summary{
		ID: run.ID, Aliases: run.Aliases, Processes: len(run.Processes), Dumps: dumps,
		Spans: spans.Count, MetricPoints: run.Activity(record.Metrics).Count, Logs: run.Activity(record.Logs).Count,
		Start: runs.Instant(life.First), End: runs.Instant(life.Last),
	}
}

// Run is the report on one run. It has each section that the run's data supports.
type Run struct {
	Summary
	// Narrowed is nil if the report covers the whole run. The Summary always does.
	Narrowed *Narrowing `json:"narrowed,omitempty"`
	// Commit is that of the job's code, if a process says.
	Commit   string            `json:"commit,omitempty"`
	Findings []finding.Finding `json:"findings"`
	// Judged says that there was enough to look for problems in. If not, having no findings says nothing.
	Judged   bool             `json:"judged"`
	Hints    []string         `json:"hints,omitempty"`
	Budget   *budget.Budget   `json:"budget,omitempty"`
	RL       *rl.Report       `json:"rl,omitempty"`
	Training *training.Report `json:"training,omitempty"`
	Rollouts *rollouts.Report `json:"rollouts,omitempty"`
	Serving  *serving.Report  `json:"serving,omitempty"`

	// Servers is nil unless some of the requests are rollouts'.
	Servers *rl.Servers `json:"-"`
	// Pause and Expires are as in a finding.Diagnosis.
	Pause   *finding.Pause `json:"-"`
	Expires time.Time      `json:"-"`
}

// maxCommitBytes is the length of a SHA-256 hash in hexadecimal.
const maxCommitBytes = 64

// Build reports on one run of the source.
func Build(ctx context.Context, source record.Source, run *runs.Run, options Options) (*Run, error) {
	r := &Run{Summary: Summarize(run), Findings: []finding.Finding{}}
	for i := 0; i < len(run.Processes) && r.Commit == ""; i++ {
		r.Commit = words.Cut(run.Processes[i].Attribute(runs.Commit).Text(), maxCommitBytes)
	}
	if err := (&sections{Run: r, Options: options, source: source, run: run}).make(ctx); err != nil {
		return nil, fmt.Errorf("report on run %q: %w", run.ID, err)
	}
	finding.Sort(r.Findings)
	r.boundGoodput()
	if isProfile(run) {
		r.Hints = append(r.Hints, profileHints(source, run)...)
	}
	r.addGeneralHints(run, options.Filter)
	r.noteJudged()
	r.noteNarrowing(options.Filter)
	if err := r.noteStartup(ctx, source, run, options); err != nil {
		return nil, fmt.Errorf("report on run %q: %w", run.ID, err)
	}
	return r, nil
}

// boundGoodput marks the goodput if a tenth of the run is in spans that could be training or overhead.
// In a profiler's trace it is measured on the GPU, whatever the spans are called.
func (r *Run) boundGoodput() {
	t := r.Training
	if r.Budget == nil || t == nil || t.Goodput == nil || t.GPU != nil && t.GPU.Source == "profiler" {
		return
	}
	var unnamed float64
	for _, span := range r.Budget.UnknownSpans {
		unnamed += span.Seconds
	}
	t.Goodput.AtMost = t.Goodput.Share > 0 && unnamed >= r.Budget.Seconds/10
}

// Analyzed reports whether any section could be made.
func (r *Run) Analyzed() bool { return r.Training != nil || r.Rollouts != nil || r.Serving != nil }

// minRollouts is the smallest batch that can have a long tail.
const minRollouts = 4

// noteJudged sets Judged, and says why not where no section does.
func (r *Run) noteJudged() {
	r.Judged = len(r.Findings) > 0 ||
		r.Training != nil && r.Training.Judged() ||
		r.Rollouts != nil && r.Rollouts.Count >= minRollouts ||
		r.Serving != nil && r.Serving.Judged()
	if !r.Judged && (r.Rollouts != nil || r.Serving != nil && r.Serving.Requests < serving.MinRequests) {
		r.Hints = append(r.Hints, fmt.Sprintf("There is too little to judge: that takes %d rollouts or %d requests.", minRollouts, serving.MinRequests))
	}
}

func (r *Run) addGeneralHints(run *runs.Run, filter runs.Filter) {
	if untimed := run.Activity(record.Traces).Untimed; untimed > 0 {
		r.Hints = append(r.Hints, fmt.Sprintf("The figures leave out %s with impossible times: no end, an end before the start, "+
			"a date in the future, or a start before 2000, as a monotonic clock gives.", words.Count(untimed, "span")))
	}
	if r.Analyzed() {
		return
	}
	if hint := r.hintForNoSection(run, filter); hint != "" {
		r.Hints = append(r.Hints, hint)
	}
}

// hintForNoSection says why a report has no section. It is empty if the report explains itself.
func (r *Run) hintForNoSection(run *runs.Run, filter runs.Filter) string {
	onlyDumps := r.Dumps == r.Processes
	stoppedBeforeAStep := len(r.Findings) > 0 && (r.Spans == 0 || filter.Narrows())
	switch {
	case stoppedBeforeAStep, onlyDumps && !filter.Narrows():
		return ""
	case onlyDumps:
		return "Dumps have no steps, and show only the moment at which a job stopped. Leave out --steps, --since and --until."
	case r.Spans == 0 && len(r.Hints) > 0:
		return ""
	case r.Spans == 0:
		return "This run sent no spans, only metrics or logs. Turn on its trace exporter."
	case filter.Narrows():
		return "No step, rollout or request is left by --steps, --since and --until. Widen them."
	case isProfile(run):
		return training.NoProfilerSteps
	}
	return "No span has a name that is known as a training step, a rollout or a request. " +
		"Map this job's names with --dialect FILE (docs/reference/dialects.md)."
}
