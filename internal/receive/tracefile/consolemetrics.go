package tracefile

import (
	"math/big"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/steplens/steplens/internal/record"
)

// isConsoleMetrics tells the console's metrics from OTLP in snake_case, whose attributes are lists.
func isConsoleMetrics(o object) bool {
	resource := members(first(o.get("resource_metrics"))).get("resource")
	return members(resource).get("attributes").IsObject()
}

func (c *converter) consoleMetrics(o object) error {
	for v := range o.get("resource_metrics").Elements() {
		resource := members(v)
		for v := range resource.get("scope_metrics").Elements() {
			scope := members(v)
			from := c.consoleOrigin(record.Metrics, resource.get("resource"), scope.get("scope"))
			for v := range scope.get("metrics").Elements() {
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
	temporality := metricspb.AggregationTemporality(c.wholeNumber(data.get("aggregation_temporality")))
	var (
		numbers      []*metricspb.NumberDataPoint
		histograms   []*metricspb.HistogramDataPoint
		exponentials []*metricspb.ExponentialHistogramDataPoint
	)
	for v := range data.get("data_points").Elements() {
		switch point := members(v); {
		case point.get("scale").Exists():
			exponentials = append(exponentials, c.exponentialPoint(point))
		case point.get("bucket_counts").Exists():
			histograms = append(histograms, c.histogramPoint(point))
		default:
			numbers = append(numbers, c.numberPoint(point))
		}
	}
	m := &metricspb.Metric{Name: o.get("name").Text(), Description: o.get("description").Text(), Unit: o.get("unit").Text()}
	switch monotonic := data.get("is_monotonic"); {
	case exponentials != nil:
		m.Data = &metricspb.Metric_ExponentialHistogram{
			ExponentialHistogram: &metricspb.ExponentialHistogram{DataPoints: exponentials, AggregationTemporality: temporality},
		}
	case histograms != nil:
		m.Data = &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{DataPoints: histograms, AggregationTemporality: temporality}}
	case monotonic.Exists():
		m.Data = &metricspb.Metric_Sum{
			Sum: &metricspb.Sum{DataPoints: numbers, AggregationTemporality: temporality, IsMonotonic: monotonic.Text() == "true"},
		}
	default:
		m.Data = &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{DataPoints: numbers}}
	}
	return m
}

func (c *converter) numberPoint(o object) *metricspb.NumberDataPoint {
	point := &metricspb.NumberDataPoint{
		Attributes:        c.keyValues(o.get("attributes"), 0),
		StartTimeUnixNano: uint64(c.wholeNumber(o.get("start_time_unix_nano"))),
		TimeUnixNano:      uint64(c.wholeNumber(o.get("time_unix_nano"))),
		Exemplars:         c.exemplars(o),
		Value:             &metricspb.NumberDataPoint_AsDouble{AsDouble: number(o.get("value"))},
	}
	if n, ok := integer(o.get("value")); ok {
		point.Value = &metricspb.NumberDataPoint_AsInt{AsInt: n}
	}
	return point
}

func (c *converter) histogramPoint(o object) *metricspb.HistogramDataPoint {
	point := &metricspb.HistogramDataPoint{
		Attributes:        c.keyValues(o.get("attributes"), 0),
		StartTimeUnixNano: uint64(c.wholeNumber(o.get("start_time_unix_nano"))),
		TimeUnixNano:      uint64(c.wholeNumber(o.get("time_unix_nano"))),
		Exemplars:         c.exemplars(o),
		Count:             uint64(c.wholeNumber(o.get("count"))),
		Sum:               optionalNumber(o.get("sum")),
		Min:               optionalNumber(o.get("min")),
		Max:               optionalNumber(o.get("max")),
		BucketCounts:      c.bucketCounts(o),
	}
	for bound := range o.get("explicit_bounds").Elements() {
		point.ExplicitBounds = append(point.ExplicitBounds, number(bound))
	}
	return point
}

func (c *converter) exponentialPoint(o object) *metricspb.ExponentialHistogramDataPoint {
	buckets := func(key string) *metricspb.ExponentialHistogramDataPoint_Buckets {
		side := members(o.get(key))
		return &metricspb.ExponentialHistogramDataPoint_Buckets{Offset: int32(c.wholeNumber(side.get("offset"))), BucketCounts: c.bucketCounts(side)}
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
		Scale:             int32(c.wholeNumber(o.get("scale"))),
		ZeroCount:         uint64(c.wholeNumber(o.get("zero_count"))),
		Flags:             uint32(c.wholeNumber(o.get("flags"))),
		Positive:          buckets("positive"),
		Negative:          buckets("negative"),
	}
}

func (c *converter) exemplars(point object) (list []*metricspb.Exemplar) {
	for v := range point.get("exemplars").Elements() {
		o := members(v)
		exemplar := &metricspb.Exemplar{
			FilteredAttributes: c.keyValues(o.get("filtered_attributes"), 0),
			TimeUnixNano:       uint64(c.wholeNumber(o.get("time_unix_nano"))),
			TraceId:            decimalID(o.get("trace_id"), traceIDBytes),
			SpanId:             decimalID(o.get("span_id"), spanIDBytes),
			Value:              &metricspb.Exemplar_AsDouble{AsDouble: number(o.get("value"))},
		}
		if n, ok := integer(o.get("value")); ok {
			exemplar.Value = &metricspb.Exemplar_AsInt{AsInt: n}
		}
		list = append(list, exemplar)
	}
	return list
}

// decimalID reads an exemplar's id, which is printed as an integer, or gives none.
func decimalID(v value, size int) []byte {
	if len(v.Raw) > 3*size { // a byte takes under three digits
		return nil
	}
	n, ok := new(big.Int).SetString(v.Text(), 10)
	if !ok || n.Sign() <= 0 || n.BitLen() > 8*size {
		return nil
	}
	return n.FillBytes(make([]byte, size))
}

func (c *converter) bucketCounts(o object) (counts []uint64) {
	for count := range o.get("bucket_counts").Elements() {
		counts = append(counts, uint64(c.wholeNumber(count)))
	}
	return counts
}

func optionalNumber(v value) *float64 {
	if x, ok := v.Float(); ok {
		return &x
	}
	return nil
}

func number(v value) float64 {
	x, _ := v.Float()
	return x
}
