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

// exactLimit is the number of values up to which percentiles are exact.
const exactLimit = 1_000_000

// A histogram bucket is a float64's exponent and first seven bits of
// fraction. Its middle is then within 0.4% of every value in it.
const bucketShift = 52 - 7

// Buckets cover 2^-40 to 2^40 seconds; smaller values count as zero.
var (
	lowestBucket  = int(math.Float64bits(0x1p-40) >> bucketShift)
	highestBucket = int(math.Float64bits(0x1p40) >> bucketShift)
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
	if s.whole, s.picos = s.whole+other.whole, s.picos+other.picos; s.picos >= pico {
		s.whole, s.picos = s.whole+1, s.picos-pico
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
		s.values = slices.Grow(s.values, min(3*len(s.values), exactLimit-len(s.values))+1)
	}
	if s.values = append(s.values, value); len(s.values) > exactLimit {
		s.approximate()
	}
}

// Merge adds all the values of another sample.
func (s *Sample) Merge(other *Sample) {
	s.count, s.max = s.count+other.count, max(s.max, other.max)
	s.sum.add(other.sum)
	if s.count <= exactLimit {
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

func (s *Sample) approximate() {
	if s.buckets == nil {
		s.buckets = make([]int64, highestBucket-lowestBucket+1)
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
	return min(max(int(math.Float64bits(value)>>bucketShift), lowestBucket), highestBucket) - lowestBucket
}

// Grow makes room for about that many more values, which spares a large sample much copying.
func (s *Sample) Grow(count int) { s.values = slices.Grow(s.values, min(count, exactLimit+1)) }

// Count is the number of values.
func (s *Sample) Count() int64 { return s.count }

// Sum is the sum of the values.
func (s *Sample) Sum() float64 { return s.sum.value() }

// Dist describes the sample, or is nil if it is empty.
func (s *Sample) Dist() *Dist {
	// Each selection leaves the larger values behind it, so the next has less to search.
	passed := 0
	return s.describe(func(rank int) float64 {
		if s.buckets != nil {
			return min(s.bucketAt(int64(rank)), s.max)
		}
		value := Select(s.values[passed:], rank-passed)
		passed = rank
		return value
	})
}

// describe asks for the values of ascending ranks, counted from zero.
func (s *Sample) describe(valueAt func(rank int) float64) *Dist {
	if s.count == 0 {
		return nil
	}
	d := &Dist{Count: s.count, Mean: math.Round(s.Sum()/float64(s.count)*pico) / pico, Max: s.max}
	for i, into := range []*float64{&d.P50, &d.P90, &d.P95, &d.P99} {
		*into = valueAt(int((s.count*[]int64{50, 90, 95, 99}[i]+99)/100) - 1)
	}
	return d
}

func (s *Sample) bucketAt(rank int64) float64 {
	i := slices.IndexFunc(s.buckets, func(n int64) bool {
		rank -= n
		return rank < 0
	})
	if i == 0 {
		return 0
	}
	return math.Float64frombits(uint64(lowestBucket+i)<<bucketShift | 1<<(bucketShift-1))
}
