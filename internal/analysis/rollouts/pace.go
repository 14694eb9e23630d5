package rollouts

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// A token takes longer in a fuller batch, and with longer sequences to read; a
// short answer spreads its fixed cost and its prefill over fewer tokens; and
// a call that finds many ahead of it may wait, the more so the more there are.
// None of that is the worker's fault, so it is taken out before workers are compared:
//
//	seconds per token = speed × (1 + w·terms),  w ≥ 0
//
// The weights come only from how one worker's calls differ, within a shift and
// from one shift to the next, and never from how workers differ. A slow worker, whose batches its slowness keeps full,
// then cannot pass its slowness off as load.

func termsOf(c *call) vector {
	input, output, ahead := float64(c.Input), float64(c.Output), float64(c.ahead)
	return vector{max(c.load-1, 0), c.held, input + output/2, 1 / output, input / output, ahead * ahead * ahead / output}
}

// priors are the deviations of each term's effect at its mean, which is all that
// is known of it if calls do not differ. Load and queues can multiply the time; the rest add a little.
var priors = vector{3, 3, 0.5, 0.05, 0.1, 1}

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
	// fittedCalls pin six weights down well, and keep the fit's cost fixed.
	fittedCalls = 20_000
	// fitRounds of Gauss-Newton reach even a weight that makes a full batch ten times as slow.
	fitRounds = 10
	// minDeviation is the noise that is assumed of even the steadiest engine.
	minDeviation = 0.005
	// outlier is the number of deviations beyond which a call, such as one that was paused, counts for less.
	outlier = 2.0
)

// sampled is a shift in the fit.
type sampled struct {
	calls  []call
	worker int32
	// pace and slope are the median and the mean of its calls'.
	pace  float64
	slope vector
}

// fitPace fits the model to an even sample of the batches.
func fitPace(byBatch [][]*shift) *paceModel {
	batches := sampleShifts(byBatch)
	sample := slices.Concat(batches...)
	means := meanTerms(sample)
	m := &paceModel{}
	for range fitRounds {
		residuals := m.residuals(sample)
		var normal matrix
		var target vector
		for _, s := range sample {
			m.accumulate(s, residuals[:len(s.calls)], &normal, &target)
			residuals = residuals[len(s.calls):]
		}
		m.accumulateChanges(batches, &normal, &target)
		for i, mean := range means {
			scale := m.spread * mean / priors[i]
			precision := scale * scale
			normal[i][i] += precision
			target[i] -= precision * m.weights[i]
		}
		m.weights = descend(&normal, &target, m.weights)
		m.covariance = invert(normal, m.spread*m.spread)
	}
	m.residuals(sample)
	return m
}

// sampleShifts returns about fittedCalls calls, by batch and shift.
func sampleShifts(byBatch [][]*shift) (batches [][]*sampled) {
	total, taken, passed := 0, 0, 0
	for _, shifts := range byBatch {
		for _, s := range shifts {
			total += len(s.timed)
		}
	}
	for _, shifts := range byBatch {
		var batch []*sampled
		wanted := taken*total <= passed*fittedCalls
		for _, s := range shifts {
			if passed += len(s.timed); wanted && len(s.timed) > 0 {
				calls := s.timed[:min(len(s.timed), 2+fittedCalls/2/len(shifts))]
				batch, taken = append(batch, &sampled{calls: calls, worker: s.worker}), taken+len(calls)
			}
		}
		if batch != nil {
			batches = append(batches, batch)
		}
	}
	return batches
}

// meanTerms returns the mean of each term, or one where that is zero.
func meanTerms(sample []*sampled) (means vector) {
	count := 0.0
	for _, s := range sample {
		for i := range s.calls {
			terms := termsOf(&s.calls[i])
			means.add(1, &terms)
			count++
		}
	}
	for j := range means {
		means[j] = cmp.Or(means[j]/max(count, 1), 1)
	}
	return means
}

// unknownDeviation is assumed where no worker made two calls in a step, so that noise cannot be seen within a shift.
const unknownDeviation = 0.1

// residuals returns each call's pace less its shift's median, and sets the spread.
func (m *paceModel) residuals(sample []*sampled) (residuals []float64) {
	var scratch, sizes []float64
	for _, s := range sample {
		calls, from := s.calls, len(residuals)
		for i := range calls {
			residuals = append(residuals, math.Log(calls[i].perToken()/m.factor(&calls[i])))
		}
		own := residuals[from:]
		scratch = append(scratch[:0], own...)
		s.pace = stats.Median(scratch)
		for i := range own {
			// Unlike distances from the median, those between neighbours do not shrink in a small shift.
			if own[i] -= s.pace; i > 0 {
				sizes = append(sizes, math.Abs(own[i]-own[i-1]))
			}
		}
	}
	if m.spread = unknownDeviation; len(sizes) > 0 {
		m.spread = max(deviationOfDifferences(sizes), minDeviation)
	}
	return residuals
}

// deviationOfDifferences estimates a normal deviation from the sizes of differences between its draws.
func deviationOfDifferences(sizes []float64) float64 {
	return stats.Quantile(sizes, 0.5) * 1.4826 / math.Sqrt2
}

// accumulate adds one shift to the normal equations, with Huber's weights and the shift's own mean taken out.
func (m *paceModel) accumulate(s *sampled, residuals []float64, normal *matrix, target *vector) {
	var total, mean float64
	s.slope = vector{}
	for i, residual := range residuals {
		weight, slope := min(outlier*m.spread/math.Abs(residual), 1), m.slope(&s.calls[i])
		total, mean = total+weight, mean+weight*residual
		s.slope.add(weight, &slope)
		target.add(weight*residual, &slope)
		normal.addSquare(weight, &slope)
	}
	for j := range s.slope {
		s.slope[j] /= total
	}
	target.add(-mean, &s.slope)
	normal.addSquare(-total, &s.slope)
}

// accumulateChanges adds how each worker's pace, against its batch's, changed
// from one of its shifts to the next. Loads differ far more there than within a
// shift. Cauchy's weights pass over the one change at which a worker turns slow.
func (m *paceModel) accumulateChanges(batches [][]*sampled, normal *matrix, target *vector) {
	var changes []sampled
	var sizes []float64
	last := map[int32]sampled{}
	for _, batch := range batches {
		var mean sampled
		for _, s := range batch {
			mean.pace += s.pace / float64(len(batch))
			mean.slope.add(1/float64(len(batch)), &s.slope)
		}
		for i := 0; len(batch) > 1 && i < len(batch); i++ {
			now := *batch[i]
			now.pace -= mean.pace
			now.slope.add(-1, &mean.slope)
			if before, ok := last[now.worker]; ok {
				change := sampled{pace: now.pace - before.pace, slope: now.slope}
				change.slope.add(-1, &before.slope)
				changes, sizes = append(changes, change), append(sizes, math.Abs(change.pace))
			}
			last[now.worker] = now
		}
	}
	if len(changes) == 0 {
		return
	}
	deviation := math.Sqrt2 * max(deviationOfDifferences(sizes), minDrift)
	for _, c := range changes {
		weight := m.spread * m.spread / (deviation*deviation + c.pace*c.pace/(outlier*outlier))
		target.add(weight*c.pace, &c.slope)
		normal.addSquare(weight, &c.slope)
	}
}

// doubt is the standard error that the weights lend to the difference in pace between two sets of calls.
func (m *paceModel) doubt(own, others []*call) float64 {
	var difference, product vector
	for side, calls := range [...][]*call{own, others} {
		for _, c := range calls {
			difference.add(float64(1-2*side)/float64(len(calls)), new(m.slope(c)))
		}
	}
	for j := range product {
		product[j] = m.covariance[j].dot(&difference)
	}
	return math.Sqrt(max(product.dot(&difference), 0))
}
