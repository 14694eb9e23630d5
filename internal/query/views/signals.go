package views

import (
	"context"
	"math"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
)

var metricsTable = Table{
	Name: "metrics",
	Columns: []Column{
		{"run", Text}, {"rank", Integer}, {"host", Text}, {"service", Text}, {"name", Text}, {"time", Instant}, {"unit", Text},
		{"type", Text}, {"temporality", Text}, {"value", Number}, {"count", Integer}, {"sum", Number}, {"attributes", JSON},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		return in.scan(ctx, record.Metrics, func(p *runs.Process, b *record.Block, i int) error {
			metric, err := b.Metric(i)
			if err != nil {
				return err
			}
			at := pointOf(metric)
			return emit(in.rank(p, b, i), text(p.Host), text(p.Service), metric.Name, instant(b.Time(i)), text(metric.Unit),
				at.kind, temporalities[at.temporality], at.value, at.count, at.sum, attributes(b.Attributes(i)))
		})
	},
}

var temporalities = map[metricspb.AggregationTemporality]any{
	metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA:      "delta",
	metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE: "cumulative",
}

type point struct {
	kind              string
	temporality       metricspb.AggregationTemporality
	value, count, sum any
}

// pointOf reads a metric's only point.
func pointOf(metric *metricspb.Metric) point {
	switch data := metric.Data.(type) {
	case *metricspb.Metric_Gauge:
		return point{kind: "gauge", value: valueOf(data.Gauge.DataPoints[0])}
	case *metricspb.Metric_Sum:
		return point{kind: "sum", temporality: data.Sum.AggregationTemporality, value: valueOf(data.Sum.DataPoints[0])}
	case *metricspb.Metric_Histogram:
		p := data.Histogram.DataPoints[0]
		return point{"histogram", data.Histogram.AggregationTemporality, nil, total(p.Count), optional(p.Sum)}
	case *metricspb.Metric_ExponentialHistogram:
		p := data.ExponentialHistogram.DataPoints[0]
		return point{"exponential_histogram", data.ExponentialHistogram.AggregationTemporality, nil, total(p.Count), optional(p.Sum)}
	}
	p := metric.GetSummary().DataPoints[0]
	return point{kind: "summary", count: total(p.Count), sum: p.Sum}
}

// total is unknown where it is no count: one of 2^63 or more comes from a subtraction that wrapped.
func total(count uint64) any {
	if count > math.MaxInt64 {
		return nil
	}
	return int64(count)
}

func valueOf(p *metricspb.NumberDataPoint) any {
	switch value := p.Value.(type) {
	case *metricspb.NumberDataPoint_AsDouble:
		return value.AsDouble
	case *metricspb.NumberDataPoint_AsInt:
		return float64(value.AsInt)
	}
	return nil
}

var logsTable = Table{
	Name: "logs",
	Columns: []Column{
		{"run", Text}, {"rank", Integer}, {"host", Text}, {"service", Text}, {"time", Instant}, {"severity", Text}, {"severity_number", Integer},
		{"event", Text}, {"body", Text}, {"trace_id", Text}, {"span_id", Text}, {"attributes", JSON},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		return in.scan(ctx, record.Logs, func(p *runs.Process, b *record.Block, i int) error {
			level, severity := record.LogSeverity(b.Detail.At(i))
			if level == 0 {
				level = unknown.Int
			}
			return emit(in.rank(p, b, i), text(p.Host), text(p.Service), instant(b.Time(i)), text(severity), count(level),
				text(b.Name.At(i)), text(record.LogBody(b.Detail.At(i)).Text()), traceID(b.TraceID[i]), spanID(b.SpanID[i]), attributes(b.Attributes(i)))
		})
	},
}
