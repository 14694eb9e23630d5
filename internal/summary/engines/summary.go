package engines

import (
	"cmp"
	"math"
	"slices"
	"strings"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/support/words"
)

// seriesKey is what a series means, and what tells it from others.
type seriesKey struct {
	quantity Quantity
	// preference is the index of its name in the dialect's list for the quantity. The lowest is used.
	preference          int
	name, model, engine string
	// variant is the reason or the status, and others has the rest of the labels.
	variant, leg, others string
	// delta says that a point has only what was gained since the last, and isPart that it may be a breakdown of another.
	delta, isPart bool
}

type series struct {
	seriesKey
	points []point
	// bounds are a histogram's. Counts has a list for each bucket, with an entry for each point.
	bounds []float32
	counts [][]int64
}

// point is a reading at a time in Unix nanoseconds. For a histogram its value is the sum.
type point struct {
	at   int64
	bits uint64
}

func (p point) value() float64 { return math.Float64frombits(p.bits) }

// stretch is the summary of one process over one interval.
type stretch []*series

func (s *stretch) code(c *codec.Coder) {
	codec.List(c, (*[]*series)(s), func(each **series) {
		if c.Reading() {
			*each = &series{}
		}
		s := *each
		codec.Number(c, &s.quantity)
		codec.Number(c, &s.preference)
		c.Text(&s.name, &s.model, &s.engine, &s.variant, &s.leg, &s.others)
		c.Flag(&s.delta, &s.isPart)
		codec.Length(c, &s.points)
		codec.Field(c, s.points, func(p *point) *int64 { return &p.at })
		codec.Field(c, s.points, func(p *point) *uint64 { return &p.bits })
		codec.Length(c, &s.bounds)
		codec.FloatField(c, s.bounds, func(bound *float32) *float32 { return bound })
		codec.List(c, &s.counts, func(counts *[]int64) {
			codec.Length(c, counts)
			c.Numbers(*counts)
		})
	})
}

func kind(d *dialect.Dialect) summary.Kind {
	return summary.Kind{
		Name: "engines", Dialect: d, Signal: record.Metrics, Columns: record.AllColumns,
		NewSummarizer: func() summary.Summarizer {
			meanings := record.NewMemo(func(name string) meaning { return meaningOf(name, &d.Serving) })
			return func(*runs.Process) summary.Builder {
				return &builder{names: &d.Serving, meanings: meanings, known: map[source]*stream{}}
			}
		},
	}
}

// meaning is what a metric's name says. Scale is zero for one that is not wanted.
type meaning struct {
	quantity   Quantity
	preference int
	scale      float64
}

func meaningOf(metric string, names *dialect.Serving) meaning {
	if metric == runs.UpMetric {
		return meaning{quantity: up, scale: 1}
	}
	list, preference, name := names.Metrics.Find(metric)
	if list < 0 {
		return meaning{}
	}
	return meaning{Quantity(list), preference, names.Scale(name)}
}

// source identifies a series by its stored columns.
type source struct{ name, envelope, keys, values string }

// stream is a series that is being read. Its series is nil if it is not wanted.
type stream struct {
	*series
	exponential bool
	// byCount means that the metric is a histogram, of which only the count is wanted.
	byCount bool
}

type builder struct {
	stretch
	names    *dialect.Serving
	meanings *record.Memo[meaning]
	known    map[source]*stream
}

// maxSeries is room for a hundred engines behind one address, and maxBuckets ten times what servers have.
const (
	maxSeries  = 10_000
	maxBuckets = 512
)

func (s *builder) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		m := s.meanings.At(&b.Name, i)
		if m.scale == 0 || !b.Timed(i) {
			continue
		}
		own := s.streamOf(b, i, m)
		switch {
		case own == nil || own.series == nil:
		case m.quantity.isHistogram():
			s.addHistogram(own, b.End[i], b.Detail.At(i), m.scale)
		case own.byCount:
			var p metricspb.HistogramDataPoint
			if proto.Unmarshal(b.Detail.At(i), &p) == nil && p.Flags == 0 {
				own.points = append(own.points, point{b.End[i], math.Float64bits(float64(p.Count))})
			}
		default:
			if value, ok := record.PointNumber(b.Detail.At(i)).Float(); ok && isUsable(value) {
				own.points = append(own.points, point{b.End[i], math.Float64bits(value * m.scale)})
			}
		}
	}
}

// streamOf returns the stream that a point belongs to, or nil if there are too many.
func (s *builder) streamOf(b *record.Block, i int, m meaning) *stream {
	// The key is written twice so that the lookup does not copy the values.
	own := s.known[source{b.Name.At(i), b.Envelope.At(i), b.Keys.At(i), string(b.Values.At(i))}]
	if own == nil && len(s.known) < maxSeries {
		own = s.begin(b, i, m)
		s.known[source{b.Name.At(i), b.Envelope.At(i), b.Keys.At(i), string(b.Values.At(i))}] = own
	}
	return own
}

// isUsable is false for NaN, which marks a series as gone.
func isUsable(value float64) bool { return value >= 0 && value < 1e18 }

// begin starts the stream of a series from its first point. The stream has no series if the point is of the wrong type or
// repeats another rank's.
func (s *builder) begin(b *record.Block, i int, m meaning) *stream {
	metric, err := b.Metric(i)
	histogram := metric.GetHistogram()
	exponential := metric.GetExponentialHistogram()
	byCount := m.quantity == Steps && histogram != nil
	if err != nil || metric.GetSummary() != nil || !byCount && m.quantity.isHistogram() != (histogram != nil || exponential != nil) {
		return &stream{}
	}
	temporality := cmp.Or(metric.GetSum().GetAggregationTemporality(), histogram.GetAggregationTemporality(), exponential.GetAggregationTemporality())
	key := seriesKey{
		quantity: m.quantity, preference: m.preference, name: b.Name.At(i),
		delta: temporality == metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA,
	}
	labels := &s.names.Metrics.Labels
	routed := false
	var others []string
	for label, value := range b.Attributes(i) {
		const maxLabelBytes = 200
		switch text := words.Cut(value.Text(), maxLabelBytes); {
		case labels.Copies.Has(label) && text != "" && text != "0" && !isLaterEngine(b, i, labels):
			return &stream{}
		case labels.Model.Has(label):
			key.model = text
		case labels.Engine.Has(label):
			key.engine = text
		case labels.Reason.Has(label), labels.Status.Has(label):
			key.variant = text
		case labels.Leg.Has(label):
			key.leg = text
		default:
			routed = routed || labels.Route.Has(label) && s.names.FrontEnds.Values.Has(text)
			key.isPart = key.isPart || m.quantity.isGauge() && labels.Breakdowns.Has(label) && text != ""
			if !labels.Copies.Has(label) || !m.quantity.isGauge() {
				others = append(others, label+"="+text)
			}
		}
	}
	if m.quantity == Responses && !routed {
		return &stream{}
	}
	slices.Sort(others)
	key.others = strings.Join(others, ",")
	s.stretch = append(s.stretch, &series{seriesKey: key})
	return &stream{s.stretch[len(s.stretch)-1], exponential != nil, byCount}
}

// isLaterEngine reports whether a point belongs to an engine other than the first. Such an engine may have no rank 0, so all of
// its ranks are kept. Their copies of a gauge share one key, and so count once.
func isLaterEngine(b *record.Block, i int, labels *dialect.MetricLabels) bool {
	for label, value := range b.Attributes(i) {
		if text := value.Text(); labels.Engine.Has(label) && text != "" && text != "0" {
			return true
		}
	}
	return false
}

// addHistogram adds a histogram's point. An exponential histogram is kept as a single bucket, with its count and sum.
func (s *builder) addHistogram(own *stream, at int64, detail []byte, scale float64) {
	var p metricspb.HistogramDataPoint
	if own.exponential {
		var e metricspb.ExponentialHistogramDataPoint
		if proto.Unmarshal(detail, &e) != nil {
			return
		}
		p.Count = e.Count
		p.Sum = e.Sum
		p.Flags = e.Flags
	} else if proto.Unmarshal(detail, &p) != nil {
		return
	}
	if p.Flags != 0 || p.Sum == nil || !isUsable(p.GetSum()) || !isUsable(float64(p.Count)) {
		return
	}
	if len(p.BucketCounts) != len(p.ExplicitBounds)+1 || len(p.BucketCounts) > maxBuckets || !slices.IsSorted(p.ExplicitBounds) {
		p.ExplicitBounds = nil
		p.BucketCounts = []uint64{p.Count}
	}
	// A server that has restarted may have other bounds.
	if own.counts != nil && !slices.EqualFunc(own.bounds, p.ExplicitBounds, func(x float32, y float64) bool { return x == float32(y*scale) }) {
		if len(s.stretch) >= maxSeries {
			return
		}
		own.series = &series{seriesKey: own.seriesKey}
		s.stretch = append(s.stretch, own.series)
	}
	if own.counts == nil {
		own.counts = make([][]int64, len(p.BucketCounts))
		for _, bound := range p.ExplicitBounds {
			own.bounds = append(own.bounds, float32(bound*scale))
		}
	}
	own.points = append(own.points, point{at, math.Float64bits(p.GetSum() * scale)})
	for bucket, count := range p.BucketCounts {
		own.counts[bucket] = append(own.counts[bucket], int64(min(count, p.Count)))
	}
}

func (s *builder) Finish() (head, body []byte) { return nil, codec.Encode(s.code) }
