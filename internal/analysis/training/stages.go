package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// comparablePhases returns the phases by which stages can be compared: their
// passes if those are traced, since the optimizer may wait for other stages
// unseen. There are none if one span holds both the passes and the exchanges.
func (s *stage) comparablePhases() []*phase {
	passes := slices.DeleteFunc(slices.Clone(s.phases), func(p *phase) bool { return !p.Role.IsPass() })
	if len(passes) > 0 {
		return passes
	}
	hidden := func(p *phase) bool { return p.Role == dialect.RolePasses }
	if len(s.waits) == 0 || slices.ContainsFunc(s.phases, hidden) || slices.ContainsFunc(s.waits, hidden) {
		return nil
	}
	return s.phases
}

// stageLoads returns each stage's mean comparable work in each row, or nil if stages cannot be compared.
func (g *grid) stageLoads() [][]float64 {
	if len(g.stages) < 2 || len(g.numbers) < fewestRows {
		return nil
	}
	loads := make([][]float64, len(g.stages))
	for i, s := range g.stages {
		phases := s.comparablePhases()
		if len(phases) == 0 {
			return nil
		}
		loads[i] = make([]float64, len(g.numbers))
		for _, p := range phases {
			for row, mean := range p.seconds.mean() {
				loads[i][row] += p.scale * mean
			}
		}
	}
	return loads
}

// findStageImbalance reports the heaviest stage. The cost is its work less the mean of the stages.
func (j *job) findStageImbalance() {
	g := j.grid
	loads := g.stageLoads()
	if loads == nil {
		return
	}
	totals := make([]float64, len(loads))
	for i, load := range loads {
		totals[i] = sum(load)
	}
	most, rows := slices.Max(totals), float64(len(g.numbers))
	cost := most - sum(totals)/float64(len(totals))
	if cost < g.floor() {
		return
	}
	s := g.stages[slices.Index(totals, most)]
	ranks, host := ranksOf(s.members)
	f := finding.Finding{
		Kind: finding.StageImbalance, CostSeconds: cost, Ranks: ranks,
		Summary: fmt.Sprintf("Pipeline stage %d (%s) has the most work, which cost %s.", s.number, words.Numbered("rank", ranks), j.price(cost)),
		Evidence: []string{fmt.Sprintf("It computes for %s a step, and the other stages for %s on average.",
			words.Seconds(most/rows), words.Seconds((sum(totals)-most)/float64(len(totals)-1)/rows))},
		Advice: "Move layers off that stage. The first and last stages also hold the embedding and the loss.",
	}
	if host != "" {
		f.Evidence = append(f.Evidence, fmt.Sprintf("All of it runs on %s, and a host that was slow from the start would look the same.", host))
	}
	j.report(f)
}

// findSlowStages names a host or rank that is a whole stage. It has no peers,
// so it is compared with its own past, and the other stages must not have slowed with it.
func (j *job) findSlowStages() {
	g := j.grid
	loads := g.stageLoads()
	for i, load := range loads {
		s := g.stages[i]
		ranks, host := ranksOf(s.members)
		change, ok := findShift(load)
		if !ok || host == "" && len(ranks) > 1 {
			continue
		}
		others := 0.0
		for k, other := range loads {
			if before := change.before(other); k != i && before > 0 {
				others = max(others, change.rise(other)/before)
			}
		}
		saved := make([]float64, len(load))
		rise, base := change.rise(load), change.before(load)
		if others > rise/base/3 {
			continue
		}
		// A light stage can slow a little before the step does.
		felt := min(1, change.rise(g.length)/rise)
		for row := change.first; row <= change.last; row++ {
			saved[row] = felt * (load[row] - base)
		}
		if sum(saved) < g.floor() {
			continue
		}

		main, before, after := s.relieve(change)
		f := finding.Finding{
			Kind: finding.Straggler, CostSeconds: g.charge(saved), Ranks: ranks, Host: host, Phase: main.Name, Steps: g.stepsOf(change.first, change.last),
			Advice: "Unless that stage's work changed, check its GPUs' clocks, temperature and power limit, and other processes on the host.",
		}
		f.Summary = fmt.Sprintf("%s slowed pipeline stage %d and cost %s.", who(ranks, host), s.number, j.price(f.CostSeconds))
		f.Evidence = []string{fmt.Sprintf("In %s, %s took %s a step there, against %s before; the other stages kept their pace.",
			words.Steps(f.Steps[0], f.Steps[1]), main.title(), words.Seconds(after), words.Seconds(before))}
		j.report(f)
	}
}

// relieve takes a shift out of all of a stage's phases, and returns the one that rose most, with its levels.
func (s *stage) relieve(change shift) (main *phase, before, after float64) {
	for _, p := range s.phases {
		typical := p.seconds.typical(nil)
		base, rise := change.before(typical), change.rise(typical)
		if main == nil || p.scale*rise > after-before {
			main, before, after = p, p.scale*base, p.scale*(base+rise)
		}
		for i := range s.members {
			values := p.seconds.own(i)
			for row := change.first; row <= change.last; row++ {
				excess := float32(typical[row] - base)
				values[row] -= excess
				s.work[i][row] -= excess
			}
		}
	}
	return main, before, after
}
