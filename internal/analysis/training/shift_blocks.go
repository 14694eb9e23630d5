package training

import (
	"math"
	"slices"
)

// One fit to a whole run finds one rise, and only a large one. A long run is therefore also
// searched in blocks of rows: for jumps over the level just before, which slow drift does not
// make, and for spells that are further above the run's usual level than drift reaches.

const (
	// A block is long enough for its median to vary by blockError of the level, a fifth of minRise.
	blockError = 0.01
	// A block is also a fiftieth of the rows of a stretch, and a hundredth of its time.
	minBlockRows, minBlockSeconds = stretchRows / 50, stretchSeconds / 100
	// edgeBlocks in a row begin or end a rise, so that one odd block does neither.
	edgeBlocks = 3
	// A jump is measured against the referenceBlocks before it. It must also stand above the pastBlocks before it, or it is only
	// the end of a fast spell.
	referenceBlocks, pastBlocks = 50, 500
	// minJump is a little under minRise, since a few blocks measure a rise only roughly.
	minJump = 0.04
	// beyondDrift is a rise that the swing between day and night, taken to be 3% either way, does not explain.
	beyondDrift = 0.1
	// minBlockZ is in standard errors of a mean. The best of a month's blocks reaches over 5 by
	// chance, and the medians that are compared vary up to half as much again as means.
	minBlockZ = 8
	// maxNesting bounds the search for jumps within jumps, each of which reads its blocks again.
	maxNesting = 8
)

// eachShift calls take for each rise in a series, with the least cost that it must have. A rise comes after those within it. If
// take charges for a rise, it must remove that from the series and return true.
func (g *grid) eachShift(series []float64, take func(s shift, floor float64) bool) {
	var b *blocks
	if g.total > g.stretchLength() {
		b = g.cutBlocks(series, take)
		b.findJumps(0, len(b.levels), 0)
	}
	s, ok := findShift(series)
	taken := ok && take(s, costFloor*g.total)
	if b != nil {
		if taken {
			b.measure(0, len(b.levels))
		}
		b.findHighSpells()
	}
}

// blocks is a series cut into blocks of rows, with the median of each.
type blocks struct {
	series []float64
	// starts has each block's first row, and then the number of rows. Levels has the blocks' medians.
	starts []int
	levels []float64
	floor  float64
	take   func(shift, float64) bool
}

func (g *grid) cutBlocks(series []float64, take func(shift, float64) bool) *blocks {
	var changes []float64
	for _, row := range sampleIndexes(len(series)-1, 2048) {
		if level := series[row] + series[row+1]; level > 0 {
			changes = append(changes, 2*math.Abs(series[row+1]-series[row])/level)
		}
	}
	rows := float64(minBlockRows)
	if len(changes) > 0 {
		// The median of n normal values varies by 1.25 deviations over the root of n.
		rows = max(rows, math.Pow(1.25*deviationFrom(changes, 0.5)/blockError, 2))
	}
	b := &blocks{series: series, starts: []int{0}, floor: g.floor, take: take}
	for row := range series {
		block := rowRange{b.starts[len(b.starts)-1], row}
		if float64(block.count()) >= rows && g.seconds(block) >= minBlockSeconds {
			b.starts = append(b.starts, row+1)
		}
	}
	// The last block takes the rest.
	b.starts = append(b.starts[:max(1, len(b.starts)-1)], len(series))
	b.levels = make([]float64, len(b.starts)-1)
	b.measure(0, len(b.levels))
	return b
}

// rows returns the rows of a half-open range of blocks, which may reach beyond either end.
func (b *blocks) rows(from, to int) rowRange {
	return rowRange{b.starts[max(from, 0)], b.starts[min(to, len(b.levels))] - 1}
}

func (b *blocks) measure(from, to int) {
	for i := max(from, 0); i < min(to, len(b.levels)); i++ {
		b.levels[i] = median(within(b.series, b.rows(i, i+1)))
	}
}

// findJumps offers the sudden rises in the blocks from one up to another.
func (b *blocks) findJumps(from, to, depth int) {
	afterJump := from
	for at := from + edgeBlocks; at+edgeBlocks <= to; at++ {
		before := b.levels[at-edgeBlocks : at]
		after := slices.Min(b.levels[at : at+edgeBlocks])
		if after < (1+minJump)*slices.Min(before) || after < (1+minJump)*median(before) {
			continue
		}
		since := max(afterJump, at-referenceBlocks)
		base := median(b.levels[since:at])
		if !(base > 0) || after < (1+minJump)*base || after < (1+minJump/2)*median(b.levels[max(from, at-pastBlocks):at]) {
			continue
		}
		end := b.endOfJump(at, to, base)
		if depth < maxNesting {
			// The first block may hold the edge.
			b.findJumps(at+1, end, depth+1)
		}
		// Small jumps are offered too, since several near each other may reach the floor.
		b.offer(at, end, shift{reference: b.rows(since, at), jump: true}, b.floor/4)
		afterJump, at = end, end+edgeBlocks-1
	}
}

// endOfJump returns the first block in which a series is back at its base, or has dropped to within drift of it.
func (b *blocks) endOfJump(at, to int, base float64) int {
	for end := at + edgeBlocks; end+edgeBlocks <= to; end++ {
		after := slices.Max(b.levels[end : end+edgeBlocks])
		if after < (1+minJump/2)*base || after < (1+minDrift)*base && after < median(b.levels[end-edgeBlocks:end])-minJump*base {
			return end
		}
	}
	return to
}

// findHighSpells offers the spells that came on too slowly to be a jump, or were there from the start.
func (b *blocks) findHighSpells() {
	usual := median(b.levels)
	for from := 0; usual > 0 && from < len(b.levels); from++ {
		to, high := from, 0
		for ; to < len(b.levels); to++ {
			// A spell goes on through a dip of fewer than edgeBlocks.
			if ahead := b.levels[to:min(to+edgeBlocks, len(b.levels))]; ahead[0] < (1+minRise)*usual &&
				(to == from || slices.Max(ahead) < (1+minRise)*usual) {
				break
			}
			if b.levels[to] >= (1+beyondDrift)*usual {
				high++
			}
		}
		// Among thousands of blocks that wander, a few are always high.
		if high >= edgeBlocks && 4*high >= to-from {
			if reference, ok := b.usualRowsNear(from, to, usual); ok {
				b.offer(from, to, shift{reference: reference}, b.floor)
			}
		}
		from = to
	}
}

// usualRowsNear returns the nearest rows before a spell that are at the usual level, or else the nearest after it.
func (b *blocks) usualRowsNear(from, to int, usual float64) (rowRange, bool) {
	isUsual := func(first, end int) bool {
		return end-first >= edgeBlocks && median(b.levels[first:end]) <= (1+blockError)*usual
	}
	for end := from; end > 0; end -= referenceBlocks {
		if first := max(0, end-referenceBlocks); isUsual(first, end) {
			return b.rows(first, end), true
		}
	}
	for first := to; first < len(b.levels); first += referenceBlocks {
		if end := min(len(b.levels), first+referenceBlocks); isUsual(first, end) {
			return b.rows(first, end), true
		}
	}
	return rowRange{}, false
}

// offer fits the edges of a rise in some blocks row by row, and offers it if it matters and is beyond chance.
func (b *blocks) offer(from, to int, s shift, floor float64) {
	s.rowRange = b.rows(from, to)
	base := s.before(b.series)
	edge := func(near rowRange, inside []float64) rowRange {
		half := (median(inside) - base) / 2
		first, last := bestRun(within(b.series, near), base+half, half)
		return rowRange{first, last}.moved(near.first)
	}
	if r := edge(b.rows(from-1, from+edgeBlocks), b.levels[from:from+edgeBlocks]); from > 0 && r.count() > 0 {
		s.first = r.first
	}
	if r := edge(b.rows(to-edgeBlocks, to+1), b.levels[to-edgeBlocks:to]); to < len(b.levels) && r.count() > 0 {
		s.last = r.last
	}
	if s.reference.first < s.first {
		s.reference.last = min(s.reference.last, s.first-1)
	}
	if s.count() < minPassing {
		return
	}

	// Blocks are sized for the noise of the whole run, and a part of it may have far more.
	rise := s.rise(b.series)
	noise, variance := describeLevel(within(b.series, s.reference), base)
	_, varianceInside := describeLevel(within(b.series, s.rowRange), base+rise)
	s.noise, s.z = noise, rise/math.Sqrt(variance+varianceInside)
	if rise >= minRise*base && s.z >= minBlockZ && b.take(s, floor) {
		b.measure(from-1, to+1)
	}
}

// describeLevel returns the standard deviation of values around a level, and the variance of their mean.
func describeLevel(values []float64, level float64) (noise, variance float64) {
	residuals := make([]float64, len(values))
	for i, v := range values {
		residuals[i] = v - level
	}
	noise, correlation := describeResiduals(residuals)
	return noise, noise * noise * varianceInflation(correlation, len(values)) / float64(len(values))
}
