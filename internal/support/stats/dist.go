package stats

import (
	"math"
	"slices"
)

// Dist describes a set of values. Percentiles are nearest-rank.
type Dist struct {
	Count int64   `json:"count"`
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

// maxExactValues is the number of values up to which percentiles are exact.
const maxExactValues = 1_000_000

// A histogram bucket is a float64's exponent and first seven bits of
// fraction. Its middle is then within 0.4% of every value in it.
const bucketShift = 52 - 7

// Buckets cover 2^-40 to 2^40 seconds; smaller values count as zero.
var (
	minBucket = int(math.Float64bits(0x1p-40) >> bucketShift)
	maxBucket = int(math.Float64bits(0x1p40) >> bucketShift)
)

// Sample collects non-negative values for a Dist in bounded memory: exactly
// up to a million, and as a histogram beyond. The zero value is empty. It is
// not safe for concurrent use; give each goroutine its own, and Merge them.
type Sample struct {
	count   int64
	sum     exactSum
	max     float64
	values  []float64
	buckets []int64
}

// exactSum counts in whole numbers. A plain sum's last digits depend on the
// order of its terms, which would make a report depend on how its data is stored.
type exactSum struct {
	whole float64
	picos int64
}

const pico = 1e12

func (s *exactSum) add(other exactSum) {
	s.whole += other.whole
	s.picos += other.picos
	if s.picos >= pico {
		s.whole++
		s.picos -= pico
	}
}

func (s *exactSum) value() float64 { return s.whole + float64(s.picos)/pico }

// Add adds one value.
func (s *Sample) Add(value float64) {
	s.count++
	whole := math.Floor(value)
	s.sum.add(exactSum{whole, int64((value-whole)*pico + 0.5)})
	if value > s.max {
		s.max = value
	}
	if s.buckets != nil {
		s.buckets[bucketOf(value)]++
		return
	}
	// Append alone grows a large slice by a quarter, and so would copy it many times.
	if len(s.values) == cap(s.values) {
		s.values = slices.Grow(s.values, min(3*len(s.values), maxExactValues-len(s.values))+1)
	}
	s.values = append(s.values, value)
	if len(s.values) > maxExactValues {
		s.approximate()
	}
}

// Merge adds all the values of another sample.
func (s *Sample) Merge(other *Sample) {
	s.count += other.count
	s.max = max(s.max, other.max)
	s.sum.add(other.sum)
	if s.count <= maxExactValues {
		s.values = append(s.values, other.values...)
		return
	}
	s.approximate()
	for _, value := range other.values {
		s.buckets[bucketOf(value)]++
	}
	for i, n := range other.buckets {
		s.buckets[i] += n
	}
}

// approximate moves the values into buckets.
func (s *Sample) approximate() {
	if s.buckets == nil {
		s.buckets = make([]int64, maxBucket-minBucket+1)
	}
	for _, value := range s.values {
		s.buckets[bucketOf(value)]++
	}
	s.values = nil
}

func bucketOf(value float64) int {
	if value <= 0 {
		return 0
	}
	return min(max(int(math.Float64bits(value)>>bucketShift), minBucket), maxBucket) - minBucket
}

// Grow makes room for about that many more values, which spares a large sample much copying.
func (s *Sample) Grow(count int) { s.values = slices.Grow(s.values, min(count, maxExactValues+1)) }

// Count is the number of values.
func (s *Sample) Count() int64 { return s.count }

// Sum is the sum of the values.
func (s *Sample) Sum() float64 { return s.sum.value() }

// Dist describes the sample, or is nil if it is empty.
func (s *Sample) Dist() *Dist {
	// Each selection leaves the larger values behind it, so the next has less to search.
	passed := 0
	return s.describe(func(index int) float64 {
		if s.buckets != nil {
			return min(s.bucketAt(int64(index)), s.max)
		}
		value := Select(s.values[passed:], index-passed)
		passed = index
		return value
	})
}

// describe calls valueAt with ascending indexes into the sorted values.
func (s *Sample) describe(valueAt func(index int) float64) *Dist {
	if s.count == 0 {
		return nil
	}
	percentile := func(percent int64) float64 { return valueAt(int((s.count*percent+99)/100) - 1) }
	return &Dist{
		Count: s.count, Mean: math.Round(s.Sum()/float64(s.count)*pico) / pico, Max: s.max,
		P50: percentile(50), P90: percentile(90), P95: percentile(95), P99: percentile(99),
	}
}

func (s *Sample) bucketAt(index int64) float64 {
	i := slices.IndexFunc(s.buckets, func(n int64) bool {
		index -= n
		return index < 0
	})
	if i == 0 {
		return 0
	}
	return math.Float64frombits(uint64(minBucket+i)<<bucketShift | 1<<(bucketShift-1))
}
