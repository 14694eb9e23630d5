// Package scrape turns Prometheus metrics into OTLP: those of a saved text (text.go), and those of live targets (targets.go).
package scrape

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// MaxBytes bounds one scrape. A vLLM with one engine gives about 60 KB.
const MaxBytes = 32 << 20

// Scrape is the metrics that a server gave at one time.
type Scrape map[string]*dto.MetricFamily

// Parse reads Prometheus's text format. An error that has a line is an expfmt.ParseError.
func Parse(text []byte) (Scrape, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

// IsDated reports whether the samples have times of their own.
func (s Scrape) IsDated() bool {
	for _, family := range s {
		if slices.ContainsFunc(family.Metric, func(m *dto.Metric) bool { return m.TimestampMs != nil }) {
			return true
		}
	}
	return false
}

// Birth returns when the server started, which tells one start from any other. It is zero if no metric gives that.
func (s Scrape) Birth() (unixSeconds float64) {
	for name, family := range s {
		if name == "process_start_time_seconds" || strings.HasSuffix(name, "_created") {
			for _, m := range family.Metric {
				at := m.GetGauge().GetValue() + m.GetUntyped().GetValue()
				unixSeconds = min(cmp.Or(unixSeconds, at), at)
			}
		}
	}
	return unixSeconds
}

// Origin is where a scrape came from.
type Origin struct {
	// Name is the server's, unless a sample has the label instance.
	Name string
	// Attributes are any others of its resource.
	Attributes []*commonpb.KeyValue
}

// Request returns the scrape as OTLP. Samples that have no time get the one given.
func (s Scrape) Request(from Origin, unixNano int64) (record.Request, error) {
	byInstance := map[string]*metricspb.ScopeMetrics{}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		// Python's client adds one of these to every series, with the time at which that was made.
		if strings.HasSuffix(name, "_created") {
			continue
		}
		family := s[name]
		metrics := map[string]*metricspb.Metric{}
		for _, m := range family.Metric {
			instance, attributes := labelsOf(m)
			instance = cmp.Or(instance, from.Name)
			if metrics[instance] == nil {
				metrics[instance] = newMetric(family)
				byInstance[instance] = cmp.Or(byInstance[instance], &metricspb.ScopeMetrics{})
				byInstance[instance].Metrics = append(byInstance[instance].Metrics, metrics[instance])
			}
			addPoint(metrics[instance], m, attributes, uint64(cmp.Or(timeOf(m), unixNano)))
		}
	}
	var data metricspb.MetricsData
	for _, instance := range slices.Sorted(maps.Keys(byInstance)) {
		resource := append([]*commonpb.KeyValue{keyvalue.Of("service.name", runs.ScrapeService), keyvalue.Of("service.instance.id", instance)},
			from.Attributes...)
		data.ResourceMetrics = append(data.ResourceMetrics, &metricspb.ResourceMetrics{
			Resource: &resourcepb.Resource{Attributes: resource}, ScopeMetrics: []*metricspb.ScopeMetrics{byInstance[instance]},
		})
	}
	wire, err := proto.Marshal(&data)
	return record.Request{Signal: record.Metrics, Proto: wire}, err
}

// timeOf returns a sample's time, or zero. The format asks for milliseconds, but date prints seconds or nanoseconds, so it takes
// the unit that gives a possible time.
func timeOf(m *dto.Metric) (unixNano int64) {
	for at := m.GetTimestampMs(); at > 0 && at < record.LatestUnixNano; at *= 1000 {
		if at >= record.EarliestUnixNano {
			return at
		}
		if at > math.MaxInt64/1000 {
			break
		}
	}
	return 0
}

func labelsOf(m *dto.Metric) (instance string, attributes []*commonpb.KeyValue) {
	for _, label := range m.Label {
		if label.GetName() == "instance" {
			instance = label.GetValue()
		} else {
			attributes = append(attributes, keyvalue.Of(label.GetName(), label.GetValue()))
		}
	}
	return instance, attributes
}

func newMetric(family *dto.MetricFamily) *metricspb.Metric {
	const cumulative = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE
	metric := &metricspb.Metric{Name: strings.ToValidUTF8(family.GetName(), "\uFFFD"), Description: strings.ToValidUTF8(family.GetHelp(), "\uFFFD")}
	switch family.GetType() {
	case dto.MetricType_COUNTER:
		metric.Data = &metricspb.Metric_Sum{Sum: &metricspb.Sum{AggregationTemporality: cumulative, IsMonotonic: true}}
	case dto.MetricType_HISTOGRAM, dto.MetricType_GAUGE_HISTOGRAM:
		metric.Data = &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{AggregationTemporality: cumulative}}
	case dto.MetricType_SUMMARY:
		metric.Data = &metricspb.Metric_Summary{Summary: &metricspb.Summary{}}
	default:
		metric.Data = &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{}}
	}
	return metric
}

func addPoint(to *metricspb.Metric, m *dto.Metric, attributes []*commonpb.KeyValue, at uint64) {
	number := func(value float64) *metricspb.NumberDataPoint {
		return &metricspb.NumberDataPoint{Attributes: attributes, TimeUnixNano: at, Value: &metricspb.NumberDataPoint_AsDouble{AsDouble: value}}
	}
	switch data := to.Data.(type) {
	case *metricspb.Metric_Sum:
		data.Sum.DataPoints = append(data.Sum.DataPoints, number(m.GetCounter().GetValue()))
	case *metricspb.Metric_Gauge:
		data.Gauge.DataPoints = append(data.Gauge.DataPoints, number(m.GetGauge().GetValue()+m.GetUntyped().GetValue()))
	case *metricspb.Metric_Histogram:
		point := histogramOf(m.GetHistogram())
		point.Attributes = attributes
		point.TimeUnixNano = at
		data.Histogram.DataPoints = append(data.Histogram.DataPoints, point)
	case *metricspb.Metric_Summary:
		point := &metricspb.SummaryDataPoint{
			Attributes: attributes, TimeUnixNano: at, Count: m.GetSummary().GetSampleCount(), Sum: m.GetSummary().GetSampleSum(),
		}
		for _, q := range m.GetSummary().GetQuantile() {
			point.QuantileValues = append(point.QuantileValues,
				&metricspb.SummaryDataPoint_ValueAtQuantile{Quantile: q.GetQuantile(), Value: q.GetValue()})
		}
		data.Summary.DataPoints = append(data.Summary.DataPoints, point)
	}
}

// histogramOf converts Prometheus's cumulative buckets to OTLP's, each of which has only its own count.
func histogramOf(h *dto.Histogram) *metricspb.HistogramDataPoint {
	point := &metricspb.HistogramDataPoint{Count: max(h.GetSampleCount(), uint64(h.GetSampleCountFloat())), Sum: h.SampleSum}
	below := uint64(0)
	byBound := func(a, b *dto.Bucket) int { return cmp.Compare(a.GetUpperBound(), b.GetUpperBound()) }
	for _, b := range slices.SortedFunc(slices.Values(h.GetBucket()), byBound) {
		count := max(b.GetCumulativeCount(), uint64(b.GetCumulativeCountFloat()), below)
		point.Count = max(point.Count, count)
		if !math.IsInf(b.GetUpperBound(), 1) {
			point.ExplicitBounds = append(point.ExplicitBounds, b.GetUpperBound())
			point.BucketCounts = append(point.BucketCounts, count-below)
			below = count
		}
	}
	point.BucketCounts = append(point.BucketCounts, point.Count-below)
	return point
}
