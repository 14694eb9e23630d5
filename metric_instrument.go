package steplens

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/steplens/steplens/internal/instrument"
)

// An Instrument records one metric through the global meter provider. Groups do
// not gate it. [TrainingMetrics], [RLMetrics], [GymMetrics] and
// [InferenceMetrics] hold all the instruments; for others, use the OpenTelemetry API.
type Instrument[V float64 | int | time.Duration] struct {
	// divisor turns a V into the metric's unit.
	divisor float64
	create  func(metric.Meter) (recorder, error)
	cache   instrument.Cache[metric.MeterProvider, recorder]
}

// recorder is what gauges and histograms have in common.
type recorder interface {
	Record(context.Context, float64, ...metric.RecordOption)
	Enabled(context.Context) bool
}

// Record records one measurement. A gauge keeps the last, a histogram their
// distribution and a counter their sum. The attributes go through [Redact].
func (i *Instrument[V]) Record(ctx context.Context, value V, attrs ...attribute.KeyValue) {
	if r := i.recorder(); r.Enabled(ctx) {
		r.Record(ctx, float64(value)/i.divisor, metric.WithAttributeSet(attribute.NewSet(Redact(attrs...)...)))
	}
}

// Enabled reports whether measurements are being kept.
func (i *Instrument[V]) Enabled(ctx context.Context) bool { return i.recorder().Enabled(ctx) }

func (i *Instrument[V]) recorder() recorder {
	return i.cache.Get(otel.GetMeterProvider(), func(p metric.MeterProvider) recorder {
		r, err := i.create(p.Meter(instrument.Scope))
		if err != nil {
			otel.Handle(err)
			return noop.Float64Gauge{}
		}
		return r
	})
}

func gauge[V float64 | int](name attribute.Key, unit, description string) *Instrument[V] {
	return &Instrument[V]{divisor: 1, create: func(m metric.Meter) (recorder, error) {
		return m.Float64Gauge(string(name), metric.WithUnit(unit), metric.WithDescription(description))
	}}
}

func counter(name, unit, description string) *Instrument[int] {
	return &Instrument[int]{divisor: 1, create: func(m metric.Meter) (recorder, error) {
		c, err := m.Float64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		return adder{c}, err
	}}
}

type adder struct{ metric.Float64Counter }

func (a adder) Record(ctx context.Context, value float64, opts ...metric.RecordOption) {
	a.Add(ctx, value, metric.WithAttributeSet(metric.NewRecordConfig(opts).Attributes()))
}

// histogram returns an instrument with 24 buckets that double from the first bound. The SDK's default buckets stop at 10,000,
// and many rollouts take more milliseconds than that.
func histogram[V int | time.Duration](name, unit, description string, divisor V, firstBound float64) *Instrument[V] {
	bounds := make([]float64, 24)
	for i := range bounds {
		bounds[i] = firstBound * float64(int(1)<<i)
	}
	return &Instrument[V]{divisor: float64(divisor), create: func(m metric.Meter) (recorder, error) {
		return m.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(bounds...))
	}}
}

func milliseconds(name, description string) *Instrument[time.Duration] {
	return histogram(name, "ms", description, time.Millisecond, 1)
}

// seconds begins at 10 ms, so that its bounds include those that the GenAI
// conventions advise.
func seconds(name, description string) *Instrument[time.Duration] {
	return histogram(name, "s", description, time.Second, 0.01)
}
