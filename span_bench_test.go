package steplens_test

import (
	"context"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/telemetry"
)

// BenchmarkSpan is the cost of one span with two attributes that vary, written
// as a user writes it. "on" has all that Setup installs, with the redaction and
// the watch on open spans; "otel-sdk" has the SDK's batch processor. Both
// export to nowhere.
func BenchmarkSpan(b *testing.B) {
	ctx := context.Background()
	phases := [...]string{"warmup", "stable", "decay", "anneal"}

	ours := func(b *testing.B) {
		b.ReportAllocs()
		for i := range b.N {
			_, span := steplens.Start(ctx, steplens.Step, "step",
				steplens.Int(steplens.DLIteration, i), steplens.String("schedule", phases[i&3]))
			span.End(nil)
		}
	}
	theirs := func(b *testing.B, tracer trace.Tracer) {
		b.ReportAllocs()
		for i := range b.N {
			_, span := tracer.Start(ctx, "step", trace.WithAttributes(
				attribute.Int("dl.iteration", i), attribute.String("schedule", phases[i&3])))
			span.End()
		}
	}

	b.Run("off", ours)
	b.Run("otel-noop", func(b *testing.B) { theirs(b, noop.NewTracerProvider().Tracer("bench")) })
	b.Run("on", func(b *testing.B) {
		tel, err := telemetry.Setup(ctx, telemetry.WithEnabled(true), telemetry.WithSpanGroups("per_step"),
			telemetry.WithRank(0, 1), telemetry.WithMetrics(false), telemetry.WithSpanExporter(tracetest.NewNoopExporter()))
		if err != nil {
			b.Fatal(err)
		}
		defer tel.Shutdown(ctx) //nolint:errcheck // the exporter cannot fail
		b.ResetTimer()
		ours(b)
		b.StopTimer()
	})
	b.Run("otel-sdk", func(b *testing.B) {
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
		defer provider.Shutdown(ctx) //nolint:errcheck // the exporter cannot fail
		b.ResetTimer()
		theirs(b, provider.Tracer("bench"))
		b.StopTimer()
	})
}
