package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// settlingSteps is how many steps after a process's first may compile without being a fault. A second input shape makes PyTorch
// compile once more, this time for any shape.
const settlingSteps = 2

// findRecompiling finds steps that compile, long after the first. The cost is how much shorter they would have been without.
// It comes before the comparison of ranks, which recompile at different steps.
func (g *grid) findRecompiling() (sightings []sighting[struct{}]) {
	isCompile := func(p *phase) bool { return p.Role == dialect.RoleCompile }
	loss := make([]float64, len(g.numbers))
	own := map[*stage]matrix{}
	for _, s := range g.stages {
		phases := slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool { return !isCompile(p) })
		if len(phases) == 0 {
			continue
		}
		own[s] = newMatrix(len(s.members), len(g.numbers))
		for _, p := range phases {
			own[s].add(p.seconds)
		}
		for _, m := range s.members {
			g.eachLife(m, g.allRows(), func(l life, from, to int) {
				if rows, ok := g.rowsBetween(l, from, min(to, 1+settlingSteps)); ok && l.Steps[0].WarmUp {
					clear(within(own[s][m.index], rows))
				}
			})
		}
		mended := newMatrix(len(s.members), len(g.numbers))
		for i, work := range s.work {
			for row := range work {
				mended[i][row] = work[row] - own[s][i][row]
			}
		}
		before := s.work.largest()
		for row, after := range mended.largest() {
			loss[row] = max(loss[row], before[row]-after)
		}
	}
	if len(own) == 0 {
		return nil
	}
	longest := map[*stage][]float64{}
	for s, seconds := range own {
		longest[s] = seconds.largest()
	}
	for _, r := range g.sharedRanges(loss, minRows) {
		seen := newSighting(g, r, g.charge(loss, r.rowRange), struct{}{})
		seen.spells = g.spellsIn(r.rowRange, g.overShare(loss))
		for s := range own {
			for _, p := range s.phases {
				if isCompile(p) {
					s.subtract(p, longest[s], r.rowRange)
				}
			}
		}
		sightings = append(sightings, seen)
	}
	return sightings
}

func (j *job) reportRecompiling(g *grid, sightings []sighting[struct{}]) {
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.Recompiling, e)
		f.Summary = fmt.Sprintf("torch.compile kept compiling, which cost %s.", price)
		f.Evidence = []string{
			fmt.Sprintf("It compiled in %s, for about %s each time.", g.someSteps(e.rows(), e.extent()), words.Seconds(e.cost/float64(e.rows()))),
		}
		f.Advice = "Run with TORCH_LOGS=recompiles to see what changes."
		if all := g.recompilesIn(e.extent()); len(all) > 0 {
			once := func(steps.Recompile) float64 { return 1 }
			where := heaviest(all, func(r steps.Recompile) samples.Frame { return r.Frame }, once)
			all = slices.DeleteFunc(all, func(r steps.Recompile) bool { return r.Frame != where })
			f.SetLine(where.Function, where.Place())
			f.Summary = fmt.Sprintf("torch.compile kept compiling at %s, which cost %s.", where, price)
			if change := heaviest(all, func(r steps.Recompile) string { return r.Change }, once); change != "" {
				f.Evidence = append(f.Evidence, fmt.Sprintf("What changed was %s.", change))
				f.Advice = "Keep that the same from step to step: pad or bucket shapes, " +
					"or mark them dynamic, and pass numbers that change as tensors."
			}
		}
		j.reportLoss(g, e.covered, f)
	}
}

// recompilesIn lists the reasons that ranks gave in some rows.
func (g *grid) recompilesIn(rows rowRange) (all []steps.Recompile) {
	for _, s := range g.stages {
		for _, m := range s.members {
			g.eachLife(m, rows, func(l life, from, to int) {
				for _, r := range l.Recompiles {
					if l.Steps[from].Start <= r.At && r.At <= l.Steps[to-1].End {
						all = append(all, r)
					}
				}
			})
		}
	}
	return all
}
