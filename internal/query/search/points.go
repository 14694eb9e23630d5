package search

import (
	"cmp"
	"iter"
	"slices"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// What a chart shows of a metric.
const (
	shownValue = "value"
	shownRate  = "rate"
	shownMean  = "mean"
)

// shape is how a metric's points are read.
type shape struct {
	unit, description, shown string
	cumulative               bool
	// message is the protobuf message into which each point is decoded.
	message proto.Message
}

// point is a number, or a histogram's sum and count.
type point struct {
	start, at    int64
	value, count float64
}

func shapeOf(b *record.Block, i int) (*shape, error) {
	m, err := b.Metric(i)
	if err != nil {
		return nil, err
	}
	s := &shape{unit: clip(m.GetUnit()), description: clip(m.GetDescription()), shown: shownMean}
	// Only the metric's own kind has a temporality. The others give zero.
	s.cumulative = max(m.GetSum().GetAggregationTemporality(), m.GetHistogram().GetAggregationTemporality(),
		m.GetExponentialHistogram().GetAggregationTemporality()) != metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA
	switch {
	case m.GetHistogram() != nil:
		s.message = &metricspb.HistogramDataPoint{}
	case m.GetExponentialHistogram() != nil:
		s.message = &metricspb.ExponentialHistogramDataPoint{}
	case m.GetSummary() != nil:
		s.message = &metricspb.SummaryDataPoint{}
	case m.GetSum().GetIsMonotonic():
		s.shown, s.message = shownRate, &metricspb.NumberDataPoint{}
	default:
		s.shown, s.message = shownValue, &metricspb.NumberDataPoint{}
	}
	return s, nil
}

// read returns record i, unless it records no value.
func (s *shape) read(b *record.Block, i int) (p point, ok bool) {
	if proto.Unmarshal(b.Detail.At(i), s.message) != nil ||
		s.message.(interface{ GetFlags() uint32 }).GetFlags()&uint32(metricspb.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK) != 0 {
		return p, false
	}
	p.start, p.at = b.Start[i], b.End[i]
	switch sent := s.message.(type) {
	case *metricspb.NumberDataPoint:
		p.value, ok = sent.GetAsDouble()+float64(sent.GetAsInt()), sent.GetValue() != nil
	case interface {
		GetSum() float64
		GetCount() uint64
	}:
		p.value, p.count, ok = sent.GetSum(), float64(sent.GetCount()), true
	}
	return p, ok
}

// values yields the instants and values to chart of one series' points, which it sorts.
func (s *shape) values(points []point) iter.Seq2[int64, float64] {
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.at, b.at) })
	return func(yield func(int64, float64) bool) {
		for i, p := range points {
			if i > 0 && s.continues(points[i-1], p) {
				last := points[i-1]
				p = point{last.at, p.at, p.value - last.value, p.count - last.count}
			}
			switch {
			case s.shown == shownRate && (p.at == p.start || !record.Timed(p.start, p.at)), s.shown == shownMean && p.count == 0:
				continue
			case s.shown == shownRate:
				p.value /= float64(p.at-p.start) / 1e9
			case s.shown == shownMean:
				p.value /= p.count
			}
			if !yield(p.at, p.value) {
				return
			}
		}
	}
}

// continues reports whether a point is a total that includes the one before. One that fell has been reset, and counts from its own start.
func (s *shape) continues(last, p point) bool {
	return s.shown != shownValue && s.cumulative && p.start < last.at && p.count >= last.count && (s.shown == shownMean || p.value >= last.value)
}
