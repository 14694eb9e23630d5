package rollouts

import (
	"math"

	"github.com/steplens/steplens/internal/stats"
)

// A token takes longer in a fuller batch, and with longer sequences to read; a
// short answer spreads its fixed cost and its prefill over fewer tokens. None
// of that is the worker's fault, so it is taken out before workers are compared:
//
//	seconds per token = speed × (1 + w·terms),  w ≥ 0
//
// Each shift has a speed of its own, so the weights come only from how calls
// differ within a shift. A slow worker, whose batches its slowness keeps full,
// then cannot pass its slowness off as load.

const termCount = 5

type (
	vector [termCount]float64
	matrix [termCount]vector
)

func termsOf(c *call) vector {
	input, output := float64(c.Input), float64(c.Output)
	return vector{max(c.load-1, 0), c.held, input + output/2, 1 / output, input / output}
}

func (v *vector) dot(w *vector) (sum float64) {
	for i := range v {
		sum += v[i] * w[i]
	}
	return sum
}

// paceModel is the fitted model.
type paceModel struct {
	weights vector
	// covariance is that of the weights, and spread the deviation of a call's pace within its shift.
	covariance matrix
	spread     float64
}

func (m *paceModel) factor(c *call) float64 {
	terms := termsOf(c)
	return 1 + m.weights.dot(&terms)
}

// slope is how the logarithm of a call's factor changes with each weight.
func (m *paceModel) slope(c *call) vector {
	terms, factor := termsOf(c), m.factor(c)
	for i := range terms {
		terms[i] /= factor
	}
	return terms
}

const (
	// fittedCalls pin five weights down well, and keep the fit's cost fixed.
	fittedCalls = 20_000
	// fitRounds of Gauss-Newton reach even a weight that makes a full batch ten times as slow.
	fitRounds = 10
	// vaguest is the prior deviation of a term's effect at its mean, which is all that is known if calls do not differ in it.
	vaguest = 3.0
	// leastSpread is the noise that is assumed of even the steadiest engine.
	leastSpread = 0.005
	// outlier is the number of deviations beyond which a call, such as one that was paused, counts for less.
	outlier = 2.0
)

// fitPace fits the model to an even sample of the shifts.
func fitPace(byBatch [][]*shift) *paceModel {
	sample, means := sampleShifts(byBatch)
	m := &paceModel{}
	for range fitRounds {
		residuals := m.residuals(sample)
		var normal matrix
		var target vector
		for _, calls := range sample {
			m.accumulate(calls, residuals[:len(calls)], &normal, &target)
			residuals = residuals[len(calls):]
		}
		for i, mean := range means {
			precision := math.Pow(m.spread*mean/vaguest, 2)
			normal[i][i] += precision
			target[i] -= precision * m.weights[i]
		}
		m.weights = descend(&normal, &target, m.weights)
		m.covariance = invert(normal, m.spread*m.spread)
	}
	m.residuals(sample)
	return m
}

// sampleShifts returns the calls of some shifts, and the mean of each term, or one where that is zero.
func sampleShifts(byBatch [][]*shift) (sample [][]call, means vector) {
	total, taken, passed := 0, 0, 0
	for _, shifts := range byBatch {
		for _, s := range shifts {
			total += len(s.timed)
		}
	}
	for _, shifts := range byBatch {
		for _, s := range shifts {
			if len(s.timed) > 1 && taken*total <= passed*fittedCalls {
				calls := s.timed[:min(len(s.timed), fittedCalls/8)]
				sample, taken = append(sample, calls), taken+len(calls)
			}
			passed += len(s.timed)
		}
	}
	for _, calls := range sample {
		for i := range calls {
			for j, term := range termsOf(&calls[i]) {
				means[j] += term / float64(taken)
			}
		}
	}
	for j := range means {
		if means[j] == 0 {
			means[j] = 1
		}
	}
	return sample, means
}

// unknownSpread is assumed where no worker made two calls in a step, so that noise cannot be seen within a shift.
const unknownSpread = 0.1

// residuals returns each call's pace less its shift's median, and sets the spread.
func (m *paceModel) residuals(sample [][]call) (residuals []float64) {
	var scratch, sizes []float64
	for _, calls := range sample {
		from := len(residuals)
		for i := range calls {
			residuals = append(residuals, math.Log(calls[i].perToken()/m.factor(&calls[i])))
		}
		own := residuals[from:]
		scratch = append(scratch[:0], own...)
		median := stats.Median(scratch)
		for i := range own {
			// Unlike distances from the median, those between neighbours do not shrink in a small shift.
			if own[i] -= median; i > 0 {
				sizes = append(sizes, math.Abs(own[i]-own[i-1]))
			}
		}
	}
	if m.spread = unknownSpread; len(sizes) > 0 {
		m.spread = max(deviationOfDifferences(sizes), leastSpread)
	}
	return residuals
}

// deviationOfDifferences estimates a normal deviation from the sizes of differences between its draws.
func deviationOfDifferences(sizes []float64) float64 {
	return stats.Quantile(sizes, 0.5) * 1.4826 / math.Sqrt2
}

// accumulate adds one shift to the normal equations, with Huber's weights and the shift's own mean taken out.
func (m *paceModel) accumulate(calls []call, residuals []float64, normal *matrix, target *vector) {
	var sum vector
	var total, sumResiduals float64
	for i, residual := range residuals {
		weight, slope := min(outlier*m.spread/math.Abs(residual), 1), m.slope(&calls[i])
		total, sumResiduals = total+weight, sumResiduals+weight*residual
		for j := range slope {
			sum[j] += weight * slope[j]
			target[j] += weight * slope[j] * residual
			for k := range slope {
				normal[j][k] += weight * slope[j] * slope[k]
			}
		}
	}
	for j := range sum {
		target[j] -= sum[j] * sumResiduals / total
		for k := range sum {
			normal[j][k] -= sum[j] * sum[k] / total
		}
	}
}

// sweeps of coordinate descent are ample for five weights, however they correlate.
const sweeps = 500

// descend solves normal × step = target as nearly as weights that stay non-negative allow.
func descend(normal *matrix, target *vector, weights vector) vector {
	var step vector
	for range sweeps {
		for i := range step {
			step[i] = max(step[i]+(target[i]-normal[i].dot(&step))/normal[i][i], -weights[i])
		}
	}
	for i := range weights {
		weights[i] += step[i]
	}
	return weights
}

// invert returns scale times the inverse of a positive definite matrix, by Gauss-Jordan.
func invert(m matrix, scale float64) (inverse matrix) {
	for i := range inverse {
		inverse[i][i] = scale
	}
	for i := range m {
		pivot := m[i][i]
		for k := range m {
			m[i][k], inverse[i][k] = m[i][k]/pivot, inverse[i][k]/pivot
		}
		for j := range m {
			factor := m[j][i]
			for k := 0; j != i && k < termCount; k++ {
				m[j][k], inverse[j][k] = m[j][k]-factor*m[i][k], inverse[j][k]-factor*inverse[i][k]
			}
		}
	}
	return inverse
}

// doubt is the standard error that the weights lend to the difference in pace between two sets of calls.
func (m *paceModel) doubt(own, others []*call) float64 {
	var difference, product vector
	for side, calls := range [...][]*call{own, others} {
		for _, c := range calls {
			for j, slope := range m.slope(c) {
				difference[j] += slope * float64(1-2*side) / float64(len(calls))
			}
		}
	}
	for j := range product {
		product[j] = m.covariance[j].dot(&difference)
	}
	return math.Sqrt(max(product.dot(&difference), 0))
}
