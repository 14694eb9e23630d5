package steplens_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func nothing(context.Context) error { return nil }

// scopes are the three ways to run a function in a span.
var scopes = map[string]func(context.Context, *steplens.Group, func(context.Context) error) error{
	"Do": func(ctx context.Context, g *steplens.Group, fn func(context.Context) error) error {
		return steplens.Do(ctx, g, "work", fn)
	},
	"Start": func(ctx context.Context, g *steplens.Group, fn func(context.Context) error) (err error) {
		ctx, span := steplens.Start(ctx, g, "work")
		defer span.End(&err)
		return fn(ctx)
	},
	"Wrap": func(ctx context.Context, g *steplens.Group, fn func(context.Context) error) error {
		_, err := steplens.Wrap(g, "work", func(ctx context.Context, n int) (int, error) { return n, fn(ctx) })(ctx, 1)
		return err
	},
}

func TestErrorIsRecordedAndPassedOn(t *testing.T) {
	for name, scope := range scopes {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			want := fmt.Errorf("load: %w", &fs.PathError{Op: "open", Path: "x", Err: fs.ErrNotExist})
			if err := scope(t.Context(), steplens.Step, func(context.Context) error { return want }); err != want { //nolint:errorlint // it must be the very value
				t.Fatalf("got %v, want %v", err, want)
			}
			span := spans.One("work")
			if status := span.Status(); status.Code != codes.Error || status.Description != want.Error() {
				t.Errorf("status = %+v", status)
			}
			spantest.Equal(t, span.Attributes(), spantest.Values{"error.type": "*fs.PathError"})
			spantest.Has(t, span.Events()[0].Attributes, spantest.Values{"exception.message": want.Error()})
		})
	}
}

func TestSuccessLeavesNoMark(t *testing.T) {
	for name, scope := range scopes {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			err := scope(t.Context(), steplens.Step, func(ctx context.Context) error {
				return steplens.Do(ctx, steplens.Optimizer, "inner", nothing)
			})
			span := spans.One("work")
			if err != nil || span.Status().Code != codes.Unset || len(span.Events()) != 0 {
				t.Errorf("error %v, status %v, events %v", err, span.Status(), span.Events())
			}
			if spans.One("inner").Parent().SpanID() != span.SpanContext().SpanID() {
				t.Error("the inner span is not a child of the outer")
			}
		})
	}
}

func explode(value any) error { panic(value) }

func TestPanicIsRecordedAndPassedOn(t *testing.T) {
	for name, scope := range scopes {
		t.Run(name, func(t *testing.T) {
			spans := spantest.Record(t)
			want := errors.New("out of memory")
			run := func() { _ = scope(t.Context(), steplens.Step, func(context.Context) error { return explode(want) }) }
			if got := spantest.Panic(run); got != any(want) {
				t.Fatalf("panicked with %v, want %v", got, want)
			}
			span := spans.One("work")
			if span.Status().Code != codes.Error || len(span.Events()) != 1 {
				t.Fatalf("status %v, events %v", span.Status(), span.Events())
			}
			stack, _ := spantest.ValuesOf(span.Events()[0].Attributes)["exception.stacktrace"].(string)
			if !strings.HasPrefix(stack, module+"_test.explode(") {
				t.Errorf("the stack does not begin with the function that panicked:\n%s", stack)
			}

			spantest.SetGroups(t, "none")
			if got := spantest.Panic(run); got != any(want) {
				t.Errorf("with the group off, panicked with %v, want %v", got, want)
			}
		})
	}
}

func TestGoexitEndsTheSpan(t *testing.T) {
	spans := spantest.Record(t)
	var wg sync.WaitGroup
	wg.Go(func() {
		_ = steplens.Do(t.Context(), steplens.Step, "work", func(context.Context) error { runtime.Goexit(); return nil })
	})
	wg.Wait()
	spans.One("work")
}

func TestBrokenErrorDoesNotPanic(t *testing.T) {
	spans := spantest.Record(t)
	var broken *fs.PathError // its Error and Unwrap dereference nil
	if err := steplens.Do(t.Context(), steplens.Step, "work", func(context.Context) error { return broken }); err == nil {
		t.Error("the error was swallowed")
	}
	spantest.Has(t, spans.One("work").Attributes(), spantest.Values{"error.type": "*fs.PathError"})
}

func TestGroupOffStartsNoSpan(t *testing.T) {
	spans := spantest.Record(t)
	spantest.SetGroups(t, "none")
	for name, scope := range scopes {
		err := scope(t.Context(), steplens.Step, func(ctx context.Context) error {
			if ctx != t.Context() {
				t.Errorf("%s changed the context", name)
			}
			return fs.ErrClosed
		})
		if !errors.Is(err, fs.ErrClosed) || len(spans.Started()) != 0 {
			t.Errorf("%s: error %v, %d spans", name, err, len(spans.Started()))
		}
	}
	_ = steplens.Do(t.Context(), steplens.Always, "ungated", nothing)
	spans.One("ungated")
}

func TestWrapChecksItsGroupAtEachCall(t *testing.T) {
	spans := spantest.Record(t)
	spantest.SetGroups(t, "none")
	double := steplens.Wrap(steplens.Step, "double", func(_ context.Context, n int) (int, error) { return 2 * n, nil },
		attribute.String("kind", "test"))
	for _, spec := range []string{"none", "step", "none"} {
		spantest.SetGroups(t, spec)
		if n, err := double(t.Context(), 21); n != 42 || err != nil {
			t.Errorf("got %d, %v", n, err)
		}
	}
	spantest.Equal(t, spans.One("double").Attributes(), spantest.Values{"kind": "test"})
}

func TestOffAllocatesNothing(t *testing.T) {
	ctx, i := t.Context(), 1000
	wrapped := steplens.Wrap(steplens.Step, "step", func(_ context.Context, n int) (int, error) { return n, nil })
	allocs := testing.AllocsPerRun(100, func() {
		i++
		loss := float64(i)
		_ = steplens.Do(ctx, steplens.Step, "step", func(context.Context) error { loss++; return nil }, steplens.DLIteration.Int(i))
		var err error
		_, span := steplens.Start(ctx, steplens.Step, "step", steplens.DLIteration.Int(i), attribute.String("run", t.Name()))
		span.SetAttributes(steplens.DLLoss.Float64(loss))
		span.AddEvent("skipped", steplens.DLIteration.Int(i))
		span.Link(ctx)
		span.End(&err)
		_, _ = wrapped(ctx, i)
		steplens.TrainingMetrics.Loss.Record(ctx, loss, steplens.DLRank.Int(i))
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want 0", allocs)
	}
}

func TestAttributesAndEventsAreRedacted(t *testing.T) {
	spans := spantest.Record(t)
	ctx, span := steplens.Start(t.Context(), steplens.Step, "work", attribute.String("prompt", "hello"))
	steplens.SpanFromContext(ctx).SetAttributes(attribute.String("db.password", "hunter2"), steplens.DLLoss.Float64(0.5))
	span.AddEvent("answer", attribute.String("text", "world"))
	trace.SpanFromContext(ctx).SetAttributes(attribute.String("output_text", "on purpose"))
	span.End(nil)
	span.End(nil)

	got := spans.One("work")
	spantest.Equal(t, got.Attributes(), spantest.Values{
		"prompt": "[REDACTED]", "db.password": "[REDACTED]", "dl.loss": 0.5, "output_text": "on purpose",
	})
	spantest.Equal(t, got.Events()[0].Attributes, spantest.Values{"text": "[REDACTED]"})
	if span.IsRecording() || steplens.SpanFromContext(ctx).IsRecording() {
		t.Error("an ended span is recording")
	}
}

func TestLinkedSpanIsNoChild(t *testing.T) {
	spans := spantest.Record(t)
	first, sender := steplens.Start(t.Context(), steplens.Step, "stage 0")
	peer := steplens.UnmarshalContext(t.Context(), steplens.MarshalContext(first))
	sender.End(nil)
	_, linked := steplens.Start(t.Context(), steplens.Step, "stage 1")
	linked.Link(peer)
	linked.End(nil)
	_, alone := steplens.Start(t.Context(), steplens.Step, "no peer")
	alone.Link(t.Context())
	alone.End(nil)

	got := spans.One("stage 1")
	if got.Parent().IsValid() || len(got.Links()) != 1 ||
		got.Links()[0].SpanContext.SpanID() != spans.One("stage 0").SpanContext().SpanID() {
		t.Errorf("parent %v, links %v", got.Parent(), got.Links())
	}
	if links := spans.One("no peer").Links(); len(links) != 0 {
		t.Errorf("links %v, want none", links)
	}
}

type uncomparableProvider struct {
	trace.TracerProvider
	_ []int
}

func TestProviderNeedNotBeComparable(t *testing.T) {
	spans := spantest.Record(t)
	otel.SetTracerProvider(uncomparableProvider{TracerProvider: otel.GetTracerProvider()})
	for range 2 {
		_ = steplens.Do(t.Context(), steplens.Step, "work", nothing)
	}
	if n := len(spans.Ended()); n != 2 {
		t.Errorf("%d spans, want 2", n)
	}
}
