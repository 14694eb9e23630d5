package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// shift is a rise in a series: to a higher level in a run of rows, or steadily from a row on.
type shift struct {
	first, last int
	gradual     bool
	// noise is the standard deviation around the fit, and z the rise in standard errors.
	noise, z float64
}

const (
	// fewestBefore rows give a level to compare with.
	fewestBefore = 4
	// A rise must last this many rows, and more if it ends again: machines have short bad spells.
	fewestLasting, fewestPassing = 5, 8
	// leastRise and leastDrift are shares of the earlier level. Healthy jobs drift by some 3% as they warm.
	leastRise, leastDrift = 0.05, 0.07
	leastZ                = 4
)

// before is a series' earlier level. A steady rise may begin at once, so its level is fitted.
func (s shift) before(series []float64) float64 {
	if !s.gradual {
		return median(series[:s.first])
	}
	return fitRampFrom(s.first, despike(series)).base
}

// rise is how far a series' median in the shift's rows is above its earlier one.
func (s shift) rise(series []float64) float64 {
	return median(series[s.first:s.last+1]) - s.before(series)
}

// excess sums each of the shift's rows over the earlier median.
func (s shift) excess(series []float64) float64 {
	return sum(series[s.first:s.last+1]) - s.before(series)*float64(s.last-s.first+1)
}

// findShift fits a change of level and a steady rise, and returns the better if it matters and is beyond chance.
func findShift(series []float64) (shift, bool) {
	if len(series) < fewestBefore+fewestLasting {
		return shift{}, false
	}
	smooth := despike(series)
	level, levelMisfit, levelOK := fitLevel(series, smooth)
	gradual, rampMisfit, rampOK := fitRamp(series, smooth)
	if rampOK && (!levelOK || rampMisfit < 0.8*levelMisfit) {
		return gradual, true
	}
	return level, levelOK
}

// despike takes running medians of five.
func despike(series []float64) []float64 {
	smooth := make([]float64, len(series))
	var near [5]float64
	for i := range series {
		copy(near[:], series[min(max(i-2, 0), len(series)-len(near)):])
		smooth[i] = stats.Median(near[:])
	}
	return smooth
}

// mostEdges bounds the search for edges, which are then refitted row by row.
const mostEdges = 128

func fitLevel(series, smooth []float64) (s shift, misfit float64, ok bool) {
	n := len(series)
	sums := make([]float64, n+1)
	for i, v := range smooth {
		sums[i+1] = sums[i] + v
	}
	edges := append(spread(n, mostEdges), n)
	var best float64
	for i, from := range edges {
		for _, to := range edges[i+1:] {
			if inside := float64(to - from); from >= fewestBefore && inside >= fewestLasting {
				rise := (sums[to]-sums[from])/inside - sums[from]/float64(from)
				if score := rise * math.Sqrt(inside*float64(from)/float64(to)); score > best {
					best, s = score, shift{first: from, last: to - 1}
				}
			}
		}
	}
	if best == 0 {
		return s, 0, false
	}
	base, rise := s.before(series), s.rise(series)
	if !(rise > 0) {
		return s, 0, false
	}
	// The first rows may be slow from warming up, and are no part of a later rise.
	first, last := bestRun(series[fewestBefore:], base+rise/2, rise/2)
	s.first, s.last = first+fewestBefore, last+fewestBefore
	if rest := series[s.last+1:]; len(rest) > 0 && (len(rest) < fewestRows || median(rest) > base+rise/3) {
		s.last = n - 1
	}
	inside := s.last - s.first + 1
	if last < first || inside < fewestLasting || inside < fewestPassing && s.last < n-1 {
		return s, 0, false
	}
	base, rise = s.before(series), s.rise(series)
	residuals := make([]float64, n)
	for i, v := range series {
		if residuals[i] = v - base; s.first <= i && i <= s.last {
			residuals[i] -= rise
		}
	}
	misfit = sumAbs(residuals)
	noise, correlation := describeResiduals(residuals[:s.last+1])
	variance := varianceInflation(correlation, s.first)/float64(s.first) + varianceInflation(correlation, inside)/float64(inside)
	s.noise, s.z = noise, rise/(noise*math.Sqrt(variance))
	return s, misfit, rise >= leastRise*base && s.z >= leastZ
}

func fitRamp(series, smooth []float64) (s shift, misfit float64, ok bool) {
	n := len(series)
	var best ramp
	for _, from := range spread(n-fewestPassing, mostEdges/2) {
		if r := fitRampFrom(from, smooth); r.slope > 0 && r.explained() > best.explained() {
			best, s = r, shift{first: from, last: n - 1, gradual: true}
		}
	}
	if best.slope == 0 {
		return s, 0, false
	}
	residuals := make([]float64, n)
	for i, v := range series {
		residuals[i] = v - best.base - best.slope*float64(max(0, i-s.first))
	}
	misfit = sumAbs(residuals)
	noise, correlation := describeResiduals(residuals)
	s.noise, s.z = noise, best.slope/(noise*math.Sqrt(varianceInflation(correlation, n)/best.leverage))
	return s, misfit, best.slope*float64(s.last-s.first) >= leastDrift*best.base && s.z >= leastZ
}

// ramp is the least-squares line against the number of rows since some row.
type ramp struct{ base, slope, leverage float64 }

func (r ramp) explained() float64 { return r.slope * r.slope * r.leverage }

func fitRampFrom(from int, series []float64) ramp {
	n, m := float64(len(series)), float64(len(series)-1-from)
	mean, x := sum(series)/n, m*(m+1)/2
	var xy float64
	for i, v := range series[from:] {
		xy += float64(i) * (v - mean)
	}
	leverage := m*(m+1)*(2*m+1)/6 - x*x/n
	return ramp{mean - xy/leverage*x/n, xy / leverage, leverage}
}

func sumAbs(values []float64) (total float64) {
	for _, v := range values {
		total += math.Abs(v)
	}
	return total
}

// describeResiduals returns their standard deviation and autocorrelation, with spikes clipped.
func describeResiduals(residuals []float64) (noise, correlation float64) {
	sizes := slices.Clone(residuals)
	for i, r := range sizes {
		sizes[i] = math.Abs(r)
	}
	limit := 4.5 * stats.Median(sizes) // Three standard deviations.
	var squares, products, previous float64
	for _, r := range residuals {
		r = min(max(r, -limit), limit)
		squares, products, previous = squares+r*r, products+r*previous, r
	}
	if squares == 0 {
		return 0, 0
	}
	return math.Sqrt(squares / float64(len(residuals))), min(max(products/squares, 0), 0.8)
}
