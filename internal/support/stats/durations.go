package stats

import (
	"math"
	"slices"
)

// Durations is a Sample of whole nanoseconds, which gives the same Dist in half the memory and a fraction of the time.
// The zero value is empty. It is not safe for concurrent use.
type Durations struct {
	count int64
	sum   exactSum
	max   int64
	// Up to maxExactValues the values are kept: in short if they fit, which those under 4 s do. Beyond it there are only buckets.
	short   [][]uint32
	long    []int64
	buckets []int64
}

// Add adds some durations, none of which is negative.
func (d *Durations) Add(nanoseconds []int64) {
	var seconds, rest int64
	for _, n := range nanoseconds {
		d.max = max(d.max, n)
		if n <= math.MaxUint32 {
			rest += n
		} else {
			seconds += n / 1e9
			rest += n % 1e9
		}
	}
	d.sum.add(exactSum{float64(seconds + rest/1e9), rest % 1e9 * (pico / 1e9)})
	d.count += int64(len(nanoseconds))
	if d.count > maxExactValues {
		if d.buckets == nil {
			d.buckets = d.histogram()
			d.short = nil
			d.long = nil
		}
		countInBuckets(d.buckets, nanoseconds)
		return
	}
	last := len(d.short) - 1
	if last < 0 || cap(d.short[last])-len(d.short[last]) < len(nanoseconds) {
		d.short = append(d.short, make([]uint32, 0, max(len(nanoseconds), int(min(d.count, chunkValues)))))
		last++
	}
	short := d.short[last]
	for _, n := range nanoseconds {
		if n <= math.MaxUint32 {
			short = append(short, uint32(n))
		} else {
			d.long = append(d.long, n)
		}
	}
	d.short[last] = short
}

// chunkValues are allocated at a time, so that nothing is copied as the values grow.
const chunkValues = 1 << 14

func countInBuckets[T int64 | uint32](buckets []int64, nanoseconds []T) {
	for _, n := range nanoseconds {
		// No int64 of nanoseconds is beyond the highest bucket.
		buckets[max(int(math.Float64bits(float64(n)*1e-9)>>bucketShift)-minBucket, 0)]++
	}
}

// histogram counts the values that are kept.
func (d *Durations) histogram() []int64 {
	buckets := make([]int64, maxBucket-minBucket+1)
	for _, chunk := range d.short {
		countInBuckets(buckets, chunk)
	}
	countInBuckets(buckets, d.long)
	return buckets
}

// Count is the number of durations.
func (d *Durations) Count() int64 { return d.count }

// Sum is their sum in seconds.
func (d *Durations) Sum() float64 { return d.sum.value() }

// Dist describes them in seconds, or is nil if there are none.
func (d *Durations) Dist() *Dist {
	whole := Sample{count: d.count, sum: d.sum, max: float64(d.max) / 1e9, buckets: d.buckets}
	if d.buckets != nil {
		return whole.Dist()
	}
	short := slices.Concat(d.short...)
	return whole.describe(func(index int) float64 {
		if index < len(short) {
			return float64(Select(short, index)) / 1e9
		}
		return float64(Select(d.long, index-len(short))) / 1e9
	})
}
