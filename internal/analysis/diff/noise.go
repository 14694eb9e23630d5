package diff

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Neighbouring steps and requests are alike, so a series is cut into a few
// batches, whose means are nearly independent. Two runs are then compared by
// Yuen's test, Welch's t on trimmed means, which a warm-up or one stall cannot move.

const (
	// maxBatches is enough to measure noise, and leaves each batch as long as can be.
	maxBatches = 20
	// trimShare of the batches is left out at each end.
	trimShare = 0.1
	// maxCorrelation caps the correlation of neighbouring batches, which so few batches measure poorly.
	maxCorrelation = 0.7
	// betweenRuns is the share by which two runs of one setting may differ without any sign of it within either run.
	betweenRuns = 0.01
	// quietVarianceFactor widens the variance of the quieter run, which may be quiet only by luck.
	quietVarianceFactor = 3
)

// summary describes one series. Its centre is the trimmed mean of its batches.
type summary struct {
	// batches are in ascending order.
	batches []float64
	// size is the number of steps, rollouts or requests behind them.
	size         float64
	mean, centre float64
	// deviation is the standard deviation of a batch. Variance and freedom, the degrees of freedom, are those of the centre.
	deviation, variance, freedom float64
	// extraError is a standard error of the centre that the series itself does not show.
	extraError float64
}

func summaryOf(values []float64, size int64) *summary {
	n := min(len(values), maxBatches)
	inOrder := make([]float64, n)
	for i := range inOrder {
		inOrder[i] = mean(values[i*len(values)/n : (i+1)*len(values)/n])
	}
	s := &summary{batches: slices.Sorted(slices.Values(inOrder)), mean: mean(values), size: float64(max(size, 1))}
	trimmed := int(trimShare * float64(n))
	kept := s.batches[trimmed : n-trimmed]
	s.centre = mean(kept)
	if n < minValues {
		return s
	}
	for i, batch := range inOrder {
		inOrder[i] = min(max(batch, kept[0]), kept[len(kept)-1])
	}
	// Batches that are still correlated count as fewer independent ones.
	correlation := autocorrelation(inOrder)
	fewer := (1 - correlation) / (1 + correlation)
	h := float64(len(kept))
	squares := stat.Variance(inOrder, nil) * float64(n-1)
	s.deviation = math.Sqrt(squares * float64(n) / (h * (h - 1)))
	s.variance = squares / (h * (h - 1)) / fewer
	s.freedom = max((h-1)*math.Sqrt(fewer), 2)
	return s
}

// autocorrelation is the correlation of each value with the next, corrected for being too low in a short series.
func autocorrelation(values []float64) float64 {
	centre := mean(values)
	var products, squares float64
	for i, value := range values {
		squares += (value - centre) * (value - centre)
		if i > 0 {
			products += (value - centre) * (values[i-1] - centre)
		}
	}
	if squares == 0 {
		return 0
	}
	r := products / squares
	return min(max(r+(1+3*r)/float64(len(values)), 0), maxCorrelation)
}

// margin is the difference of two centres that noise exceeds with the chance alpha.
//
// A run that is slow for only a while has a wide spread, which would hide that
// very change. But two runs of one setting have the same noise, so a difference
// also counts if it is far beyond what the quieter run's noise would give both.
func margin(a, b *summary, alpha float64) float64 {
	unseen := distuv.UnitNormal.Quantile(1-alpha/2) * math.Hypot(betweenRuns*min(a.centre, b.centre), math.Hypot(a.extraError, b.extraError))
	if a.size < b.size {
		a, b = b, a
	}
	// A much shorter run measures its own noise poorly, and has at least what the longer one implies.
	shorter := b.variance
	if a.size > 2*b.size {
		shorter = max(shorter, a.variance*a.size/b.size)
	}
	variance := a.variance + shorter
	if variance == 0 {
		return unseen
	}
	beyond := func(variance, freedom float64) float64 {
		return distuv.StudentsT{Sigma: 1, Nu: freedom}.Quantile(1-alpha/2) * math.Sqrt(variance)
	}
	likeOwn := func(quiet, other *summary) float64 {
		return beyond(quietVarianceFactor*quiet.variance*(1+max(quiet.size/other.size, 1)), quiet.freedom)
	}
	x, y := a.variance/variance, shorter/variance
	return math.Hypot(min(beyond(variance, 1/(x*x/a.freedom+y*y/b.freedom)), likeOwn(a, b), likeOwn(b, a)), unseen)
}

// slowInPart reports whether some of a run's batches are like another run's, and some are far slower.
func (s *summary) slowInPart(other *summary) bool {
	const near, far = 2, 6 // deviations
	n := len(s.batches)
	unit := max(other.deviation, betweenRuns*other.centre)
	return n >= maxBatches/2 && s.batches[n/5] <= other.centre+near*unit && s.batches[n-1-n/10] > other.centre+far*unit
}
