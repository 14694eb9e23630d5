package metrics

import (
	"cmp"
	"errors"
	"math"
	"slices"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"
)

// maxBuckets is the most that OpenTelemetry's SDKs give a histogram unasked.
const maxBuckets = 160

// value is a series's value. It is never changed.
type value struct {
	// absent says that the series has ended.
	absent bool
	// number is a gauge's or a counter's value, or else the sum of count observations.
	number float64
	count  uint64
	// distribution marks a histogram, which may have buckets, or a summary, which may have quantiles.
	distribution bool
	// buckets are in order of bound, and leave out the one to infinity.
	buckets []bucket
	// sparse buckets are those of an exponential histogram, whose set follows the data.
	sparse    bool
	quantiles []*metricspb.SummaryDataPoint_ValueAtQuantile
}

// bucket counts the observations up to its bound that the one before does not.
type bucket struct {
	bound float64
	count uint64
}

// size is the number of series that Prometheus makes of the value.
func (v value) size() int {
	if !v.distribution {
		return 1
	}
	const sumCountAndInfinity = 3
	return len(v.buckets) + len(v.quantiles) + sumCountAndInfinity
}

// plus adds a delta. Other bounds mean another histogram, which starts anew.
func (v value) plus(delta value) value {
	if !delta.sparse && !slices.EqualFunc(v.buckets, delta.buckets, func(a, b bucket) bool { return a.bound == b.bound }) {
		return delta
	}
	delta.number = v.number + delta.number
	delta.count = v.count + delta.count
	delta.buckets = merge(slices.Concat(v.buckets, delta.buckets))
	return delta
}

// merge sorts buckets, and joins those that have one bound.
func merge(buckets []bucket) []bucket {
	slices.SortFunc(buckets, func(a, b bucket) int { return cmp.Compare(a.bound, b.bound) })
	merged := buckets[:0]
	for _, b := range buckets {
		if last := len(merged) - 1; last >= 0 && merged[last].bound == b.bound {
			merged[last].count += b.count
		} else {
			merged = append(merged, b)
		}
	}
	return slices.Clone(merged)
}

var errInvalidPoint = errors.New("the point contradicts itself or its metric")

func isAbsent(flags uint32) bool {
	return flags&uint32(metricspb.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK) != 0
}

// These read a row of a block's Detail column, which is a point without its times and attributes.

func readNumber(detail []byte) (value, error) {
	var p metricspb.NumberDataPoint
	if err := proto.Unmarshal(detail, &p); err != nil || isAbsent(p.Flags) {
		return value{absent: true}, err
	}
	if p.Value == nil {
		return value{}, errInvalidPoint
	}
	return value{number: p.GetAsDouble() + float64(p.GetAsInt())}, nil
}

func readHistogram(detail []byte) (value, error) {
	var p metricspb.HistogramDataPoint
	if err := proto.Unmarshal(detail, &p); err != nil || isAbsent(p.Flags) {
		return value{absent: true}, err
	}
	if len(p.BucketCounts) != len(p.ExplicitBounds)+1 && len(p.BucketCounts)+len(p.ExplicitBounds) > 0 {
		return value{}, errInvalidPoint
	}
	v := value{distribution: true, number: p.GetSum(), count: p.Count}
	for i, bound := range p.ExplicitBounds {
		if math.IsNaN(bound) || i > 0 && bound <= p.ExplicitBounds[i-1] {
			return value{}, errInvalidPoint
		}
		if !math.IsInf(bound, 1) {
			v.buckets = append(v.buckets, bucket{bound, p.BucketCounts[i]})
		}
	}
	return v, v.checkCount()
}

func (v value) checkCount() error {
	left := v.count
	for _, b := range v.buckets {
		if b.count > left {
			return errInvalidPoint
		}
		left -= b.count
	}
	return nil
}

// readExponential puts the bounds at the powers of two, so that they agree between points and processes whatever their scale.
func readExponential(detail []byte) (value, error) {
	var p metricspb.ExponentialHistogramDataPoint
	if err := proto.Unmarshal(detail, &p); err != nil || isAbsent(p.Flags) {
		return value{absent: true}, err
	}
	if p.Scale < -10 || p.Scale > 20 {
		return value{}, errInvalidPoint
	}
	// Bucket i holds the magnitudes above 2^(i/2^scale), up to the next bucket's.
	power := func(index int, round func(float64) float64) float64 {
		return math.Exp2(round(math.Ldexp(float64(index), -int(p.Scale))))
	}
	var buckets []bucket
	if p.ZeroCount > 0 {
		buckets = append(buckets, bucket{0, p.ZeroCount})
	}
	for i, count := range p.Positive.GetBucketCounts() {
		if bound := power(int(p.Positive.Offset)+i+1, math.Ceil); !math.IsInf(bound, 1) {
			buckets = append(buckets, bucket{bound, count})
		}
	}
	for i, count := range p.Negative.GetBucketCounts() {
		buckets = append(buckets, bucket{-power(int(p.Negative.Offset)+i, math.Floor), count})
	}
	v := value{distribution: true, sparse: true, number: p.GetSum(), count: p.Count, buckets: merge(buckets)}
	return v, v.checkCount()
}

func readSummary(detail []byte) (value, error) {
	var p metricspb.SummaryDataPoint
	if err := proto.Unmarshal(detail, &p); err != nil || isAbsent(p.Flags) {
		return value{absent: true}, err
	}
	for i, q := range p.QuantileValues {
		if within := q.Quantile >= 0 && q.Quantile <= 1; !within || i > 0 && q.Quantile <= p.QuantileValues[i-1].Quantile {
			return value{}, errInvalidPoint
		}
	}
	return value{distribution: true, number: p.Sum, count: p.Count, quantiles: p.QuantileValues}, nil
}
