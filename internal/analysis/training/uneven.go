package training

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/words"
)

// unevenBatches is what is measured of uneven work.
type unevenBatches struct {
	// busiest counts the ranks that had the most work in some row, and peers counts all that were compared.
	busiest, peers int
	unevenReason
}

// unevenReason is a sentence of evidence. Counted says that it rests on the sizes of the batches, and not on times alone.
type unevenReason struct {
	reason  string
	counted bool
}

// findUnevenWork finds batches that differ in size. A long batch makes both
// passes long, where a stall or noise lengthens one. The cost is each step's
// largest work less the mean.
func (g *grid) findUnevenWork() (sightings []sighting[unevenBatches]) {
	stages := g.compared()
	if len(stages) == 0 {
		return nil
	}
	excess := make([]float64, len(g.numbers))
	for _, s := range stages {
		work := s.batchWork()
		largest := work.largest()
		mean := work.mean()
		factor := g.bubbleFactor(s)
		for row := range excess {
			excess[row] = max(excess[row], factor*(largest[row]-mean[row]))
		}
	}
	add := func(r costlyRange, reason unevenReason) {
		g.stalls = slices.DeleteFunc(g.stalls, func(st stall) bool { return g.short || r.has(st.row) })
		measured := unevenBatches{unevenReason: reason}
		for _, s := range stages {
			measured.busiest += s.countBusiest(r.rowRange)
			measured.peers += len(s.members)
		}
		sightings = append(sightings, newSighting(g, r, g.charge(excess, r.rowRange), measured))
	}
	shareIn := func(rows rowRange) (float64, unevenReason) {
		part := g.slice(rows)
		return part.unevenShare(part.compared())
	}

	calmest := calmestRows(excess)
	if sum(excess) >= costFloor*g.total {
		shared, reason := g.unevenShare(stages)
		throughout := g.short
		if shared > 0 && !g.short {
			calmShare, _ := shareIn(calmest)
			throughout = calmShare > 0
		}
		if loss := shared * sum(excess); throughout && loss >= costFloor*g.total {
			first, last := busyRows(excess)
			add(costlyRange{rowRange{first, last}, loss, loss >= g.floor}, reason)
			return sightings
		}
	}
	if g.short {
		return nil
	}
	// Noise alone also makes one rank the busiest, so the fault lies where the excess is above that of the calmest rows.
	noise := sum(within(excess, calmest)) / float64(calmest.count())
	raised := make([]float64, len(excess))
	for row, e := range excess {
		raised[row] = e - noise
	}
	for _, r := range g.costlyRanges(raised, 1) {
		if share, reason := shareIn(r.rowRange); share > 0 {
			add(r, reason)
		}
	}
	return sightings
}

// calmestRows returns the tenth of the rows that has the smallest values. In a stretch that is 50 rows or more, enough for a correlation.
func calmestRows(values []float64) rowRange {
	size := max(1, len(values)/10)
	calmest := rowRange{0, size - 1}
	for r := calmest.moved(size); r.last < len(values); r = r.moved(size) {
		if sum(within(values, r)) < sum(within(values, calmest)) {
			calmest = r
		}
	}
	return calmest
}

// countBusiest counts the members that had the most work in one of some rows.
func (s *stage) countBusiest(rows rowRange) (count int) {
	work := s.wholeWork()
	largest := work.largest()
	for _, values := range work {
		for row := rows.first; row <= rows.last; row++ {
			if float64(values[row]) == largest[row] {
				count++
				break
			}
		}
	}
	return count
}

func (j *job) reportUnevenWork(g *grid, sightings []sighting[unevenBatches]) {
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.UnevenWork, e)
		f.Summary = fmt.Sprintf("Uneven batches cost %s.", price)
		f.Evidence = []string{fmt.Sprintf("Steps waited %s on average for their busiest rank, and %d of %s were the busiest at some time.",
			words.Seconds(e.cost/float64(e.rows())), e.measured.busiest, words.Count(e.measured.peers, "rank")), e.measured.reason}
		if e.rows() < len(g.numbers) && !g.short {
			f.Evidence = append(f.Evidence, fmt.Sprintf("That was in %s.", g.someSteps(e.rows(), e.extent())))
		}
		f.Advice = adviceOnBatches
		if !e.measured.counted {
			f.Summary = fmt.Sprintf("Ranks took unequal times from step to step, as with uneven batches, which cost %s.", price)
			f.AddFacts("Without token counts, that cannot be told from noise that slows a rank for a whole step.")
			f.Advice = "Compare the ranks' token counts, which `steplens run` or the attribute dl.tokens would give. " +
				"If they differ, " + words.LowerFirst(f.Advice)
			blameContention(&f, g.meanSignal(someOf(g.members()), signalCPUWait, e.extent()), e.cost/float64(e.rows()))
		}
		j.reportLoss(g, e.covered, f)
	}
}

const adviceOnBatches = "Pack or bucket sequences so that each rank gets the same work."

// wholeWork returns the stage's work, with the estimated work that is hidden in its waits. It must not be changed.
func (s *stage) wholeWork() matrix {
	if !slices.ContainsFunc(s.phases, func(p *phase) bool { return p.scale > 1 }) {
		return s.work
	}
	work := newMatrix(len(s.members), len(s.slowest))
	work.add(s.work)
	for _, p := range s.phases {
		for i := 0; p.scale > 1 && i < len(work); i++ {
			for row, v := range p.seconds[i] {
				work[i][row] += float32(p.scale-1) * v
			}
		}
	}
	return work
}

// batchWork returns the work that depends on the batch. That is wholeWork without the other parts of an RL step, and without what
// the hook has shown to be the job's code or the garbage collector. It must not be changed.
func (s *stage) batchWork() matrix {
	others := slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool {
		return !p.Role.InLoop() && (!p.hooked || !p.holdsCode() && p.Role != dialect.RoleGC)
	})
	if len(others) == 0 {
		return s.wholeWork()
	}
	work := newMatrix(len(s.members), len(s.slowest))
	work.add(s.wholeWork())
	for _, p := range others {
		for i := range work {
			for row, v := range p.seconds[i] {
				work[i][row] -= v
			}
		}
	}
	return work
}

// bubbleFactor is how much more a long batch delays a pipeline than one of its
// stages: while the pipeline fills and drains, the stages take turns.
func (g *grid) bubbleFactor(s *stage) float64 {
	for _, p := range s.phases {
		if p.Role == dialect.RoleForward {
			return 1 + float64(len(g.stages)-1)/p.Calls
		}
	}
	return 1
}

// unevenShare returns the share of the differences between peers that their batches cause, or zero, and the evidence.
func (g *grid) unevenShare(stages []*stage) (float64, unevenReason) {
	if len(stages) > 0 {
		if share, evidence, settled := g.unevenByCounts(stages[0]); settled {
			return share, unevenReason{evidence, true}
		}
	}
	share, evidence := g.unevenByTimes(stages)
	return share, unevenReason{reason: evidence}
}

// covariance adds up two series of fluctuations.
type covariance struct {
	xy, xx, yy, independent float64
	count                   int
}

func (c *covariance) add(x, y []float64, members int) {
	for i := range x {
		c.xy += x[i] * y[i]
		c.xx += x[i] * x[i]
		c.yy += y[i] * y[i]
	}
	c.count += len(x)
	// Peers share their median, and neighbouring changes share a row.
	c.independent += float64(len(x)) * (1 - 1/float64(members)) / 1.5
}

// correlation returns the correlation, and whether it is both strong and beyond chance.
func (c *covariance) correlation() (_ float64, ok bool) {
	r := c.xy / math.Sqrt(c.xx*c.yy)
	return r, r >= 0.35 && math.Atanh(min(r, 0.999))*math.Sqrt(c.independent) >= 3.5
}

// minUnevenDeviation is a share of a step. Batches that cost costFloor vary by twice as much even among a thousand ranks.
const minUnevenDeviation = 0.005

func (g *grid) unevenByTimes(stages []*stage) (share float64, evidence string) {
	var a, b []*phase
	var both covariance
	for _, s := range stages {
		members := sampleIndexes(len(s.members), 64)
		a, b = computePhases(s)
		if len(a) == 0 {
			return 0, ""
		}
		if len(b) == 0 {
			// With one span for both passes only the size of the spread can tell: that of noise is a few percent.
			if deviation := sumOf(a, members).leads().jitter(1, 0.25); deviation >= 0.06*g.step {
				return 1, fmt.Sprintf("From step to step %s varies by %s among peers, far more than noise does.",
					a[0].title(), words.Seconds(deviation))
			}
			return 0, ""
		}
		both.add(fluctuations(sumOf(a, members)), fluctuations(sumOf(b, members)), len(members))
	}
	// A host's jitter also moves both passes together, but by far too little to explain a loss.
	correlation, ok := both.correlation()
	if !ok || math.Sqrt((both.xx+both.yy)/float64(both.count)) < minUnevenDeviation*g.step {
		return 0, ""
	}
	return math.Sqrt(correlation), fmt.Sprintf("A rank's %s and %s rise and fall together (correlation %.2f), "+
		"as they do with the length of sequences.",
		a[0].title(), b[0].title(), correlation)
}

// computePhases returns the forward and the backward phases, or else the two longest that are a fair part of the work.
func computePhases(s *stage) (a, b []*phase) {
	totals := map[*phase]float64{}
	var candidates []*phase
	for _, p := range s.phases {
		if p.Role != dialect.RoleData && !p.Role.InLoop() {
			totals[p] = sum(p.seconds.mean())
			candidates = append(candidates, p)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *phase) int { return cmp.Compare(totals[b], totals[a]) })
	for _, p := range candidates {
		switch p.Role {
		case dialect.RoleForward:
			a = append(a, p)
		case dialect.RoleBackward:
			b = append(b, p)
		}
	}
	switch {
	case len(a) > 0:
		return a, b
	case len(candidates) > 1 && candidates[0].Role != dialect.RolePasses && totals[candidates[1]] >= totals[candidates[0]]/4:
		return candidates[:1], candidates[1:2]
	}
	return candidates[:min(1, len(candidates))], nil
}

func sumOf(phases []*phase, members []int) matrix {
	total := newMatrix(len(members), len(phases[0].seconds[0]))
	for _, p := range phases {
		for at, i := range members {
			for row, v := range p.seconds[i] {
				total[at][row] += v
			}
		}
	}
	return total
}

// fluctuations returns the changes from row to row in each member's distance
// from its peers, which leaves out lasting differences of speed. The largest
// are clipped, so that a few hiccups of a host make no correlation.
func fluctuations(m matrix) []float64 {
	typical := m.medians()
	rows := sampleIndexes(len(typical)-1, 512)
	changes, sizes := make([]float64, 0, len(m)*len(rows)), make([]float64, 0, len(m)*len(rows))
	for _, values := range m {
		for _, row := range rows {
			change := float64(values[row+1]-values[row]) - (typical[row+1] - typical[row])
			changes = append(changes, change)
			sizes = append(sizes, math.Abs(change))
		}
	}
	limit := stats.Quantile(sizes, 0.9)
	for i, change := range changes {
		changes[i] = min(max(change, -limit), limit)
	}
	return changes
}

// busyRows returns all the rows, but for a long stretch at either end in which the values are far smaller.
func busyRows(values []float64) (first, last int) {
	high := stats.Quantile(slices.Clone(values), 0.85)
	first, last = bestRun(values, high/4, high/4)
	if last < first {
		return 0, len(values) - 1
	}
	inside := median(values[first : last+1])
	quiet := func(part []float64) bool { return len(part) >= 5 && median(part) < inside/3 }
	if !quiet(values[:first]) {
		first = 0
	}
	if !quiet(values[last+1:]) {
		last = len(values) - 1
	}
	return first, last
}

// unevenByCounts returns the share of the differences between peers that their counts of work explain, and the evidence. Settled
// says that the counts decide the question. Equal counts of tokens do, while equal counts of anything else do not, since samples
// may differ in their cost.
func (g *grid) unevenByCounts(s *stage) (share float64, evidence string, settled bool) {
	indexes := sampleIndexes(len(s.members), 64)
	var members []*member
	for _, i := range indexes {
		members = append(members, s.members[i])
	}
	forward, backward := computePhases(s)
	for _, measure := range workMeasures {
		counts := g.counts(members, measure.signal, g.allRows())
		if counts == nil || len(forward) == 0 {
			continue
		}
		var both covariance
		both.add(fluctuations(counts), fluctuations(sumOf(slices.Concat(forward, backward), indexes)), len(members))
		if correlation, ok := both.correlation(); ok {
			rows := float64(len(g.numbers))
			return correlation, fmt.Sprintf("A step's fullest rank had %s %s on average, and the mean rank %s. "+
				"Their times follow those counts (correlation %.2f).",
				words.Number(int64(sum(counts.largest())/rows)), measure.noun, words.Number(int64(sum(counts.mean())/rows)), correlation), true
		}
		return 0, "", measure.signal == signalTokens && sum(counts.largest()) <= (1+minLead)*sum(counts.mean())
	}
	return 0, "", false
}

// unexplainedImbalance returns the seconds a step that times alone would charge to uneven work, if equal token counts have ruled
// that out. Otherwise it returns zero. It looks only at the last stretch, since it is only for a hint.
func (g *grid) unexplainedImbalance() float64 {
	recent := g.slice(rowRange{max(0, len(g.numbers)-stretchRows), len(g.numbers) - 1})
	stages := recent.compared()
	if len(stages) == 0 {
		return 0
	}
	if share, _, settled := recent.unevenByCounts(stages[0]); !settled || share > 0 {
		return 0
	}
	work := stages[0].batchWork()
	share, _ := recent.unevenByTimes(stages)
	if excess := share * (sum(work.largest()) - sum(work.mean())); excess >= costFloor*recent.total {
		return excess / float64(len(recent.numbers))
	}
	return 0
}
