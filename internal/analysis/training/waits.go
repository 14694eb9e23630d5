package training

import (
	"cmp"
	"math"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// findWaits adds the columns in which a stage waits to known, which all stages share because they run the same code. A span's
// name is only a first guess: on a GPU a collective's span just launches it, and the wait shows in whichever span next reads a
// result.
func (g *grid) findWaits(s *stage, columns []*phase, known map[columnKey]bool) {
	// Between the passes of a pipeline, up to the last, a stage waits for its neighbours.
	pipeline := len(g.stages) > 1 || s.members[0].place.Stages > 1
	// The hook gives those waits spans of their own.
	waitsBetweenPasses := func(c *phase) bool { return pipeline && c.HoldsPasses && !c.hooked }
	var lastPass float64
	for _, c := range columns {
		if c.Role.IsPass() {
			lastPass = max(lastPass, c.Ends)
		}
	}
	for _, c := range columns {
		if waitsBetweenPasses(c) {
			c.Ends = max(c.Ends, lastPass-1e-9)
		}
	}
	// A name that recurs only in a few long steps would otherwise seem to end after everything else.
	for _, c := range columns {
		if at := slices.IndexFunc(columns, func(last *phase) bool { return last.Name == c.Name && !last.Earlier }); c.Earlier && at >= 0 {
			c.Ends = min(c.Ends, columns[at].Ends-1e-9)
		}
	}
	slices.SortStableFunc(columns, func(a, b *phase) int { return cmp.Compare(a.Ends, b.Ends) })
	waits, works := make([]bool, len(columns)), make([]bool, len(columns))
	for i, c := range columns {
		waits[i] = c.Role.Waits() || waitsBetweenPasses(c)
		// A pipeline's exchanges absorb the noise of the passes around them, which can then look like waits.
		earlierPass := pipeline && c.Role.IsPass() && c.Ends < lastPass
		works[i] = earlierPass || c.Role == dialect.RoleData || c.Role == dialect.RoleCompile || c.Role == dialect.RoleGC
	}
	if len(s.members) > 1 && len(g.numbers) >= minRows && len(columns) > 1 {
		falls := g.scatterFalls(columns)
		byName := slices.Clone(waits)
		for i, fall := range falls {
			if fall.marked && !waits[i] && !works[i] {
				works[i] = g.keepsOthersWaiting(columns, i, byName, fall)
				waits[i] = !works[i]
			}
		}
		g.learnFromCompensation(columns, waits, works, falls)
	}
	for i, c := range columns {
		if waits[i] {
			known[columnKey{c.Name, c.Earlier}] = true
		}
	}
}

// divide sorts a stage's columns into its phases and its waits.
func (s *stage) divide(columns []*phase, waits map[columnKey]bool) {
	for _, c := range columns {
		list := &s.phases
		if waits[columnKey{c.Name, c.Earlier}] {
			list = &s.waits
		}
		if same := named(*list, c.Name); same != nil {
			both := newMatrix(len(c.seconds), len(c.seconds[0]))
			both.add(same.seconds)
			both.add(c.seconds)
			same.seconds = both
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

// keepsOthersWaiting reports whether a column is work although the peers' scatter falls across it, as it can by chance in a quiet
// job. It is work if the ranks that are long in it are short in the named waits, by far more than the scatter falls.
func (g *grid) keepsOthersWaiting(columns []*phase, column int, named []bool, f fall) bool {
	if !slices.Contains(named, true) {
		return false
	}
	kept := g.compensatedInWaits(columns, column, named)
	return kept >= costFloor*g.total && kept >= 10*f.seconds*float64(len(g.numbers))
}

// fall is by how much the peers' scatter falls across a column.
type fall struct {
	// share is seconds over the largest scatter anywhere in the step.
	share, seconds float64
	// marked says that it is large enough to mark a wait.
	marked bool
}

// scatterFalls finds the columns across which peers fall into step. Ranks leave
// a collective together, so the time from the end of a wait to its end in the
// next step is the same on all; work only scatters them. This needs no fault
// and no common clock: noise is enough.
func (g *grid) scatterFalls(columns []*phase) []fall {
	members, rows := sampleIndexes(len(columns[0].seconds), 64), sampleIndexes(len(g.numbers)-1, 256)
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
	falls := make([]fall, len(columns))
	largest := slices.Max(scatter)
	// In real jobs the main wait gave 39 to 100% of the largest scatter, and no work over 10%.
	// A handful of steps can give more by chance.
	minDrop := largest * max(0.15, 1.5/math.Sqrt(float64(len(rows)*(len(members)-1))))
	for i := range falls {
		// Less than this is the rounding of a job without noise.
		if drop := scatter[i] - scatter[i+1]; math.Abs(drop) >= 1e-5*g.step {
			falls[i] = fall{drop / largest, drop, drop >= max(minDrop, scatter[i]/5)}
		}
	}
	return falls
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
