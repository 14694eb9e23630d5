package tracefile

import (
	"math/big"
	"strconv"

	"github.com/tidwall/gjson"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// isConsoleMetrics tells the console's metrics from OTLP in snake_case, whose attributes are lists.
func isConsoleMetrics(o object) bool {
	return o.get("resource_metrics").Get("0.resource.attributes").IsObject()
}

func (c *converter) consoleMetrics(o object) error {
	for v := range elements(o.get("resource_metrics")) {
		resource := members(v)
		for v := range elements(resource.get("scope_metrics")) {
			scope := members(v)
			from := c.consoleOrigin(record.Metrics, resource.get("resource"), scope.get("scope"))
			for v := range elements(scope.get("metrics")) {
				if err := c.emit(from, c.metric(members(v))); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// metric infers a metric's type, which is not printed, from its fields.
func (c *converter) metric(o object) *metricspb.Metric {
	data := members(o.get("data"))
	temporality := metricspb.AggregationTemporality(data.get("aggregation_temporality").Int())
	var (
		numbers      []*metricspb.NumberDataPoint
		histograms   []*metricspb.HistogramDataPoint
		exponentials []*metricspb.ExponentialHistogramDataPoint
	)
	for v := range elements(data.get("data_points")) {
		switch point := members(v); {
		case point.get("scale").Exists():
			exponentials = append(exponentials, c.exponentialPoint(point))
		case point.get("bucket_counts").Exists():
			histograms = append(histograms, c.histogramPoint(point))
		default:
			numbers = append(numbers, c.numberPoint(point))
		}
	}
	m := &metricspb.Metric{Name: text(o.get("name")), Description: text(o.get("description")), Unit: text(o.get("unit"))}
	switch monotonic := data.get("is_monotonic"); {
	case exponentials != nil:
		m.Data = &metricspb.Metric_ExponentialHistogram{
			ExponentialHistogram: &metricspb.ExponentialHistogram{DataPoints: exponentials, AggregationTemporality: temporality},
		}
	case histograms != nil:
		m.Data = &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{DataPoints: histograms, AggregationTemporality: temporality}}
	case monotonic.Exists():
		m.Data = &metricspb.Metric_Sum{Sum: &metricspb.Sum{DataPoints: numbers, AggregationTemporality: temporality, IsMonotonic: monotonic.Bool()}}
	default:
		m.Data = &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{DataPoints: numbers}}
	}
	return m
}

func (c *converter) numberPoint(o object) *metricspb.NumberDataPoint {
	point := &metricspb.NumberDataPoint{
		Attributes:        c.keyValues(o.get("attributes"), 0),
		StartTimeUnixNano: o.get("start_time_unix_nano").Uint(),
		TimeUnixNano:      o.get("time_unix_nano").Uint(),
		Exemplars:         c.exemplars(o),
		Value:             &metricspb.NumberDataPoint_AsDouble{AsDouble: o.get("value").Num},
	}
	if n, err := strconv.ParseInt(o.get("value").Raw, 10, 64); err == nil {
		point.Value = &metricspb.NumberDataPoint_AsInt{AsInt: n}
	}
	return point
}

func (c *converter) histogramPoint(o object) *metricspb.HistogramDataPoint {
	point := &metricspb.HistogramDataPoint{
		Attributes:        c.keyValues(o.get("attributes"), 0),
		StartTimeUnixNano: o.get("start_time_unix_nano").Uint(),
		TimeUnixNano:      o.get("time_unix_nano").Uint(),
		Exemplars:         c.exemplars(o),
		Count:             o.get("count").Uint(),
		Sum:               optionalNumber(o.get("sum")),
		Min:               optionalNumber(o.get("min")),
		Max:               optionalNumber(o.get("max")),
		BucketCounts:      bucketCounts(o),
	}
	for bound := range elements(o.get("explicit_bounds")) {
		point.ExplicitBounds = append(point.ExplicitBounds, bound.Num)
	}
	return point
}

func (c *converter) exponentialPoint(o object) *metricspb.ExponentialHistogramDataPoint {
	buckets := func(key string) *metricspb.ExponentialHistogramDataPoint_Buckets {
		side := members(o.get(key))
		return &metricspb.ExponentialHistogramDataPoint_Buckets{Offset: int32(side.get("offset").Int()), BucketCounts: bucketCounts(side)}
	}
	common := c.histogramPoint(o)
	return &metricspb.ExponentialHistogramDataPoint{
		Attributes:        common.Attributes,
		StartTimeUnixNano: common.StartTimeUnixNano,
		TimeUnixNano:      common.TimeUnixNano,
		Exemplars:         common.Exemplars,
		Count:             common.Count,
		Sum:               common.Sum,
		Min:               common.Min,
		Max:               common.Max,
		Scale:             int32(o.get("scale").Int()),
		ZeroCount:         o.get("zero_count").Uint(),
		Flags:             uint32(o.get("flags").Uint()),
		Positive:          buckets("positive"),
		Negative:          buckets("negative"),
	}
}

func (c *converter) exemplars(point object) (list []*metricspb.Exemplar) {
	for v := range elements(point.get("exemplars")) {
		o := members(v)
		exemplar := &metricspb.Exemplar{
			FilteredAttributes: c.keyValues(o.get("filtered_attributes"), 0),
			TimeUnixNano:       o.get("time_unix_nano").Uint(),
			TraceId:            decimalID(o.get("trace_id"), traceIDBytes),
			SpanId:             decimalID(o.get("span_id"), spanIDBytes),
			Value:              &metricspb.Exemplar_AsDouble{AsDouble: o.get("value").Num},
		}
		if n, err := strconv.ParseInt(o.get("value").Raw, 10, 64); err == nil {
			exemplar.Value = &metricspb.Exemplar_AsInt{AsInt: n}
		}
		list = append(list, exemplar)
	}
	return list
}

// decimalID reads an exemplar's id, which is printed as an integer, or gives none.
func decimalID(v gjson.Result, size int) []byte {
	if len(v.Raw) > 3*size { // a byte takes under three digits
		return nil
	}
	n, ok := new(big.Int).SetString(v.Raw, 10)
	if !ok || n.Sign() <= 0 || n.BitLen() > 8*size {
		return nil
	}
	return n.FillBytes(make([]byte, size))
}

func bucketCounts(o object) (counts []uint64) {
	for count := range elements(o.get("bucket_counts")) {
		counts = append(counts, count.Uint())
	}
	return counts
}

func optionalNumber(v gjson.Result) *float64 {
	if v.Type != gjson.Number {
		return nil
	}
	return proto.Float64(v.Num)
}
