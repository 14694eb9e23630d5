package loadmodel

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

// maxTerms is as many as either analysis has. An array keeps the work on each call free of allocations.
const maxTerms = 6

// Terms has a number for each term of a model. Those of a call are not negative.
type Terms [maxTerms]float64

type matrix [maxTerms]Terms

// Add adds a multiple of other terms.
func (t *Terms) Add(times float64, other *Terms) {
	for i := range t {
		t[i] += times * other[i]
	}
}

func (t *Terms) dot(other *Terms) (sum float64) {
	for i := range t {
		sum += t[i] * other[i]
	}
	return sum
}

// equations are those of weighted least squares for a step in the weights: normal × step = target.
type equations struct {
	normal matrix
	target Terms
}

func (e *equations) add(weight, residual float64, slope *Terms) {
	e.target.Add(weight*residual, slope)
	for i := range e.normal {
		e.normal[i].Add(weight*slope[i], slope)
	}
}

// solve returns the weights after the best step that leaves none negative, and the inverse of the
// normal matrix. Only terms with a prior take part. It fails on values too large to square.
//
// It follows Murty's method: solve with some weights held at zero, then hold the first
// that came out negative or free the first that would rise, until there is none.
func (e *equations) solve(from, priors Terms) (weights Terms, inverse matrix, ok bool) {
	var free [maxTerms]bool
	target := e.target
	for i, prior := range priors {
		free[i] = prior > 0
		target[i] += e.normal[i].dot(&from)
	}
	inverse, ok = e.invert(free)
	// No set of free weights comes twice, so only rounding could use up the tries.
	for partial, tries := inverse, 0; ok && tries < 1<<maxTerms; tries++ {
		for i := range weights {
			weights[i] = partial[i].dot(&target)
		}
		wrong := -1
		for i := maxTerms - 1; i >= 0; i-- {
			if weights[i] < 0 || priors[i] > 0 && !free[i] && target[i] > e.normal[i].dot(&weights) {
				wrong = i
			}
		}
		if wrong < 0 {
			return weights, inverse, true
		}
		free[wrong] = !free[wrong]
		partial, ok = e.invert(free)
	}
	return from, inverse, false
}

// invert returns the inverse of the normal matrix's free rows and columns, with zeros in the others.
func (e *equations) invert(free [maxTerms]bool) (inverse matrix, ok bool) {
	// The terms' sizes lie many powers of ten apart, so the matrix is scaled to a diagonal of ones.
	var scale Terms
	scaled := mat.NewSymDense(maxTerms, nil)
	for i := range scale {
		if free[i] {
			scale[i] = 1 / math.Sqrt(e.normal[i][i])
		}
		for j := range i {
			scaled.SetSym(i, j, e.normal[i][j]*scale[i]*scale[j])
		}
		scaled.SetSym(i, i, 1)
	}
	var factored mat.Cholesky
	if !factored.Factorize(scaled) || factored.InverseTo(scaled) != nil {
		return inverse, false
	}
	for i := range inverse {
		for j := range inverse {
			inverse[i][j] = scaled.At(i, j) * scale[i] * scale[j]
		}
	}
	return inverse, true
}
