package stats

import (
	"math"
	"time"
)

// BucketShift turns the bits of a float64 of seconds into its bucket in a Histogram.
const BucketShift = bucketShift

// Histogram is durations that were counted elsewhere, in the buckets of a Sample.
type Histogram struct {
	Buckets, Counts []uint32
	Sum, Max        time.Duration
}

// Exact reports whether the sample still keeps each value.
func (s *Sample) Exact() bool { return s.buckets == nil }

// AddHistogram adds durations as seconds. If the sample was no longer exact, and none
// is over two hours, the result is that of adding them one by one, to the last bit.
func (s *Sample) AddHistogram(h Histogram) {
	s.approximate()
	for i, bucket := range h.Buckets {
		s.buckets[bucketOf(math.Float64frombits(uint64(bucket)<<bucketShift))] += int64(h.Counts[i])
		s.count += int64(h.Counts[i])
	}
	s.sum.add(exactSum{float64(h.Sum / time.Second), int64(h.Sum%time.Second) * (pico / 1e9)})
	s.max = max(s.max, float64(h.Max)/1e9)
}
