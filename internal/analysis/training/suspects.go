package training

import (
	"maps"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
)

// leadTest looks for a run of steps in which one unit, a rank or a host, works longer than the others.
type leadTest struct {
	leads leads
	units int
	step  float64
	// noise is the standard deviation of a lead, and correlation that of its neighbours in time.
	noise, correlation float64
	// variety is the standard deviation of healthy units' speeds, where there are enough to tell.
	variety float64
	// odds is the accepted chance that noise alone gives a window.
	odds float64
	// long says that there are enough rows for a fault to return, or for some of them to be noisier than the rest.
	long   bool
	buffer []float32
}

// minLead is the share of a step within which healthy ranks differ.
const minLead = 0.02

// runOdds is the accepted chance that noise gives a window, in a run that is judged as a whole.
const runOdds = 0.01

// leadWindow is the rows in which a unit leads, and its median lead there.
type leadWindow struct {
	rowRange
	level float64
}

func (g *grid) newLeadTest(work matrix) *leadTest {
	t := &leadTest{leads: work.leads(), units: len(work), step: g.step, long: len(g.numbers) >= stretchRows/2, odds: stretchOdds}
	if g.short {
		t.odds = runOdds
	}
	t.noise = t.leads.jitter(1, 0.5)
	if far := t.leads.jitter(3, 0.5); t.noise > 0 && far > t.noise {
		// Changes over three rows have 1 + c + c² times the variance of those over one.
		// Nearer to 1 than 0.8, a few dozen steps cannot tell.
		t.correlation = min(math.Sqrt(far*far/(t.noise*t.noise)-0.75)-0.5, 0.8)
		t.noise /= math.Sqrt(1 - t.correlation)
	}
	if len(work) >= 16 {
		var levels, distances []float64
		for _, i := range sampleIndexes(len(work), 32) {
			level := median(t.leads.of(i, nil))
			for _, other := range levels {
				distances = append(distances, math.Abs(level-other))
			}
			levels = append(levels, level)
		}
		// The lower quartile holds even if half of them are slow.
		t.variety = deviationFrom(distances, 0.25)
	}
	return t
}

// slowRows returns the rows in which a unit is slow, or nil, and its clearest window.
// If there are many rows, those beside each window are searched again.
func (t *leadTest) slowRows(unit int) (slow []bool, main leadWindow) {
	t.buffer = t.leads.of(unit, t.buffer)
	main, ok := t.find(unit, rowRange{0, len(t.buffer) - 1})
	if !ok {
		return nil, main
	}
	slow = t.rowsOf(unit, main)
	beside := []rowRange{{0, main.first - 1}, {main.last + 1, len(slow) - 1}}
	for i := 0; t.long && i < min(len(beside), maxSearches); i++ {
		// A rank that is always a little slow must not blur the edges of a plain fault.
		if w, ok := t.find(unit, beside[i]); ok && (!t.faint(w) || t.faint(main)) {
			for row, is := range within(t.rowsOf(unit, w), w.rowRange) {
				slow[w.first+row] = slow[w.first+row] || is
			}
			beside = append(beside, rowRange{beside[i].first, w.first - 1}, rowRange{w.last + 1, beside[i].last})
		}
	}
	return slow, main
}

// faint reports whether a window's lead is so near the floor that its cost may be under it.
func (t *leadTest) faint(w leadWindow) bool { return w.level < 2*costFloor*t.step }

// maxSearches bounds the time spent on one unit. A fault with more windows than that is found as one that recurs.
const maxSearches = 16

// find returns a window among some rows of the leads in the buffer, if the unit's lead there both matters and is beyond chance.
func (t *leadTest) find(unit int, rows rowRange) (leadWindow, bool) {
	leads := within(t.buffer, rows)
	first, last := bestRun(leads, 0.015*t.step+t.noise/4, max(0.04*t.step, 2.5*t.noise))
	if last-first+1 < minRows {
		return leadWindow{}, false
	}
	level := median(leads[first : last+1])
	if level < minLead*t.step {
		return leadWindow{}, false
	}
	first, last = bestRun(leads, level/2, max(level/2, 1.5*t.noise))
	n := last - first + 1
	if n < minRows {
		return leadWindow{}, false
	}
	w := leadWindow{rowRange{first, last}.moved(rows.first), median(leads[first : last+1])}

	// Among many ranks and many places for a window, one is always ahead.
	chances := float64(t.units) * float64(len(t.buffer)) / float64(n)
	level = min(w.level, sum(leads[first:last+1])/float64(n))
	beyond := func(noise float64) bool {
		standardError := noise * math.Sqrt(varianceInflation(t.correlation, n)/float64(n))
		// Noise is drawn again in each stretch, and the ranks' speeds are not.
		return level >= max(math.Sqrt(2*math.Log(chances/t.odds))*standardError, math.Sqrt(2*math.Log(chances/runOdds))*t.variety)
	}
	// The window may be noisier than the other rows. That is measured last, since it is costly and few windows get this far.
	if w.level < minLead*t.step || !beyond(t.noise) || t.long && !beyond(t.leads.within(w.rowRange).jitter(1, 0.5)) {
		return leadWindow{}, false
	}
	return w, t.lasts(unit, t.buffer, w)
}

// lasts reports whether a window is a lasting lead, and not just stalls that happened to fall near each other.
func (t *leadTest) lasts(unit int, leads []float32, w leadWindow) bool {
	height := w.level / 2
	rate, seen := t.leads.othersRate(unit, height)
	if t.long {
		rateThen, _ := t.leads.within(w.rowRange).othersRate(unit, height)
		rate = max(rate, rateThen)
	}
	// If most ranks are slow together, their leads over the rest say nothing of stalls.
	chance := min(rate, 1/float64(t.units), 0.5)
	n := w.last - w.first + 1
	places := float64(t.units*len(leads)) / math.Sqrt(float64(n))
	odds := places * binomialTail(countAbove(leads[w.first:w.last+1], height), n, chance)
	// Where stalls are common, calling a few of them a straggler is the likelier mistake.
	return seen == 0 || odds < min(1e-4, t.odds) || odds < t.odds && seen <= minRows
}

// othersRate estimates how often other units lead by a height, and counts the times that it saw.
func (l leads) othersRate(unit int, height float64) (rate float64, seen int) {
	count, of := 0, 0
	var leads []float32
	for _, i := range sampleIndexes(len(l.values), 32) {
		if i != unit {
			leads = l.of(i, leads)
			count += countAbove(leads, height)
			of += len(leads)
		}
	}
	return (float64(count) + 0.5) / float64(of+1), count
}

func countAbove(values []float32, height float64) (count int) {
	for _, v := range values {
		if float64(v) >= height {
			count++
		}
	}
	return count
}

// rowsOf returns the rows in which a unit is slow. Usually those are its window's. If the fault comes and goes, and is far beyond
// the noise, they are the single rows that show it, within the window and outside it.
func (t *leadTest) rowsOf(unit int, w leadWindow) []bool {
	leads := t.leads.of(unit, nil)
	slow := make([]bool, len(t.leads.less))
	inside := leads[w.first : w.last+1]
	high := float64(stats.Quantile(slices.Clone(inside), 0.75))
	farBeyondNoise := high >= 8*t.leads.jitter(2, 0.25)
	comesAndGoes := farBeyondNoise && 4*countAbove(inside, high/4) <= 3*len(inside)
	rate, _ := t.leads.othersRate(unit, 0.7*high)
	alike := func(values []float32) int { return countAbove(values, 0.7*high) - countAbove(values, 1.5*high) }
	again := alike(leads) - alike(inside)
	recurs := farBeyondNoise && again >= 2 && binomialTail(again, len(leads)-len(inside), rate) < 0.005
	for row, lead := range leads {
		if w.first <= row && row <= w.last {
			slow[row] = !comesAndGoes || float64(lead) >= high/4
		} else {
			slow[row] = recurs && alike(leads[row:row+1]) == 1
		}
	}
	return slow
}

// markLasting marks the members of a stage that lead for a run of steps. It also tests whole hosts, whose ranks would hide each
// other by moving the median, and returns the slow members of each slow host.
func (g *grid) markLasting(s *stage) (hosts [][]*member) {
	whole := s.wholeWork()
	t := g.newLeadTest(whole)
	for i, m := range s.members {
		var w leadWindow
		m.slow, w = t.slowRows(i)
		if m.slow != nil && t.faint(w) {
			m.faintLead = w.level
		}
	}

	units := groupInOrder(s.members, func(m *member) string { return m.host })
	if len(units) < 2 || len(units) == len(s.members) {
		return nil
	}
	work := newMatrix(len(units), len(g.numbers))
	for i, unit := range units {
		for row, typical := range whole.of(unit).medians() {
			work[i][row] = float32(typical)
		}
	}
	t = g.newLeadTest(work)
	for i, unit := range units {
		rows, w := t.slowRows(i)
		if rows == nil || len(unit) < 2 || unit[0].host == "" {
			continue
		}
		levels := map[*member]float64{}
		for _, m := range unit {
			leads := make([]float32, 0, w.last-w.first+1)
			for row := w.first; row <= w.last; row++ {
				leads = append(leads, whole[m.index][row]-work[i][row]+t.leads.at(i, row))
			}
			levels[m] = float64(stats.Median(leads))
		}
		// If half of the host is slow, its median is half as slow.
		high := min(stats.Quantile(slices.Collect(maps.Values(levels)), 0.75), 2*w.level)
		// A rank that is far slower than its host has a fault of its own, and must not carry the others over the floor.
		slow := slices.DeleteFunc(slices.Clone(unit), func(m *member) bool { return levels[m] < high/2 || m.slow != nil && levels[m] > 2*high })
		if 2*len(slow) > len(unit) {
			for _, m := range slow {
				m.slow = slices.Clone(rows)
			}
			hosts = append(hosts, slow)
		}
	}
	return hosts
}

// of returns some members' part of a stage's matrix.
func (m matrix) of(members []*member) matrix {
	part := make(matrix, len(members))
	for i, member := range members {
		part[i] = m[member.index]
	}
	return part
}

// stallOwner is who a stall is attributed to: a member, or its whole pipeline if the stages' waits for each other are untraced.
type stallOwner struct {
	member   *member
	pipeline int
}

// owner returns a stall's owner, and the number of owners that stalls by chance would be spread over.
func (s stall) owner(ranks int) (stallOwner, float64) {
	if s.sharedInPipeline() {
		return stallOwner{pipeline: s.member.place.Pipeline}, float64(len(s.member.stage.members))
	}
	return stallOwner{member: s.member}, float64(ranks)
}

// ownShare is the share of the stalled time that one rank must have for the stalls to count as its own.
const ownShare = 0.8

// markIntermittent marks the stalls of the owners that have far more than their share of them.
func (g *grid) markIntermittent(stalls []stall, ranks int) {
	type event struct {
		owner stallOwner
		row   int
	}
	events := map[event]bool{}
	counts := map[stallOwner]int{}
	seconds := map[stallOwner]float64{}
	var all float64
	for _, st := range stalls {
		from, _ := st.owner(ranks)
		if e := (event{from, st.row}); !events[e] {
			events[e] = true
			counts[from]++
		}
		seconds[from] += st.seconds
		all += st.seconds
	}
	for _, st := range stalls {
		from, peers := st.owner(ranks)
		chance := peers * binomialTail(counts[from], len(events), 1/peers)
		beyondChance := chance < stretchOdds || g.short && (chance < 1e-4 || chance < 0.02 && seconds[from] >= ownShare*all)
		if counts[from] >= minRows && beyondChance {
			m := st.member
			// If the rank also has a faint lead that costs less than its stalls, that is dropped. Otherwise the stalls would be
			// taken for noise in that lead.
			if m.faintLead > 0 && m.faintLead*float64(countMarks(m.slow)) < seconds[from] {
				clear(m.slow)
			}
			m.faintLead = 0
			m.mark(st.row)
		}
	}
}
