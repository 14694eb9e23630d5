// Package loadmodel tells a server that is slow from one that is only busier
// than its peers. Rollouts use it for workers, and serving for replicas.
//
// A token takes longer in a fuller batch, and with longer sequences to read.
// None of that is the server's fault, so it is taken out before servers are compared:
//
//	time = speed × (1 + weights·terms),  weights ≥ 0
//
// The caller chooses the terms. The weights come only from how one server's own
// calls differ, and never from how servers differ. A slow server, whose batches
// its slowness keeps full, then cannot pass its slowness off as load.
package loadmodel

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// Call is a time, above zero, and the terms that may have added to it.
type Call struct {
	Seconds float64
	Terms   Terms
}

// Group is calls that one server made at one speed, in order of time. It has at least one.
type Group struct {
	Server int
	Calls  []Call

	// Fit sets the rest. Level is the logarithm of the calls' median time with the terms taken out,
	// and Residuals how far each call lies above it.
	Level     float64
	Residuals []float64
	// Slope is the mean of Model.Slope over the calls.
	Slope Terms
}

// Model is the fitted model.
type Model struct {
	// Deviation is the standard deviation of the logarithm of a call's time, within its group.
	Deviation float64

	weights Terms
	// covariance is that of the weights.
	covariance matrix
}

// Factor is how many times longer the terms make a call.
func (m *Model) Factor(terms *Terms) float64 { return 1 + m.weights.dot(terms) }

// Slope is how the logarithm of the factor changes with each weight.
func (m *Model) Slope(terms *Terms) (slope Terms) {
	slope.Add(1/m.Factor(terms), terms)
	return slope
}

// Doubt is the standard error that the uncertainty of the weights adds to the difference between two groups' levels, given the
// difference between their mean slopes. It grows with the distance between their loads.
func (m *Model) Doubt(apart *Terms) float64 {
	var product Terms
	for i := range product {
		product[i] = m.covariance[i].dot(apart)
	}
	return math.Sqrt(max(product.dot(apart), 0))
}

const (
	// maxIterations of Gauss-Newton reach even a weight that makes a full batch ten times as slow.
	maxIterations = 10
	// converged is a change in a typical call's factor that no comparison would show.
	converged = 0.002
	// outlier is the number of deviations beyond which a call, such as one that was paused, counts for less.
	outlier = 2.0
	// minDeviation is the noise that is assumed of even the steadiest engine.
	minDeviation = 0.005
	// unknownDeviation is assumed where no group has two calls, so that noise cannot be seen.
	unknownDeviation = 0.1
	// MinDrift is the least by which a healthy server's level is taken to vary from round to round.
	MinDrift = 0.015
)

// Fit fits the model to rounds in order of time. A round is the groups that ran at the same time.
//
// priors has a standard deviation for each term: that of its effect on the factor, at the term's mean value.
// Where calls do not differ in a term, nothing else is known of it. A term whose prior is zero is left out.
func Fit(rounds [][]*Group, priors Terms) *Model {
	groups := slices.Concat(rounds...)
	means := meanTerms(groups)
	m := &Model{}
	m.measure(groups)
	for range maxIterations {
		var e equations
		for _, g := range groups {
			m.addGroup(&e, g)
		}
		m.addChanges(&e, rounds)
		for i, prior := range priors {
			if prior > 0 {
				scale := m.Deviation * means[i] / prior
				precision := scale * scale
				e.normal[i][i] += precision
				e.target[i] -= precision * m.weights[i]
			}
		}
		weights, inverse, ok := e.solve(m.weights, priors)
		if !ok {
			break
		}
		moved := 0.0
		for i := range weights {
			moved += math.Abs(weights[i]-m.weights[i]) * means[i]
			m.covariance[i] = Terms{}
			m.covariance[i].Add(m.Deviation*m.Deviation, &inverse[i])
		}
		m.weights = weights
		m.measure(groups)
		if moved < converged*m.Factor(&means) {
			break
		}
	}
	return m
}

// meanTerms returns the mean of each term, or one where that is zero.
func meanTerms(groups []*Group) (means Terms) {
	count := 0.0
	for _, g := range groups {
		for i := range g.Calls {
			means.Add(1, &g.Calls[i].Terms)
			count++
		}
	}
	for i := range means {
		means[i] = cmp.Or(means[i]/max(count, 1), 1)
	}
	return means
}

// measure sets the groups' levels and residuals, and the deviation.
func (m *Model) measure(groups []*Group) {
	var scratch, changes []float64
	for _, g := range groups {
		g.Residuals = slices.Grow(g.Residuals[:0], len(g.Calls))
		for i := range g.Calls {
			g.Residuals = append(g.Residuals, math.Log(g.Calls[i].Seconds/m.Factor(&g.Calls[i].Terms)))
		}
		scratch = append(scratch[:0], g.Residuals...)
		g.Level = stats.Median(scratch)
		for i := range g.Residuals {
			g.Residuals[i] -= g.Level
			// Unlike distances from the median, those between neighbours do not shrink in a small group.
			if i > 0 {
				changes = append(changes, math.Abs(g.Residuals[i]-g.Residuals[i-1]))
			}
		}
	}
	m.Deviation = unknownDeviation
	if len(changes) > 0 {
		m.Deviation = max(DeviationOfChanges(changes), minDeviation)
	}
}

// addGroup adds how one group's calls differ, with Huber's weights and the group's own mean taken out.
func (m *Model) addGroup(e *equations, g *Group) {
	var total, mean float64
	var sum Terms
	for i, residual := range g.Residuals {
		weight := min(outlier*m.Deviation/math.Abs(residual), 1)
		slope := m.Slope(&g.Calls[i].Terms)
		total += weight
		mean += weight * residual
		sum.Add(weight, &slope)
		e.add(weight, residual, &slope)
	}
	g.Slope = Terms{}
	g.Slope.Add(1/total, &sum)
	e.add(-total, mean/total, &g.Slope)
}

// addChanges adds how each server's level, against its round's, changed from one
// of its groups to the next. Loads differ far more there than within a group.
// Cauchy's weights pass over the one change at which a server turns slow.
func (m *Model) addChanges(e *equations, rounds [][]*Group) {
	type point struct {
		level float64
		slope Terms
	}
	var changes []point
	var sizes []float64
	last := map[int]point{}
	for _, round := range rounds {
		if len(round) < 2 {
			continue
		}
		var mean point
		for _, g := range round {
			mean.level += g.Level / float64(len(round))
			mean.slope.Add(1/float64(len(round)), &g.Slope)
		}
		for _, g := range round {
			now := point{g.Level - mean.level, g.Slope}
			now.slope.Add(-1, &mean.slope)
			if before, ok := last[g.Server]; ok {
				change := point{now.level - before.level, now.slope}
				change.slope.Add(-1, &before.slope)
				changes = append(changes, change)
				sizes = append(sizes, math.Abs(change.level))
			}
			last[g.Server] = now
		}
	}
	if len(changes) == 0 {
		return
	}
	deviation := math.Sqrt2 * max(DeviationOfChanges(sizes), MinDrift)
	for _, c := range changes {
		e.add(m.Deviation*m.Deviation/(deviation*deviation+c.level*c.level/(outlier*outlier)), c.level, &c.slope)
	}
}
