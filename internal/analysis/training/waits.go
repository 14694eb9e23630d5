package training

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/reduce/steps"
)

// sortOutWaits divides a stage's columns into waits and work. Names are only a
// prior: on a GPU a collective's span just launches it, and the wait shows in
// whichever span next reads a result.
func (g *grid) sortOutWaits(s *stage, columns []*phase) {
	// Between the passes of a pipeline, up to the last, a stage waits for its neighbours.
	betweenPasses := func(c *phase) bool { return c.HoldsPasses && (len(g.stages) > 1 || s.members[0].place.Stages > 1) }
	for _, c := range columns {
		for _, pass := range columns {
			if betweenPasses(c) && pass.Role.IsPass() {
				c.Ends = max(c.Ends, pass.Ends+1e-9)
			}
		}
	}
	slices.SortStableFunc(columns, func(a, b *phase) int { return cmp.Compare(a.Ends, b.Ends) })
	waits := make([]bool, len(columns))
	for i, c := range columns {
		waits[i] = c.Role.Waits() || betweenPasses(c)
	}
	if len(s.members) > 1 && len(g.numbers) >= fewestRows && len(columns) > 1 {
		falls := g.learnWaits(columns, waits)
		g.learnFromOffsets(columns, waits, falls)
	}

	for i, c := range columns {
		list := &s.phases
		if waits[i] {
			list = &s.waits
		}
		if same := named(*list, c.Name); same != nil {
			same.seconds.add(c.seconds)
		} else {
			*list = append(*list, c)
		}
	}
	for _, p := range s.phases {
		if wait := named(s.waits, p.Name); wait != nil && !wait.Earlier && p.Calls >= 1.5 {
			p.scale = p.Calls / (p.Calls - 1)
		}
	}
}

func named(phases []*phase, name string) *phase {
	if i := slices.IndexFunc(phases, func(p *phase) bool { return p.Name == name }); i >= 0 {
		return phases[i]
	}
	return nil
}

// learnWaits marks the columns across which peers fall into step, and returns
// each column's fall as a multiple of the least that counts. Ranks leave a collective together, so the time from the
// end of a wait to its end in the next step is the same on all; work only
// scatters them. This needs no fault and no common clock: noise is enough.
func (g *grid) learnWaits(columns []*phase, waits []bool) (falls []float64) {
	members, rows := spread(len(columns[0].seconds), 64), spread(len(g.numbers)-1, 256)
	// scatter[i] is the mean deviation of the time from the start of column i to its next start.
	scatter, cycles := make([]float64, len(columns)+1), make([]float64, len(members))
	for _, row := range rows {
		for at, m := range members {
			cycles[at] = 0
			for _, c := range columns {
				cycles[at] += float64(c.seconds[m][row])
			}
		}
		for i := range scatter {
			mean := sum(cycles) / float64(len(cycles))
			for at, m := range members {
				scatter[i] += math.Abs(cycles[at]-mean) / float64(len(members)*len(rows))
				if i < len(columns) {
					cycles[at] += float64(columns[i].seconds[m][row+1] - columns[i].seconds[m][row])
				}
			}
		}
	}
	// In real jobs the main wait gave 39 to 100% of the largest scatter, and no work over 10%.
	// The last term is above the rounding of a job without noise.
	least := max(0.15*slices.Max(scatter), 1e-5*g.step)
	falls = make([]float64, len(columns))
	for i, c := range columns {
		if falls[i] = scatter[i] - scatter[i+1]; math.Abs(falls[i]) < 1e-5*g.step {
			falls[i] = 0
		}
		if falls[i] >= max(least, scatter[i]/5) && c.Role != dialect.RoleData {
			waits[i] = true
		}
		falls[i] /= least
	}
	return falls
}

// learnFromOffsets finds a wait that noise did not show, by the sign of a
// culprit: it is longer than its peers in one phase and shorter by as much in
// another. If half the ranks are slow either phase could be the wait, and then
// it is the one across which peers come closer, else the later.
func (g *grid) learnFromOffsets(columns []*phase, waits []bool, falls []float64) {
	least := float32(0.02 * g.step)
	ahead := newMatrix(len(columns[0].seconds), len(g.numbers))
	leads := make([]matrix, len(columns))
	for i, c := range columns {
		if waits[i] || slices.Max(c.seconds.largest()) < float64(least) {
			continue
		}
		leads[i] = c.seconds.leads()
		plain := max(least, float32(4*leads[i].jitter(1, 0.5)))
		for m, values := range leads[i] {
			for row, lead := range values {
				if lead > plain {
					ahead[m][row] += lead
				}
			}
		}
	}
	offsets := make([]float64, len(columns))
	for i, c := range columns {
		if leads[i] == nil || c.Role == dialect.RoleData || falls[i] < -0.5 {
			continue
		}
		largest := make([]float32, len(g.numbers))
		for m, values := range leads[i] {
			for row, lead := range values {
				if extra := ahead[m][row]; extra > -lead/2 && -lead > max(least, extra/2) {
					largest[row] = max(largest[row], min(-lead, extra))
				}
			}
		}
		offsets[i] = sum(largest)
	}
	best, enough := -1, max(g.floor()/2, slices.Max(offsets)/2)
	for i, offset := range offsets {
		if offset >= enough && (best < 0 || falls[i] >= falls[best]) {
			best = i
		}
	}
	if best >= 0 {
		waits[best] = true
	}
}

// waitNames lists the spans in which some stage waits.
func (g *grid) waitNames() (names []string) {
	for _, s := range g.stages {
		for _, wait := range s.waits {
			if wait.Name != steps.Untraced {
				names = append(names, wait.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
