package training

import (
	"math"
	"slices"

	"github.com/steplens/steplens/internal/stats"
)

// leadTest looks for a run of steps in which one unit, a rank or a host, works longer than the others.
type leadTest struct {
	leads matrix
	step  float64
	// noise is the standard deviation of a lead, and correlation that of its neighbours in time.
	noise, correlation float64
	// variety is the standard deviation of healthy units' speeds, where there are enough to tell.
	variety float64
}

// window is the rows, first and last, in which a unit leads, and its median lead.
type window struct {
	first, last int
	level       float64
}

func newLeadTest(work matrix, step float64) *leadTest {
	t := &leadTest{leads: work.leads(), step: step}
	t.noise = t.leads.jitter(1, 0.5)
	if far := t.leads.jitter(3, 0.5); t.noise > 0 && far > t.noise {
		// Changes over three rows have 1 + c + c² times the variance of those over one.
		// Nearer to 1 than 0.8, a few dozen steps cannot tell.
		t.correlation = min(math.Sqrt(far*far/(t.noise*t.noise)-0.75)-0.5, 0.8)
		t.noise /= math.Sqrt(1 - t.correlation)
	}
	if len(work) >= 16 {
		var levels, distances []float64
		for _, i := range spread(len(work), 32) {
			level := median(t.leads[i])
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

// find returns a unit's window, if its lead there both matters and is beyond chance.
func (t *leadTest) find(unit int) (window, bool) {
	leads := t.leads[unit]
	first, last := bestRun(leads, 0.015*t.step+t.noise/4, max(0.04*t.step, 2.5*t.noise))
	if last-first+1 < fewestRows {
		return window{}, false
	}
	level := median(leads[first : last+1])
	if level < 0.02*t.step {
		return window{}, false
	}
	first, last = bestRun(leads, level/2, max(level/2, 1.5*t.noise))
	n := last - first + 1
	if n < fewestRows {
		return window{}, false
	}
	w := window{first, last, median(leads[first : last+1])}

	// Among many ranks and many places for a window, one is always ahead.
	chances := float64(len(t.leads)) * float64(len(leads)) / float64(n)
	standardError := max(t.noise*math.Sqrt(varianceInflation(t.correlation, n)/float64(n)), t.variety)
	if w.level < costFloor*t.step || w.level < math.Sqrt(2*math.Log(100*chances))*standardError {
		return window{}, false
	}
	return w, t.lasts(unit, w)
}

// lasts reports whether a window is more than stalls that happened to fall near each other.
func (t *leadTest) lasts(unit int, w window) bool {
	height := float32(w.level / 2)
	above := func(values []float32) (count int) {
		for _, v := range values {
			if v >= height {
				count++
			}
		}
		return count
	}
	others, of := 0, 0
	for _, i := range spread(len(t.leads), 32) {
		if i != unit {
			others, of = others+above(t.leads[i]), of+len(t.leads[i])
		}
	}
	// If most ranks are slow together, their leads over the rest say nothing of stalls.
	chance := min((float64(others)+0.5)/float64(of), 1/float64(len(t.leads)), 0.5)
	n := w.last - w.first + 1
	places := float64(len(t.leads)*len(t.leads[unit])) / math.Sqrt(float64(n))
	return places*binomialTail(above(t.leads[unit][w.first:w.last+1]), n, chance) < 0.01 || others == 0
}

// markLasting marks the members of a stage that lead for a run of steps, and
// returns those that do so as a host: its ranks would hide each other.
func (g *grid) markLasting(s *stage) (hosts [][]*member) {
	t := newLeadTest(s.work, g.step)
	for i, m := range s.members {
		if w, ok := t.find(i); ok {
			m.markWindow(w)
		}
	}

	var units [][]*member
	indexes := map[string]int{}
	for _, m := range s.members {
		if _, ok := indexes[m.host]; !ok {
			indexes[m.host], units = len(units), append(units, nil)
		}
		units[indexes[m.host]] = append(units[indexes[m.host]], m)
	}
	if len(units) < 2 || len(units) == len(s.members) {
		return nil
	}
	work := newMatrix(len(units), len(g.numbers))
	for i, unit := range units {
		for row, typical := range s.workOf(unit).typical(nil) {
			work[i][row] = float32(typical)
		}
	}
	t = newLeadTest(work, g.step)
	for i, unit := range units {
		w, ok := t.find(i)
		if !ok || len(unit) < 2 || unit[0].host == "" {
			continue
		}
		slow := slices.DeleteFunc(slices.Clone(unit), func(m *member) bool {
			leads := make([]float32, 0, w.last-w.first+1)
			for row := w.first; row <= w.last; row++ {
				leads = append(leads, s.work[m.index][row]-work[i][row]+t.leads[i][row])
			}
			return float64(stats.Median(leads)) < w.level/2
		})
		if 2*len(slow) > len(unit) {
			for _, m := range slow {
				m.slow = nil
				m.markWindow(w)
			}
			hosts = append(hosts, slow)
		}
	}
	return hosts
}

func (s *stage) workOf(members []*member) matrix {
	work := make(matrix, len(members))
	for i, m := range members {
		work[i] = s.work[m.index]
	}
	return work
}

func (m *member) markWindow(w window) {
	for row := w.first; row <= w.last; row++ {
		m.mark(row)
	}
}

// markIntermittent marks the stalls of the members that have far more than
// their share, and of those already marked, if they stall again and again.
func markIntermittent(s *stage, stalls []stall) {
	counts, seconds := map[*member]int{}, map[*member]float64{}
	var all float64
	for _, st := range stalls {
		counts[st.member]++
		seconds[st.member] += st.seconds
		all += st.seconds
	}
	peers := float64(len(s.members))
	for _, st := range stalls {
		m := st.member
		chance := peers * binomialTail(counts[m], len(stalls), 1/peers)
		if counts[m] >= fewestRows && (chance < 1e-4 || chance < 0.02 && seconds[m] >= 0.8*all) {
			m.mark(st.row)
		}
	}
}
