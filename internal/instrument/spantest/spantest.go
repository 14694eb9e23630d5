// Package spantest records what the instrumentation library emits, for its
// tests. It sets global providers, so those tests cannot run in parallel.
package spantest

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/steplens/steplens"
)

// Recorder holds the spans of a test.
type Recorder struct {
	*tracetest.SpanRecorder
	t testing.TB
}

// Record switches all groups on, and records spans until the test ends.
func Record(t testing.TB) Recorder {
	r := Recorder{tracetest.NewSpanRecorder(), t}
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r)))
	t.Cleanup(func() { otel.SetTracerProvider(tracenoop.NewTracerProvider()) })
	SetGroups(t, "all")
	return r
}

// SetGroups sets the groups until the test ends.
func SetGroups(t testing.TB, spec string) {
	t.Helper()
	if err := steplens.SetGroups(spec); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = steplens.SetGroups("") })
}

// Named returns the spans of that name that have ended.
func (r Recorder) Named(name string) (spans []sdktrace.ReadOnlySpan) {
	for _, span := range r.Ended() {
		if span.Name() == name {
			spans = append(spans, span)
		}
	}
	return spans
}

// One returns the span of that name, of which exactly one must have ended.
func (r Recorder) One(name string) sdktrace.ReadOnlySpan {
	r.t.Helper()
	spans := r.Named(name)
	if len(spans) != 1 {
		r.t.Fatalf("%d spans named %q have ended, want 1", len(spans), name)
	}
	return spans[0]
}

// Values are attributes as plain Go values. Integers are int64.
type Values = map[string]any

// ValuesOf converts attrs.
func ValuesOf(attrs []attribute.KeyValue) Values {
	values := Values{}
	for _, kv := range attrs {
		values[string(kv.Key)] = kv.Value.AsInterface()
	}
	return values
}

// Equal checks that attrs are exactly want.
func Equal(t testing.TB, attrs []attribute.KeyValue, want Values) {
	t.Helper()
	if diff := cmp.Diff(want, ValuesOf(attrs), cmpopts.EquateComparable(attribute.Value{})); diff != "" {
		t.Errorf("attributes (-want +got):\n%s", diff)
	}
}

// Has checks that attrs include want. A nil in want means that the key is absent.
func Has(t testing.TB, attrs []attribute.KeyValue, want Values) {
	t.Helper()
	got := ValuesOf(attrs)
	for key, value := range want {
		if !cmp.Equal(got[key], value) {
			t.Errorf("%s = %#v, want %#v", key, got[key], value)
		}
	}
}

// Panic returns the value with which fn panics, or nil.
func Panic(fn func()) (recovered any) {
	defer func() { recovered = recover() }()
	fn()
	return nil
}

// RecordMetrics records metrics until the test ends. The function that it
// returns gives them by name.
func RecordMetrics(t testing.TB) func() map[string]metricdata.Metrics {
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	t.Cleanup(func() { otel.SetMeterProvider(metricnoop.NewMeterProvider()) })
	return func() map[string]metricdata.Metrics { return Collect(t, reader) }
}

// Collect returns the metrics of reader by name.
func Collect(t testing.TB, reader sdkmetric.Reader) map[string]metricdata.Metrics {
	t.Helper()
	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil {
		t.Fatal(err)
	}
	metrics := map[string]metricdata.Metrics{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			metrics[m.Name] = m
		}
	}
	return metrics
}
