package stats

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestAHistogramAddsUpLikeItsValues(t *testing.T) {
	var singly, binned Sample
	for i := 0; singly.Exact(); i++ {
		singly.Add(float64(i%1000) / 1e3)
		binned.Add(float64(i%1000) / 1e3)
	}
	random := rand.New(rand.NewPCG(1, 1))
	var h Histogram
	for range 200_000 {
		d := time.Duration(random.Int64N(1 << random.IntN(43)))
		seconds := float64(d) / 1e9
		singly.Add(seconds)
		h.Buckets, h.Counts = append(h.Buckets, uint32(math.Float64bits(seconds)>>BucketShift)), append(h.Counts, 1)
		h.Sum, h.Max = h.Sum+d, max(h.Max, d)
	}
	if binned.AddHistogram(h); *binned.Dist() != *singly.Dist() || binned.sum != singly.sum {
		t.Errorf("got %+v, want %+v", binned.Dist(), singly.Dist())
	}
}
