package training_test

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
	sim "github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

func reportOn(t testing.TB, source record.Source, filter runs.Filter) (*training.Report, finding.Diagnosis) {
	t.Helper()
	all, err := runs.All(t.Context(), source, dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Fatalf("%d runs, error %v", len(all), err)
	}
	table, err := steps.ReduceWithSamples(t.Context(), source, all[0], dialect.Builtin(), filter, training.Signals())
	if err != nil {
		t.Fatal(err)
	}
	if table == nil {
		return nil, finding.Diagnosis{}
	}
	before := sumColumns(table)
	report, diagnosis := training.Analyze(table)
	if sumColumns(table) != before {
		t.Error("the analysis changed the table, whose columns it reads in place")
	}
	return report, diagnosis
}

func sumColumns(table *steps.Table) (sum float64) {
	for _, w := range table.Workers {
		for _, c := range w.Columns {
			for _, seconds := range c.Seconds {
				sum += float64(seconds)
			}
		}
	}
	return sum
}

func analyze(t testing.TB, source record.Source, filter runs.Filter) (*training.Report, finding.Diagnosis) {
	t.Helper()
	report, diagnosis := reportOn(t, source, filter)
	if report == nil {
		return nil, diagnosis
	}
	// JSON has no NaN or infinity, so this also checks every figure.
	text, err := json.Marshal([]any{report, diagnosis, report.Layout.Series()})
	if err != nil || strings.Contains(string(text), "NaN") || strings.Contains(string(text), "%!") {
		t.Fatalf("unfit for JSON or for reading: %v in %+v", err, diagnosis)
	}
	if b, g := report.Budget, report.Goodput; b != nil {
		var sum float64
		for _, seconds := range b.Parts {
			sum += seconds
		}
		inGoodput := g.Steps + g.Startup + g.Checkpoint + g.Evaluate + g.Restart + g.Stalled + g.Other
		if math.Abs(sum/b.Seconds-1) > 1e-4 || math.Abs(inGoodput/b.Seconds-1) > 1e-4 || g.Share > 1+1e-6 {
			t.Errorf("the parts do not add up in %+v and %+v", b, g)
		}
	}
	return report, diagnosis
}

type parts = map[budget.Part]float64

// expectParts allows each part to be a hundredth of the run off, and so any that is not listed.
func expectParts(t *testing.T, r *training.Report, want parts) {
	t.Helper()
	for _, part := range slices.Concat(r.Budget.Longest(), slices.Collect(maps.Keys(want))) {
		if math.Abs(r.Budget.Parts[part]-want[part]) > r.Budget.Seconds/100 {
			t.Errorf("got the parts %v, want %v", r.Budget.Parts, want)
			return
		}
	}
}

// simulate sends a job's telemetry through OTLP if it has metrics or logs, and takes the quick way otherwise.
func simulate(t testing.TB, job sim.Job) (*training.Report, finding.Diagnosis) {
	t.Helper()
	if job.KillAt > 0 {
		return analyze(t, recordtest.Load(sim.New(job).Requests()...), runs.Filter{})
	}
	return analyze(t, sim.New(job).Source(), runs.Filter{})
}

// want is a finding. Zero fields are not checked, but for Ranks.
type want struct {
	kind  finding.Kind
	ranks []int
	host  string
	phase string
	steps *runs.Steps
	cost  float64
}

// matches allows costs to be 15% off, and the ends of a range of steps two, or fewer if it is short.
func (w want) matches(f finding.Finding) bool {
	if w.steps != nil {
		slack := min(2, (w.steps[1]-w.steps[0])/5)
		for i, step := range w.steps {
			if f.Steps == nil || max(f.Steps[i]-step, step-f.Steps[i]) > slack {
				return false
			}
		}
	}
	return f.Kind == w.kind && slices.Equal(f.Ranks, w.ranks) && (w.host == "" || f.Host == w.host) && (w.phase == "" || f.Phase == w.phase) &&
		(w.cost == 0 || math.Abs(f.CostSeconds-w.cost) <= 0.15*w.cost) && f.Summary != "" && len(f.Evidence) > 0 && f.Advice != ""
}

func expect(t *testing.T, diagnosis finding.Diagnosis, wants ...want) {
	t.Helper()
	rest := slices.Clone(diagnosis.Findings)
	for _, f := range rest {
		if f.Began.IsZero() || f.Ended.Before(f.Began) {
			t.Errorf("%s began at %v and ended at %v", f.Kind, f.Began, f.Ended)
		}
		if f.Kind == finding.Hang && !f.Ongoing || f.Kind == finding.Restart && f.Ongoing {
			t.Errorf("%s: ongoing is %t", f.Kind, f.Ongoing)
		}
	}
	for _, w := range wants {
		if i := slices.IndexFunc(rest, w.matches); i >= 0 {
			rest = slices.Delete(rest, i, i+1)
		} else {
			t.Errorf("missed %+v in steps %v", w, w.steps)
		}
	}
	for _, f := range rest {
		t.Errorf("unwanted %s in %q, steps %v: %s %s", f.Kind, f.Phase, f.Steps, f.Summary, f.Evidence)
	}
}

func expectHint(t *testing.T, diagnosis finding.Diagnosis, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(diagnosis.Hints, "\n"), part) {
		t.Errorf("no hint has %q: %q", part, diagnosis.Hints)
	}
}

func stepRange(first, last int64) *runs.Steps { return &runs.Steps{first, last} }

func in(phases ...sim.Phase) []sim.Phase { return phases }

func on(ranks ...int) []int { return ranks }

func span(name string, start, end float64) recordtest.Span {
	return recordtest.Span{Trace: 1, ID: 1, Name: name, Start: time.Duration(start * 1e9), End: time.Duration(end * 1e9)}
}

func numbered(s recordtest.Span, step int) recordtest.Span {
	s.Attributes = recordtest.Attributes{"dl.iteration": step}
	return s
}
