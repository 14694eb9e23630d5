package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/rollout"
)

func setRun(t *testing.T, id string) {
	instrument.SetRun(instrument.Run{ID: id})
	t.Cleanup(func() { instrument.SetRun(instrument.Run{}) })
}

// elsewhere returns what another process makes of ctx.
func elsewhere(ctx context.Context) context.Context {
	header := http.Header{}
	steplens.InjectHeader(ctx, header)
	return steplens.ExtractHeader(context.Background(), header)
}

func TestTraceIDIsStable(t *testing.T) {
	// printf 'rollout\0grpo\00017\0' | sha256sum
	if got := rollout.TraceID("grpo", "17").String(); got != "e1367f07dc3c949d22336890b83c258f" {
		t.Errorf("got %s", got)
	}
	if rollout.TraceID("grpo1", "7") == rollout.TraceID("grpo", "17") {
		t.Error("the run and the id run together")
	}
}

func TestAttributesOfARollout(t *testing.T) {
	spans := spantest.Record(t)
	ctx, r := rollout.Start(t.Context(), "17", rollout.WithGroup("4"), rollout.WithStep(0), rollout.WithModelStep(2),
		rollout.WithBatch("b1"), rollout.WithTask("math, hard"), rollout.WithAttempt(1),
		rollout.WithAttributes(attribute.String("prompt", "2+2?")))
	_, generation := rollout.StartStage(elsewhere(ctx), rollout.Generation, rollout.WithModelStep(3))
	generation.SetTokens(10, 20)
	generation.SetWorker("w0")
	generation.SetFinishReason("length")
	generation.End(nil)
	r.SetReward(0)
	r.SetFilter(true, "")
	r.SetDropReason("stale")
	r.End(nil)

	withIdentity := func(v spantest.Values) spantest.Values {
		for key, value := range (spantest.Values{"id": "17", "group": "4", "step": int64(0), "batch": "b1", "task": "math, hard", "attempt": int64(1)}) {
			v["steplens.rollout."+key] = value
		}
		return v
	}
	spantest.Equal(t, spans.One("rollout").Attributes(), withIdentity(spantest.Values{
		"steplens.rollout.root": true, "steplens.rollout.model_step": int64(2), "steplens.rollout.status": "completed",
		"steplens.rollout.reward": 0.0, "steplens.rollout.filter.decision": "keep", "steplens.rollout.drop.reason": "stale",
		"prompt": "[REDACTED]",
	}))
	spantest.Equal(t, spans.One("generation").Attributes(), withIdentity(spantest.Values{
		"steplens.rollout.stage": "generation", "steplens.rollout.model_step": int64(3), "steplens.rollout.worker": "w0",
		"steplens.rollout.finish_reason": "length", "gen_ai.usage.input_tokens": int64(10), "gen_ai.usage.output_tokens": int64(20),
	}))
	if spans.One("generation").Parent().SpanID() != spans.One("rollout").SpanContext().SpanID() {
		t.Error("the stage in another process is not the rollout's child")
	}
}

func TestRetriesAndOtherProcessesShareOneTrace(t *testing.T) {
	spans := spantest.Record(t)
	setRun(t, "grpo")
	step, stepSpan := steplens.Start(t.Context(), steplens.Step, "step")
	ctx, first := rollout.Start(step, "17")
	first.End(nil)
	_, second := rollout.Start(ctx, "17", rollout.WithAttempt(1))
	second.End(nil)
	_, judging := rollout.StartStage(rollout.Join(t.Context(), "17"), rollout.Judging)
	judging.End(nil)

	// A process with a run of its own, which got the identity but no span.
	joined := elsewhere(rollout.Join(t.Context(), "17"))
	setRun(t, "sandbox-service")
	_, tool := rollout.StartTool(joined, "python")
	tool.End(nil)
	_, sandbox := rollout.StartStage(rollout.Join(t.Context(), "17", rollout.WithRun("grpo")), rollout.Sandbox)
	sandbox.End(nil)

	if n := len(spans.Ended()); n != 5 {
		t.Fatalf("%d spans, want 5", n)
	}
	for _, span := range spans.Ended() {
		if sc := span.SpanContext(); sc.TraceID() != rollout.TraceID("grpo", "17") || !sc.IsSampled() || span.Parent().HasSpanID() {
			t.Errorf("%s: trace %s, parent %s", span.Name(), sc.TraceID(), span.Parent().SpanID())
		}
	}
	spantest.Has(t, spans.One("tool").Attributes(), spantest.Values{"gen_ai.tool.name": "python", "steplens.rollout.id": "17"})
	stepSpan.End(nil)
	if links := spans.Named("rollout")[0].Links(); len(links) != 1 || !links[0].SpanContext.Equal(spans.One("step").SpanContext()) {
		t.Errorf("links %v, want the step", links)
	}
}

func TestAnotherRolloutInheritsNothing(t *testing.T) {
	ctx := rollout.Join(t.Context(), "1", rollout.WithStep(5), rollout.WithGroup("a"))
	spantest.Equal(t, rollout.Attributes(rollout.Join(ctx, "2")), spantest.Values{"steplens.rollout.id": "2"})
	spantest.Has(t, rollout.Attributes(rollout.Join(ctx, "1")), spantest.Values{"steplens.rollout.step": int64(5)})
	spantest.Equal(t, rollout.Attributes(t.Context()), spantest.Values{})
}

func TestOddIdentitiesTravel(t *testing.T) {
	spans := spantest.Record(t)
	for id, want := range map[string]string{"a,b;c=d e%20": "a,b;c=d e%20", "数学\n1": "数学\n1", "bad\xff": "bad\uFFFD"} {
		spans.Reset()
		ctx, r := rollout.Start(t.Context(), id, rollout.WithStep(1))
		r.End(nil)
		if got := rollout.ID(elsewhere(ctx)); got != want || spans.One("rollout").SpanContext().TraceID() != rollout.TraceID("", id) {
			t.Errorf("%q arrived as %q", id, got)
		}
		spantest.Has(t, rollout.Attributes(rollout.Join(ctx, id)), spantest.Values{"steplens.rollout.step": int64(1)})
	}
	ctx := steplens.ExtractMap(t.Context(), map[string]string{"baggage": "steplens.rollout.id=1,steplens.rollout.step=soon"})
	spantest.Equal(t, rollout.Attributes(ctx), spantest.Values{"steplens.rollout.id": "1"})
}

func TestStatusAtTheEnd(t *testing.T) {
	failure := errors.New("the sandbox died")
	for name, c := range map[string]struct {
		set    rollout.Status
		err    error
		want   string
		failed bool
	}{
		"success":            {want: "completed"},
		"error":              {err: failure, want: "failed", failed: true},
		"broken error":       {err: (*fs.PathError)(nil), want: "failed", failed: true},
		"timeout":            {err: context.DeadlineExceeded, want: "failed", failed: true},
		"cancelled":          {err: fmt.Errorf("generate: %w", context.Canceled), want: "aborted"},
		"set":                {set: rollout.Aborted, want: "aborted"},
		"set, then an error": {set: rollout.Expired, err: failure, want: "expired", failed: true},
		"completed too soon": {set: rollout.Completed, err: failure, want: "failed", failed: true},
	} {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			_, r := rollout.Start(t.Context(), "1")
			if c.set != "" {
				r.SetStatus(c.set)
			}
			r.End(&c.err)
			span := spans.One("rollout")
			spantest.Has(t, span.Attributes(), spantest.Values{"steplens.rollout.status": c.want})
			if failed := span.Status().Code == codes.Error; failed != c.failed {
				t.Errorf("error status: %v", failed)
			}
		})
	}
}

func TestHandledStageErrorDoesNotFailTheRollout(t *testing.T) {
	spans := spantest.Record(t)
	ctx, r := rollout.Start(t.Context(), "1")
	if err := rollout.Do(ctx, rollout.Tool, func(context.Context, *rollout.Span) error { return fs.ErrNotExist }); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	r.End(nil)
	if spans.One("tool").Status().Code != codes.Error {
		t.Error("the stage has no error")
	}
	spantest.Has(t, spans.One("tool").Attributes(), spantest.Values{"steplens.rollout.status": nil})
	spantest.Has(t, spans.One("rollout").Attributes(), spantest.Values{"steplens.rollout.status": "completed"})
}

func TestPanicFailsTheRolloutAndGoesOn(t *testing.T) {
	spans := spantest.Record(t)
	for _, groups := range []string{"rollout", "none"} {
		spantest.SetGroups(t, groups)
		got := spantest.Panic(func() {
			ctx, r := rollout.Start(t.Context(), "1")
			defer r.End(nil)
			_ = rollout.Do(ctx, rollout.Judging, func(context.Context, *rollout.Span) error { panic("bad answer") })
		})
		if got != "bad answer" {
			t.Errorf("groups %s: panicked with %v", groups, got)
		}
	}
	spantest.Has(t, spans.One("judging").Attributes(), spantest.Values{"error.type": "panic"})
	spantest.Has(t, spans.One("rollout").Attributes(), spantest.Values{"steplens.rollout.status": "failed"})
}

func TestAmendAndGivenTimes(t *testing.T) {
	spans := spantest.Record(t)
	start := time.Unix(1000, 0)
	ctx, r := rollout.Start(t.Context(), "1", rollout.WithStartTime(start))
	r.EndAt(start.Add(time.Minute), nil)
	rollout.Amend(ctx, func(r *rollout.Span) { r.SetFilter(false, "too easy") })

	root, outcome := spans.One("rollout"), spans.One("rollout.outcome")
	if !root.StartTime().Equal(start) || root.EndTime().Sub(start) != time.Minute || !outcome.EndTime().Equal(outcome.StartTime()) {
		t.Errorf("the rollout ran from %v to %v, its outcome for %v", root.StartTime(), root.EndTime(), outcome.EndTime().Sub(outcome.StartTime()))
	}
	spantest.Equal(t, outcome.Attributes(), spantest.Values{
		"steplens.rollout.id": "1", "steplens.rollout.status": "filtered",
		"steplens.rollout.filter.decision": "drop", "steplens.rollout.filter.reason": "too easy",
	})
}

func TestOffStillCarriesTheIdentity(t *testing.T) {
	spans := spantest.Record(t)
	spantest.SetGroups(t, "none")
	ctx, r := rollout.Start(t.Context(), "17")
	r.SetReward(1)
	r.SetFilter(false, "x")
	r.EndAt(time.Now(), nil)
	rollout.Amend(ctx, func(*rollout.Span) { t.Error("Amend called set") })
	allocs := testing.AllocsPerRun(10, func() {
		_, tool := rollout.StartTool(ctx, "python")
		tool.SetTokens(1, 2)
		tool.End(nil)
	})
	if id := rollout.ID(elsewhere(ctx)); id != "17" || len(spans.Started()) != 0 || allocs != 0 {
		t.Errorf("id %q, %d spans, %v allocations for a stage", id, len(spans.Started()), allocs)
	}
}
