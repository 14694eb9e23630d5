package training

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// inputShare is the part of a step above which waiting for data is a finding.
const inputShare = 0.1

// findInputBound reports steps in which the typical rank waits for data. The
// cost is how much shorter those steps would have been without that wait. In a
// pipeline only some stages read data, and the one that waits most counts.
func (j *job) findInputBound() {
	g := j.grid
	var worst *stage
	var typical []float64
	for _, s := range g.stages {
		if data := s.dataPhases(); len(data) > 0 {
			if waited := sumOf(data, spread(len(s.members), mostSampled)).typical(nil); worst == nil || sum(waited) > sum(typical) {
				worst, typical = s, waited
			}
		}
	}
	if worst == nil || len(g.numbers) < fewestRows {
		return
	}
	excess := make([]float64, len(typical))
	for row, waited := range typical {
		excess[row] = waited - inputShare*g.length[row]
	}
	first, last := bestRun(excess, 0, g.total)
	// One slow batch, as at the start of an epoch, does not make a job input-bound.
	starved := 0
	for _, e := range excess[first : last+1] {
		if e > 0 {
			starved++
		}
	}
	if starved < fewestRows || sum(typical[first:last+1]) < g.floor() {
		return
	}

	j.stalls = slices.DeleteFunc(j.stalls, func(st stall) bool { return st.phase.Role == dialect.RoleData && first <= st.row && st.row <= last })
	data := worst.dataPhases()
	main := slices.MaxFunc(data, func(a, b *phase) int { return cmp.Compare(sum(a.seconds.mean()), sum(b.seconds.mean())) })
	saved := worst.work.largest()
	for _, p := range data {
		// The slowdown that is sought next must not see the step between these rows and the rest.
		usual := float32(0)
		if outside := slices.Delete(p.seconds.typical(nil), first, last+1); len(outside) > 0 {
			usual = float32(median(outside))
		}
		for i := range p.seconds {
			values := p.seconds.own(i)
			for row := first; row <= last; row++ {
				worst.work[i][row] += usual - values[row]
				values[row] = usual
			}
		}
		for row := first; row <= last; row++ {
			saved[row] += float64(usual)
		}
	}
	for row, after := range worst.work.largest() {
		saved[row] -= after
	}
	f := finding.Finding{
		Kind: finding.InputBound, CostSeconds: g.charge(saved), Phase: main.Name, Steps: g.stepsOf(first, last),
		Advice: "Give the loader more workers and prefetching, move decoding or tokenizing ahead of time, or read from faster storage.",
	}
	waited := sum(typical[first : last+1])
	f.Summary = fmt.Sprintf("Waiting for data cost %s.", j.price(f.CostSeconds))
	f.Evidence = []string{fmt.Sprintf("In %s the typical rank spent %s of each step, or %s, in %s.", words.Steps(f.Steps[0], f.Steps[1]),
		words.Seconds(waited/float64(last-first+1)), words.Percent(waited/sum(g.length[first:last+1])), main.title())}
	j.report(f)
}

func (s *stage) dataPhases() []*phase {
	return slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool { return p.Role != dialect.RoleData })
}
