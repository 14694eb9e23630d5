package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// shift is a rise in a series: to a higher level in a run of rows, or steadily from a row on.
type shift struct {
	rowRange
	// reference is the rows that give the level to compare with. A steady rise has none.
	reference rowRange
	// jump says that a search in blocks found it to be sudden.
	jump    bool
	gradual bool
	// noise is the standard deviation around the fit, and z the rise in standard errors.
	noise, z float64
}

const (
	// minBefore rows give a level to compare with.
	minBefore = 4
	// A rise must last this many rows, and more if it ends again: machines have short bad spells.
	minLasting, minPassing = 5, 8
	// minRise and minDrift are shares of the earlier level. Healthy jobs drift by some 3% as they warm.
	minRise, minDrift = 0.05, 0.07
	minZ              = 4
)

// before returns a series' level before the shift. A steady rise may begin in the first row, so its level comes from the fitted
// line.
func (s shift) before(series []float64) float64 {
	if !s.gradual {
		return median(within(series, s.reference))
	}
	smooth := despike(series)
	return fitRampFrom(s.first, smooth, sum(smooth)/float64(len(smooth))).base
}

// baseline is the rows to compare with. For a steady rise they are those up to its start, and at least a few.
func (s shift) baseline() rowRange {
	if s.gradual {
		return rowRange{0, max(s.first, minBefore-1)}
	}
	return s.reference
}

// rise is how far a series' median in the shift's rows is above its earlier one.
func (s shift) rise(series []float64) float64 {
	return median(series[s.first:s.last+1]) - s.before(series)
}

// excess sums how far each of the shift's rows is above the earlier level. For a jump it counts at most the jump's own height,
// since further rises within it are other shifts.
func (s shift) excess(series []float64) float64 {
	excess := sum(within(series, s.rowRange)) - s.before(series)*float64(s.count())
	if s.jump {
		return min(excess, s.rise(series)*float64(s.count()))
	}
	return excess
}

// levels returns before and rise for the series that reduce makes of a matrix. It reads only the rows that it needs.
func (s shift) levels(m matrix, reduce func(matrix) []float64) (before, rise float64) {
	if s.gradual {
		series := reduce(m)
		return s.before(series), s.rise(series)
	}
	before = median(reduce(m.within(s.reference)))
	return before, median(reduce(m.within(s.rowRange))) - before
}

// removeFrom takes the shift out of a series, so that it is neither found nor charged again.
// A jump is only subtracted, so that other rises within it can still be found.
func (s shift) removeFrom(series []float64) {
	before, rise := s.before(series), s.rise(series)
	for row := s.first; row <= s.last; row++ {
		if s.jump {
			series[row] -= rise
		} else {
			series[row] = before
		}
	}
}

// findShift fits a change of level and a steady rise, and returns the better if it matters and is beyond chance.
func findShift(series []float64) (shift, bool) {
	if len(series) < minBefore+minLasting {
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

// maxEdges bounds the search for edges, which are then refitted row by row.
const maxEdges = 128

// fitLevel finds the run of rows that stands highest above the rows before it. Misfit is the sum of the absolute
// residuals, and ok says that the rise matters and is beyond chance. Smooth is the series without its spikes.
func fitLevel(series, smooth []float64) (s shift, misfit float64, ok bool) {
	n := len(series)
	sums := make([]float64, n+1)
	for i, v := range smooth {
		sums[i+1] = sums[i] + v
	}
	edges := append(sampleIndexes(n, maxEdges), n)
	var best float64
	for i, from := range edges {
		for _, to := range edges[i+1:] {
			if inside := float64(to - from); from >= minBefore && inside >= minLasting {
				rise := (sums[to]-sums[from])/inside - sums[from]/float64(from)
				if score := rise * math.Sqrt(inside*float64(from)/float64(to)); score > best {
					best = score
					s = shift{rowRange: rowRange{from, to - 1}, reference: rowRange{0, from - 1}}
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
	first, last := bestRun(series[minBefore:], base+rise/2, rise/2)
	s.first, s.last = first+minBefore, last+minBefore
	s.reference.last = s.first - 1
	if rest := series[s.last+1:]; len(rest) > 0 && (len(rest) < minRows || median(rest) > base+rise/3) {
		s.last = n - 1
	}
	inside := s.last - s.first + 1
	if last < first || inside < minLasting || inside < minPassing && s.last < n-1 {
		return s, 0, false
	}
	base, rise = s.before(series), s.rise(series)
	residuals := make([]float64, n)
	for i, v := range series {
		residuals[i] = v - base
		if s.has(i) {
			residuals[i] -= rise
		}
	}
	misfit = sumAbs(residuals)
	noise, correlation := describeResiduals(residuals[:s.last+1])
	variance := varianceInflation(correlation, s.first)/float64(s.first) + varianceInflation(correlation, inside)/float64(inside)
	s.noise, s.z = noise, rise/(noise*math.Sqrt(variance))
	return s, misfit, rise >= minRise*base && s.z >= minZ
}

// fitRamp is fitLevel for a steady rise from some row to the end.
func fitRamp(series, smooth []float64) (s shift, misfit float64, ok bool) {
	n := len(series)
	var best ramp
	mean := sum(smooth) / float64(n)
	for _, from := range sampleIndexes(n-minPassing, maxEdges/2) {
		if r := fitRampFrom(from, smooth, mean); r.slope > 0 && r.explained() > best.explained() {
			best = r
			s = shift{rowRange: rowRange{from, n - 1}, gradual: true}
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
	return s, misfit, best.slope*float64(s.last-s.first) >= minDrift*best.base && s.z >= minZ
}

// ramp is the least-squares line against the number of rows since some row.
type ramp struct{ base, slope, leverage float64 }

func (r ramp) explained() float64 { return r.slope * r.slope * r.leverage }

func fitRampFrom(from int, series []float64, mean float64) ramp {
	n, m := float64(len(series)), float64(len(series)-1-from)
	x := m * (m + 1) / 2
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
		squares += r * r
		products += r * previous
		previous = r
	}
	if squares == 0 {
		return 0, 0
	}
	return math.Sqrt(squares / float64(len(residuals))), min(max(products/squares, 0), 0.8)
}
