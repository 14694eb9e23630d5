package report

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

// In this job forward makes up for the loader's jitter, so that the ranks fall into step across it as across a wait.
func TestJitterThatFallsIntoStepDoesNotHideASlowPhase(t *testing.T) {
	const ms = time.Millisecond
	for extra, want := range map[time.Duration][]int{0: nil, 150 * ms: {1}} {
		rng := rand.New(rand.NewPCG(1, 1))
		var requests []record.Request
		for rank := range 2 {
			var spans []recordtest.Span
			for step := range 16 {
				at := time.Duration(step) * (110*ms + extra)
				loaded := at + time.Duration(rng.IntN(2000))*time.Microsecond
				done := at + 100*ms + time.Duration(rank)*extra
				end := at + 110*ms + extra
				spans = append(spans,
					recordtest.Span{Name: "data_load", Start: at, End: loaded},
					recordtest.Span{Name: "forward", Start: loaded, End: done},
					recordtest.Span{Name: "all_reduce", Start: done, End: end},
					recordtest.Span{Name: "step", Start: at, End: end, Attributes: recordtest.Attributes{"dl.iteration": step}})
			}
			requests = append(requests, recordtest.Spans(recordtest.Attributes{"run.id": "quiet", "dl.rank": rank}, spans...))
		}
		source := recordtest.Load(requests...)
		all, _ := runs.All(t.Context(), source, dialect.Builtin())
		r, err := Build(t.Context(), source, all[0], Options{Dialect: dialect.Builtin()})
		if err != nil || len(r.Findings) != len(want) {
			t.Fatalf("with %v extra: %+v, %v", extra, r.Findings, err)
		}
		for _, f := range r.Findings {
			if f.Kind != finding.Straggler || !slices.Equal(f.Ranks, want) || f.Phase != "forward" {
				t.Errorf("got %+v", f)
			}
		}
	}
}

func TestGoodputIsOnlyABoundIfTheStepsAreUnknown(t *testing.T) {
	for phase, want := range map[string]bool{"mystery": true, "forward": false} {
		var spans []recordtest.Span
		for step := range 20 {
			start := time.Duration(step) * time.Second
			spans = append(spans,
				recordtest.Span{Name: phase, Start: start, End: start + 990*time.Millisecond},
				recordtest.Span{Name: "step", Start: start, End: start + time.Second})
		}
		goodput := reportOn(t, recordtest.Load(recordtest.Spans(recordtest.Attributes{"dl.rank": 0}, spans...))).Training.Goodput
		if goodput.AtMost != want {
			t.Errorf("with steps of %s: %+v", phase, goodput)
		}
	}
}

func TestAFewRequestsAreNotJudged(t *testing.T) {
	for count, want := range map[int]bool{2: false, 20: true} {
		var spans []recordtest.Span
		for i := range count {
			start := time.Duration(i) * time.Second
			spans = append(spans, recordtest.Span{
				Name: "llm_request", Start: start, End: start + time.Second/2,
				Attributes: recordtest.Attributes{"gen_ai.latency.time_to_first_token": 0.1},
			})
		}
		r := reportOn(t, recordtest.Load(recordtest.Spans(recordtest.Attributes{"service.name": "server"}, spans...)))
		if r.Serving == nil || r.Judged != want || strings.Contains(strings.Join(r.Hints, ""), "too little") == want {
			t.Errorf("with %d requests: judged is %t, and the hints are %q", count, r.Judged, r.Hints)
		}
	}
}

func TestAJobThatHasEndedIsNotStarting(t *testing.T) {
	source := recordtest.Load(recordtest.Spans(recordtest.Attributes{"service.name": "job"}, recordtest.Span{Name: "mystery", End: time.Second}))
	all, _ := runs.All(t.Context(), source, dialect.Builtin())
	for _, ended := range []bool{false, true} {
		r, err := Build(t.Context(), source, all[0], Options{Dialect: dialect.Builtin(), Now: recordtest.Epoch.Add(time.Minute), Ended: ended})
		if err != nil || slices.Contains(r.Hints, startingHint) == ended {
			t.Errorf("ended is %t: got %+v, %v", ended, r, err)
		}
	}
}
