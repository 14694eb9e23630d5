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

// pointOf reads a metric's only point. One that marks the end of its series has no numbers, though its fields read as zero.
func pointOf(metric *metricspb.Metric) point {
	var p point
	var flags uint32
	switch data := metric.Data.(type) {
	case *metricspb.Metric_Gauge:
		sent := data.Gauge.DataPoints[0]
		p, flags = point{kind: "gauge", value: valueOf(sent)}, sent.Flags
	case *metricspb.Metric_Sum:
		sent := data.Sum.DataPoints[0]
		p = point{kind: "sum", temporality: data.Sum.AggregationTemporality, value: valueOf(sent)}
		flags = sent.Flags
	case *metricspb.Metric_Histogram:
		sent := data.Histogram.DataPoints[0]
		p = point{"histogram", data.Histogram.AggregationTemporality, nil, total(sent.Count), optional(sent.Sum)}
		flags = sent.Flags
	case *metricspb.Metric_ExponentialHistogram:
		sent := data.ExponentialHistogram.DataPoints[0]
		p = point{"exponential_histogram", data.ExponentialHistogram.AggregationTemporality, nil, total(sent.Count), optional(sent.Sum)}
		flags = sent.Flags
	default:
		sent := metric.GetSummary().DataPoints[0]
		p = point{kind: "summary", count: total(sent.Count), sum: sent.Sum}
		flags = sent.Flags
	}
	if flags&uint32(metricspb.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK) != 0 {
		return point{kind: p.kind, temporality: p.temporality}
	}
	return p
}

// total returns nil for a count of 2^63 or more, which comes from a subtraction that wrapped.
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
