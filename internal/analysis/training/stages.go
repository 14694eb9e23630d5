package training

import (
	"fmt"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/words"
)

// comparablePhases returns the phases by which stages can be compared. Those are the passes if they are traced, since the
// optimizer may hold an untraced wait for other stages. There are none if one span holds both the passes and the exchanges.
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
	if len(g.stages) < 2 || len(g.numbers) < minRows {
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

// heavyStage is what is measured of an imbalance.
type heavyStage struct {
	number int
	// own and others are the seconds a step for which it computes, and the other stages on average.
	own, others float64
	// host is the one that runs all of it, or "".
	host string
}

// findStageImbalance finds the heaviest stage. The cost is its work less the mean of the stages.
func (g *grid) findStageImbalance() (sightings []sighting[heavyStage]) {
	loads := g.stageLoads()
	all := make([]float64, len(g.numbers))
	count := float64(len(loads))
	for _, load := range loads {
		for row, seconds := range load {
			all[row] += seconds
		}
	}
	excess := make([]float64, len(all))
	for i, load := range loads {
		for row := range excess {
			excess[row] = load[row] - all[row]/count
		}
		for _, r := range g.costlyRanges(excess, 1) {
			own := sum(within(load, r.rowRange))
			rows := float64(r.count())
			if slices.ContainsFunc(loads, func(other []float64) bool { return sum(within(other, r.rowRange)) > own }) ||
				slices.ContainsFunc(sightings, func(s sighting[heavyStage]) bool { return s.extent() == r.moved(g.offset) }) {
				continue
			}
			ranks, host := ranksOf(g.stages[i].members)
			others := (sum(within(all, r.rowRange)) - own) / (count - 1)
			s := newSighting(g, r, g.charge(excess, r.rowRange), heavyStage{g.stages[i].number, own / rows, others / rows, host})
			s.ranks = ranks
			sightings = append(sightings, s)
		}
	}
	return sightings
}

func (j *job) reportStageImbalance(g *grid, sightings []sighting[heavyStage]) {
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.StageImbalance, e)
		f.Summary = fmt.Sprintf("Pipeline stage %d (%s) has the most work, which cost %s.", e.measured.number, words.Numbered("rank", f.Ranks), price)
		own := e.mean(func(m heavyStage) (float64, bool) { return m.own, true })
		others := e.mean(func(m heavyStage) (float64, bool) { return m.others, true })
		f.Evidence = []string{
			fmt.Sprintf("It computes for %s a step, and the other stages for %s on average.", words.Seconds(own), words.Seconds(others)),
		}
		if e.rows() < len(g.numbers) {
			f.Evidence = append(f.Evidence, fmt.Sprintf("That was in %s.", g.someSteps(e.rows(), e.extent())))
		}
		if host := e.measured.host; host != "" && slices.ContainsFunc(g.members(), func(m *member) bool { return m.host != host }) {
			f.Evidence = append(f.Evidence, fmt.Sprintf("All of it runs on %s, and a host that was slow from the start would look the same.", host))
		}
		f.Advice = "Move layers off that stage. The first and last stages also hold the embedding and the loss."
		j.reportLoss(g, e.covered, f)
	}
}

// slowStage is what is measured of a stage against its own past.
type slowStage struct {
	number int
	// phase rose most, from before to after seconds a step.
	phase         *phase
	before, after float64
}

// findSlowStages names a host or rank that is a whole stage. It has no peers,
// so it is compared with its own past, and the other stages must not have slowed with it.
func (j *job) findSlowStages(g *grid) {
	loads := g.stageLoads()
	var sightings []sighting[slowStage]
	for i, load := range loads {
		s := g.stages[i]
		if !s.everOnOneHost() {
			continue
		}
		g.eachShift(load, func(change shift, floor float64) bool {
			// A stage that is heavy from the start has no past, and is an imbalance.
			if change.reference.first > change.first {
				return false
			}
			ranks, host := s.ranksIn(change.rowRange)
			rise := change.rise(load)
			base := change.before(load)
			if len(ranks) == 0 || host == "" && len(ranks) > 1 || !(rise > 0) {
				return false
			}
			for k, other := range loads {
				if before := change.before(other); k != i && before > 0 && change.rise(other)/before > rise/base/3 {
					return false
				}
			}
			// A light stage can slow a little before the step does.
			shareInStep := min(1, change.rise(g.length)/rise)
			cost := shareInStep * change.excess(load)
			if cost < max(floor, costFloor*g.seconds(change.rowRange)) {
				return false
			}
			for row := change.first; row <= change.last; row++ {
				g.charged[row] += shareInStep * (load[row] - base)
				load[row] = base
			}
			seen := newSighting(g, costlyRange{change.rowRange, cost, cost >= g.floor}, cost, s.removeShift(change))
			seen.ranks, seen.host = ranks, host
			sightings = append(sightings, seen)
			return true
		})
	}
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.Straggler, e)
		main := e.measured
		f.Phase = main.phase.Name
		f.Summary = fmt.Sprintf("%s slowed pipeline stage %d and cost %s.", f.Who(), main.number, price)
		f.Evidence = []string{fmt.Sprintf("In %s, %s took %s a step there, against %s before; the other stages kept their pace.",
			g.someSteps(e.rows(), e.extent()), main.phase.title(), words.Seconds(main.after), words.Seconds(main.before))}
		f.Advice = "Unless that stage's work changed, check its GPUs' clocks, temperature and power limit, and other processes on the host."
		j.reportLoss(g, e.covered, f)
	}
}

// ranksIn lists the ranks that a stage had in some rows, and their host if they had the same one throughout.
func (s *stage) ranksIn(rows rowRange) (ranks []int, host string) {
	var hosts []string
	for _, m := range s.members {
		for _, l := range m.lives {
			if l.extent.first <= rows.last && rows.first <= l.extent.last {
				ranks = append(ranks, m.rank)
				hosts = append(hosts, l.Host)
			}
		}
	}
	if len(slices.Compact(hosts)) == 1 {
		host = hosts[0]
	}
	return slices.Compact(ranks), host
}

// everOnOneHost reports whether a stage was one rank, or all on one host, when one of its first rank's lives began.
func (s *stage) everOnOneHost() bool {
	return slices.ContainsFunc(s.members[0].lives, func(l life) bool {
		ranks, host := s.ranksIn(rowRange{l.extent.first, l.extent.first})
		return host != "" || len(ranks) == 1
	})
}

// removeShift takes a shift out of all of a stage's phases, and returns the phase that rose most, with its levels.
func (s *stage) removeShift(change shift) slowStage {
	main := slowStage{number: s.number}
	for _, p := range s.phases {
		base, rise := change.levels(p.seconds, matrix.medians)
		if main.phase == nil || p.scale*rise > main.after-main.before {
			main.phase, main.before, main.after = p, p.scale*base, p.scale*(base+rise)
		}
		typical := p.seconds.within(change.rowRange).medians()
		for i := range s.members {
			values, work := within(p.ownOnce(i), change.rowRange), within(s.work[i], change.rowRange)
			for row := range values {
				excess := float32(typical[row] - base)
				values[row] -= excess
				work[row] -= excess
			}
		}
	}
	return main
}
