package rollouts_test

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	reduce "github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type attrs = recordtest.Attributes

// result is all that is said of one run.
type result struct {
	*rollouts.Report
	finding.Diagnosis
	list []rollouts.Rollout
}

func analyzeStore(t *testing.T, store *recordtest.Store, filter runs.Filter) result {
	t.Helper()
	all, err := runs.All(t.Context(), store, dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Fatalf("%d runs, %v", len(all), err)
	}
	table, err := reduce.Reduce(t.Context(), store, all[0], dialect.Builtin(), filter)
	if err != nil {
		t.Fatal(err)
	}
	r := result{list: slices.Collect(rollouts.List(table))}
	r.Report, r.Diagnosis = rollouts.Analyze(table)
	if _, err := json.Marshal([]any{r.Report, r.Diagnosis, r.list}); err != nil {
		t.Fatal(err)
	}
	return r
}

func analyze(t *testing.T, requests ...record.Request) result {
	t.Helper()
	return analyzeStore(t, recordtest.Load(requests...), runs.Filter{})
}

func simulate(t *testing.T, c rolloutsim.Config, filter runs.Filter) result {
	t.Helper()
	store := &recordtest.Store{}
	if err := rolloutsim.Run(t.Context(), c, store); err != nil {
		t.Fatal(err)
	}
	return analyzeStore(t, store, filter)
}

// span takes its times in seconds, and joins its sets of attributes.
func span(trace, id, parent uint64, name string, start, end float64, sets ...attrs) recordtest.Span {
	all := attrs{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	at := func(seconds float64) time.Duration { return time.Duration(math.Round(seconds * 1e9)) }
	return recordtest.Span{Trace: trace, ID: id, Parent: parent, Name: name, Start: at(start), End: at(end), Attributes: all}
}

func failing(s recordtest.Span, message string) recordtest.Span {
	s.Error = message
	return s
}

func job(spans ...recordtest.Span) record.Request {
	return recordtest.Spans(attrs{"run.id": "job"}, spans...)
}

// rolloutAttrs takes keys and values in turn, and prefixes each key with steplens.rollout.
func rolloutAttrs(pairs ...any) attrs {
	set := attrs{}
	for pair := range slices.Chunk(pairs, 2) {
		set["steplens.rollout."+pair[0].(string)] = pair[1]
	}
	return set
}

// xtuner returns one of XTuner's traces, without a judger.
func xtuner(trace uint64, start, end float64, id, step int, status string, prompt, tokens int, more ...attrs) []recordtest.Span {
	more = append(more, attrs{
		"xtuner.rollout_id": id, "xtuner.group_id": id / 8, "xtuner.producer_future_step": step, "xtuner.status": status,
		"prompt.tokens": prompt, "completion.tokens": tokens,
	})
	return []recordtest.Span{
		span(trace, 1, 0, "single_turn_agent_loop.run", start, end, more...),
		span(trace, 2, 1, "rollout.controller.generate", start, end, more...),
		span(trace, 3, 2, "rollout.worker.generate", start, end, more...),
	}
}

// wantJSON checks that a value's JSON has each of the pieces, which are written with single quotes.
func wantJSON(t *testing.T, value any, pieces ...string) {
	t.Helper()
	text, _ := json.Marshal(value)
	for _, piece := range pieces {
		if !strings.Contains(string(text), strings.ReplaceAll(piece, "'", `"`)) {
			t.Errorf("no %s in %s", piece, text)
		}
	}
}

func (r result) wantKinds(t *testing.T, want ...finding.Kind) {
	t.Helper()
	var got []finding.Kind
	for _, f := range r.Findings {
		got = append(got, f.Kind)
		if f.Summary == "" || len(f.Evidence) == 0 || f.Advice == "" {
			t.Errorf("the finding lacks a part: %+v", f)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("findings %+v, want %v", r.Findings, want)
	}
}

func (r result) wantHint(t *testing.T, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(r.Hints, "\n"), part) {
		t.Errorf("no hint has %q: %q", part, r.Hints)
	}
}

func wantNear(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// pick is a conditional expression.
func pick(condition bool, then, otherwise float64) float64 {
	if condition {
		return then
	}
	return otherwise
}
