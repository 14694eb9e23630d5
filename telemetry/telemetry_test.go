package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/rollout"
	"github.com/steplens/steplens/telemetry"
)

func TestMain(m *testing.M) {
	// The tests may themselves run under Slurm, Kubernetes or a tracer.
	os.Clearenv()
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { warnings.add(err) }))
	goleak.VerifyTestMain(m)
}

// list is a slice that exporters can add to while a test reads it.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

// take returns what was added since the last call.
func (l *list[T]) take() (items []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	items, l.items = l.items, nil
	return items
}

var warnings list[error]

// memory is an exporter of spans and of logs.
type memory struct {
	spans list[sdktrace.ReadOnlySpan]
	logs  list[sdklog.Record]
	// before, if set, runs before each export of spans, and can fail it.
	before func(context.Context) error
}

func (m *memory) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if m.before != nil {
		if err := m.before(ctx); err != nil {
			return err
		}
	}
	m.spans.add(spans...)
	return nil
}

func (m *memory) Export(_ context.Context, records []sdklog.Record) error {
	m.logs.add(records...)
	return nil
}

func (*memory) ForceFlush(context.Context) error { return nil }
func (*memory) Shutdown(context.Context) error   { return nil }

// options keep everything in m, so that no test reaches a default endpoint.
func (m *memory) options(more ...telemetry.Option) []telemetry.Option {
	return append([]telemetry.Option{
		telemetry.WithDefaults(telemetry.WithEnabled(true)), telemetry.WithSpanExporter(m),
		telemetry.WithLogExporter(m), telemetry.WithMetricReader(sdkmetric.NewManualReader()),
	}, more...)
}

// setenv sets variables given as "A=1 B=2".
func setenv(t *testing.T, assignments string) {
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

func setup(t *testing.T, opts ...telemetry.Option) *telemetry.Telemetry {
	t.Helper()
	warnings.take()
	tel, err := telemetry.Setup(t.Context(), opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tel.Shutdown(context.Background()) })
	return tel
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func emit(n int) {
	for range n {
		_, span := steplens.Start(context.Background(), steplens.Job, "job")
		span.End(nil)
	}
}

func attributesOf(record sdklog.Record) (attrs []attribute.KeyValue) {
	record.WalkAttributes(func(kv attribute.KeyValue) bool { attrs = append(attrs, kv); return true })
	return attrs
}

func TestOffByDefault(t *testing.T) {
	spans := spantest.Record(t) // the program's own provider and groups
	tel := setup(t)
	setup(t) // no error: nothing was set up
	emit(1)
	if tel.Exporting() || len(spans.Ended()) != 1 {
		t.Errorf("exporting %v; the program's own provider got %d spans", tel.Exporting(), len(spans.Ended()))
	}
	must(t, errors.Join(tel.Flush(t.Context()), tel.Shutdown(t.Context())))
}

func TestRankThatDoesNotExportBuildsNoSDK(t *testing.T) {
	var m memory
	goroutines := runtime.NumGoroutine()
	tel := setup(t, m.options(telemetry.WithRank(0, 8), telemetry.WithLogs(true))...)
	_, sdk := otel.GetTracerProvider().(*sdktrace.TracerProvider)
	if tel.Exporting() || sdk || len(steplens.EnabledGroups()) != 0 || runtime.NumGoroutine() > goroutines ||
		steplens.TrainingMetrics.Loss.Enabled(t.Context()) || tel.LogHandler(nil).Enabled(t.Context(), slog.LevelError) {
		t.Errorf("exporting %v, SDK %v, groups %v, %d more goroutines", tel.Exporting(), sdk, steplens.EnabledGroups(), runtime.NumGoroutine()-goroutines)
	}
}

func TestSecondSetupIsReported(t *testing.T) {
	var first, second memory
	tel := setup(t, first.options()...)
	refused, err := telemetry.Setup(t.Context(), second.options()...)
	if !errors.Is(err, telemetry.ErrAlreadySetUp) || refused.Exporting() {
		t.Fatalf("got %v", err)
	}
	must(t, refused.Shutdown(t.Context())) // must not disturb the first
	emit(1)
	must(t, tel.Shutdown(t.Context()))

	again := setup(t, second.options()...)
	must(t, tel.Shutdown(t.Context())) // nor this the second
	emit(2)
	must(t, again.Flush(t.Context()))
	if a, b := len(first.spans.take()), len(second.spans.take()); a != 1 || b != 2 {
		t.Errorf("the exporters got %d and %d spans, want 1 and 2", a, b)
	}
}

func TestForeignProviderIsReportedAndKept(t *testing.T) {
	var m memory
	spans := spantest.Record(t)
	_, err := telemetry.Setup(t.Context(), m.options()...)
	if !errors.Is(err, telemetry.ErrForeignProvider) || !strings.Contains(err.Error(), "WithTraces(false)") {
		t.Fatalf("got %v", err)
	}
	tel := setup(t, m.options(telemetry.WithTraces(false))...)
	emit(1)
	must(t, tel.Shutdown(t.Context()))
	emit(1)
	if n := len(spans.Ended()); n != 2 {
		t.Errorf("the foreign provider got %d spans, want 2", n)
	}

	spantest.RecordMetrics(t)
	if _, err := telemetry.Setup(t.Context(), m.options(telemetry.WithTraces(false))...); !errors.Is(err, telemetry.ErrForeignProvider) {
		t.Errorf("with a foreign meter provider, got %v", err)
	}
}

func TestShutdownTruncatesOpenSpans(t *testing.T) {
	var m memory
	tel := setup(t, m.options()...)
	ctx, outer := steplens.Start(t.Context(), steplens.Job, "outer")
	_, _ = otel.Tracer("other").Start(ctx, "inner")
	emit(1)
	must(t, tel.Flush(ctx))
	if spans := m.spans.take(); len(spans) != 1 || len(spans[0].Attributes()) != 0 {
		t.Fatalf("Flush exported %v, want the one span that ended", spans)
	}

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			if err := tel.Shutdown(cancelled); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	outer.End(nil)
	emit(1)
	must(t, tel.Flush(ctx))

	spans := m.spans.take()
	if len(spans) != 2 || spans[0].Name() != "inner" || spans[1].EndTime().Before(spans[0].EndTime()) {
		t.Fatalf("got %v, want inner and then outer", spans)
	}
	for _, span := range spans {
		spantest.Equal(t, span.Attributes(), spantest.Values{"nemo.span.truncated": true})
		if span.Status().Code != codes.Unset {
			t.Errorf("status %v", span.Status())
		}
	}
}

func exhaustMemory(context.Context, *rollout.Span) error { panic("out of memory") }

func TestExitIsReported(t *testing.T) {
	var m memory
	recovered := spantest.Panic(func() {
		defer setup(t, m.options()...).Shutdown(t.Context()) //nolint:errcheck // the panic is the result
		ctx, span := steplens.Start(t.Context(), steplens.Job, "job")
		defer span.End(nil)
		_ = rollout.Do(ctx, rollout.Tool, exhaustMemory)
	})
	tel := setup(t, m.options()...)
	tel.RecordExit(3, os.ErrPermission)
	must(t, tel.Shutdown(t.Context()))

	records := m.logs.take()
	if recovered != "out of memory" || len(records) != 2 || records[0].EventName() != "steplens.process.exit" {
		t.Fatalf("recovered %v, with the records %v", recovered, records)
	}
	spantest.Has(t, attributesOf(records[0]), spantest.Values{"exception.type": "panic", "exception.message": "out of memory"})
	stack, _ := spantest.ValuesOf(attributesOf(records[0]))["exception.stacktrace"].(string)
	if first, _, _ := strings.Cut(stack, "\n"); !strings.Contains(first, "exhaustMemory") {
		t.Errorf("the stack does not begin where the panic did:\n%s", stack)
	}
	spantest.Has(t, attributesOf(records[1]), spantest.Values{"process.exit.code": int64(3), "exception.message": "permission denied"})
}

func TestLogHandler(t *testing.T) {
	for _, on := range []bool{false, true} {
		var m memory
		tel := setup(t, m.options(telemetry.WithLogs(on))...)
		ctx, span := steplens.Start(t.Context(), steplens.Job, "job")
		logger := slog.New(tel.LogHandler(slog.LevelWarn)).With("token", "abc").WithGroup("request")
		logger.InfoContext(ctx, "too low")
		logger.WarnContext(ctx, "slow with Bearer abc123", "prompt", "hello", "n", 2, "cause", "password=hunter2")
		span.End(nil)
		must(t, tel.Shutdown(ctx))

		records := m.logs.take()
		if !on {
			if len(records) != 0 {
				t.Errorf("with logs off: %v", records)
			}
			continue
		}
		if len(records) != 1 || records[0].Body().AsString() != "slow with Bearer [REDACTED]" || records[0].SpanID() != trace.SpanContextFromContext(ctx).SpanID() {
			t.Fatalf("got %v", records)
		}
		spantest.Equal(t, attributesOf(records[0]), spantest.ValuesOf([]attribute.KeyValue{
			attribute.String("token", "[REDACTED]"), attribute.Map("request", attribute.String("prompt", "[REDACTED]"), attribute.Int("n", 2),
				attribute.String("cause", "password=[REDACTED]")),
		}))
	}
}

func TestSignalsSwitchOffOneByOne(t *testing.T) {
	var m memory
	setenv(t, "NEMO_LENS_TRACES_ENABLED=off")
	tel := setup(t, m.options()...)
	if len(steplens.EnabledGroups()) != 0 || !steplens.TrainingMetrics.Loss.Enabled(t.Context()) {
		t.Errorf("without traces: groups %v", steplens.EnabledGroups())
	}
	must(t, tel.Shutdown(t.Context()))

	setenv(t, "STEPLENS_TRACES_ENABLED=on STEPLENS_METRICS_ENABLED=off")
	setup(t, m.options()...)
	if !steplens.Job.Enabled() || steplens.TrainingMetrics.Loss.Enabled(t.Context()) {
		t.Errorf("without metrics: groups %v", steplens.EnabledGroups())
	}
	if fields := otel.GetTextMapPropagator().Fields(); !slices.Contains(fields, "traceparent") || !slices.Contains(fields, "baggage") {
		t.Errorf("the global propagator has %v", fields)
	}
}
