package serving

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// histogram gives what a stats.Sample gives, for the 32-bit values of one group
// after another. A large report describes 60 million of them, so it reuses its
// memory, and searches only the bucket that holds a percentile.
// That halves the time of BenchmarkAnalyze, but its fixed 128 KiB would not suit
// the many small samples of the other analyses.
type histogram struct {
	count    int
	sum      float64
	min, max float32
	values   []float32
	exact    bool
	// buckets count values by their exponent and first seven bits of fraction, which is to 0.8%.
	buckets [1 << (31 - bucketShift)]int32
	wanted  []float32
}

const (
	bucketShift = 23 - 7
	// exactUpTo is the number of values up to which a report's percentiles are exact.
	exactUpTo = 1_000_000
)

func bucketOf(value float32) int { return int(math.Float32bits(value) << 1 >> (bucketShift + 1)) }

// expect prepares an empty histogram for so many values.
func (s *histogram) expect(n int) {
	s.min = math.MaxFloat32
	s.exact = n <= exactUpTo
	if s.exact {
		s.values = slices.Grow(s.values, n)
	}
}

// add skips a value that is unknown.
func (s *histogram) add(value float32) {
	if !requests.Known(value) {
		return
	}
	s.count++
	s.sum += float64(value)
	s.buckets[bucketOf(value)]++
	if value > s.max {
		s.max = value
	}
	if value < s.min {
		s.min = value
	}
	if s.exact {
		s.values = append(s.values, value)
	}
}

// drain describes the values, or returns nil if there are none, and empties the histogram.
func (s *histogram) drain() *stats.Dist {
	if s.count == 0 {
		return nil
	}
	d := &stats.Dist{Count: int64(s.count), Mean: tidy(s.sum / float64(s.count)), Max: tidy(float64(s.max))}
	bucket := bucketOf(s.min)
	below := 0
	for i, into := range [...]*float64{&d.P50, &d.P90, &d.P95, &d.P99} {
		rank := (s.count*[...]int{50, 90, 95, 99}[i]+99)/100 - 1
		for ; below+int(s.buckets[bucket]) <= rank; bucket++ {
			below += int(s.buckets[bucket])
		}
		*into = tidy(float64(s.within(bucket, rank-below)))
	}
	clear(s.buckets[bucketOf(s.min) : bucketOf(s.max)+1])
	s.count = 0
	s.sum = 0
	s.max = 0
	s.values = s.values[:0]
	return d
}

// within returns the value of that rank in a bucket, or the bucket's middle if the values were not kept.
func (s *histogram) within(bucket, rank int) float32 {
	if bucket == 0 {
		return 0
	}
	if !s.exact {
		return min(math.Float32frombits(uint32(bucket<<bucketShift|1<<(bucketShift-1))), s.max)
	}
	s.wanted = s.wanted[:0]
	for _, value := range s.values {
		if bucketOf(value) == bucket {
			s.wanted = append(s.wanted, value)
		}
	}
	return stats.Select(s.wanted, rank)
}
