package training

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// culprit is ranks that are slow for one cause.
type culprit struct {
	members []*member
	// phase holds most of the lead. Own and peers are its mean seconds in the marked rows.
	phase      *phase
	own, peers float64
	// lead is the mean lead in all work, and usualLead the median.
	lead, usualLead float64
	// over is by how much it outlasted the slowest healthy rank in each row.
	over []float64
	// ranges are the rows in which that matters.
	ranges []costlyRange
}

// slowRanks is what is measured of a straggler, in seconds a step.
type slowRanks struct {
	phase      *phase
	own, peers float64
	peerCount  int
	// wait is where the others waited longest for it, or nil.
	wait   *phase
	waited float64
	advice string
	// pauses is the sighting that adoptPauses made this one of, or nil.
	pauses *sighting[stallTally]
}

// findStragglers names the ranks that keep their peers waiting. The cost is
// how far each step's largest work falls when all of them are repaired
// together. It is shared in proportion to their leads.
func (g *grid) findStragglers() (sightings []sighting[slowRanks]) {
	hosts, peers := map[*stage][][]*member{}, 0
	for _, s := range g.compared() {
		hosts[s] = g.markLasting(s)
		peers += len(s.members)
	}
	g.stalls = g.findStalls()
	g.markIntermittent(g.stalls, peers)
	var culprits []*culprit
	for _, s := range g.compared() {
		culprits = append(culprits, describeSuspects(s, hosts[s])...)
	}
	culprits = joinMany(g.keepCostly(merge(dropVictims(culprits))))
	if len(culprits) == 0 {
		return nil
	}
	g.stalls = dropExplained(g.stalls, culprits)

	type share struct {
		rows rowRange
		over []float64
	}
	var shares []share
	allOvers := make([]float64, len(g.numbers))
	for _, c := range culprits {
		ranks, host := ranksOf(c.members)
		measured := g.measureCulprit(c, host)
		marks := slices.MaxFunc(c.members, func(a, b *member) int { return cmp.Compare(countMarks(a.slow), countMarks(b.slow)) }).slow
		for _, r := range c.ranges {
			s := newSighting(g, r, 0, measured)
			s.ranks = ranks
			s.host = host
			s.spells = g.spellsIn(r.rowRange, marks)
			if len(s.spells) > 0 {
				sightings = append(sightings, s)
				shares = append(shares, share{r.rowRange, c.over})
			}
		}
		for row, over := range c.over {
			allOvers[row] += over
		}
	}
	saved := g.repair()
	g.charge(saved, g.allRows())
	for i, share := range shares {
		for row := share.rows.first; row <= share.rows.last; row++ {
			if over := share.over[row]; over > 0 {
				sightings[i].cost += saved[row] * over / allOvers[row]
			}
		}
	}
	return sightings
}

func (j *job) reportStragglers(g *grid, sightings []sighting[slowRanks]) {
	for _, e := range joinSightings(g, sightings) {
		f, price := newFinding(j, g, finding.Straggler, e)
		main := e.measured
		f.Phase, f.Advice = main.phase.Name, main.advice
		f.Summary = f.StragglerSummary(price)
		its, it := "its", "it"
		if len(f.Ranks) > 1 {
			its, it = "their", "them"
		}
		own := e.mean(func(m slowRanks) (float64, bool) { return m.own, m.phase.Name == f.Phase })
		peers := e.mean(func(m slowRanks) (float64, bool) { return m.peers, m.phase.Name == f.Phase })
		f.Evidence = []string{fmt.Sprintf("In %s, %s took %s %s a step, and %s %s %s.", g.someSteps(e.rows(), e.extent()), main.phase.title(),
			it, words.Seconds(own), its, strings.TrimPrefix(words.Count(main.peerCount, "peer"), "1 "), words.Seconds(peers))}
		if main.wait != nil {
			waited := e.mean(func(m slowRanks) (float64, bool) { return m.waited, m.wait != nil && m.wait.Name == main.wait.Name })
			f.Evidence = append(f.Evidence, fmt.Sprintf("The others waited %s longer in %s.", words.Seconds(waited), main.wait.title()))
		}
		g.explainStraggler(&f, main.phase, e.extent(), e.rows(), own, peers)
		j.reportLoss(g, e.extent(), f)
	}
}

// describeSuspects makes a culprit of each slow host, and of each other marked member.
func describeSuspects(s *stage, groups [][]*member) (culprits []*culprit) {
	if !s.hasSuspects() {
		return nil
	}
	grouped := map[*member]bool{}
	for _, m := range slices.Concat(groups...) {
		grouped[m] = true
	}
	for _, m := range s.members {
		if m.slow != nil && !grouped[m] {
			groups = append(groups, []*member{m})
		}
	}
	typical := make([][]float64, len(s.phases))
	typicalWork := s.work.unmarkedMedians(s.marks())
	for i, p := range s.phases {
		typical[i] = p.seconds.unmarkedMedians(s.marks())
	}
	for _, members := range groups {
		c := &culprit{members: members}
		leads := make([]float64, len(s.phases))
		for i, p := range s.phases {
			own, peers := meanWhenSlow(members, p.seconds, typical[i])
			leads[i] = own - peers
			c.lead += leads[i]
			if c.phase == nil || p.scale*leads[i] > c.phase.scale*(c.own-c.peers) {
				c.phase, c.own, c.peers = p, own, peers
			}
		}
		for i, p := range s.phases {
			if p.scale > 1 && leads[i] >= c.lead/4 {
				addHiddenLead(members, p, typical[i])
			}
		}
		var each []float64
		for _, m := range members {
			for row, slow := range m.slow {
				if slow {
					each = append(each, float64(s.work[m.index][row])-typicalWork[row])
				}
			}
		}
		c.usualLead = median(each)
		culprits = append(culprits, c)
	}
	return culprits
}

// meanWhenSlow returns the members' mean in their marked rows, and the typical value in the same rows.
func meanWhenSlow(members []*member, seconds matrix, typical []float64) (own, peers float64) {
	var n float64
	for _, m := range members {
		for row, slow := range m.slow {
			if slow {
				own += float64(seconds[m.index][row])
				peers += typical[row]
				n++
			}
		}
	}
	return own / n, peers / n
}

// addHiddenLead adds to the members' work their lead in a phase's last occurrence. That cannot be measured, because the peers
// wait in it, so it is assumed to equal their lead in each earlier occurrence.
func addHiddenLead(members []*member, p *phase, typical []float64) {
	for _, m := range members {
		s := m.stage
		for row, slow := range m.slow {
			if slow {
				s.work[m.index][row] += float32((p.scale - 1) * (float64(p.seconds[m.index][row]) - typical[row]))
				s.slowest[row] = max(s.slowest[row], float64(s.work[m.index][row]))
			}
		}
	}
}

func (g *grid) measureCulprit(c *culprit, host string) slowRanks {
	s := c.members[0].stage
	inStage := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.stage != s })
	measured := slowRanks{
		phase: c.phase, own: c.own * c.phase.scale, peers: c.peers * c.phase.scale,
		peerCount: len(s.members) - len(inStage), advice: g.advise(c, host),
	}
	for _, wait := range s.waits {
		if own, others := meanWhenSlow(inStage, wait.seconds, wait.seconds.unmarkedMedians(s.marks())); others-own > measured.waited {
			measured.wait, measured.waited = wait, others-own
		}
	}
	return measured
}

func countMarks(marks []bool) (count int) {
	for _, marked := range marks {
		if marked {
			count++
		}
	}
	return count
}

func (g *grid) advise(c *culprit, host string) string {
	first := c.members[0]
	onHost, inGroup := 0, 0
	for _, s := range g.stages {
		for _, m := range s.members {
			if m.host == host {
				onHost++
			}
			if m.place.TensorGroup == first.place.TensorGroup {
				inGroup++
			}
		}
	}
	all := func(same func(*member) bool) bool {
		return len(c.members) > 1 && !slices.ContainsFunc(c.members, func(m *member) bool { return !same(m) })
	}
	const hardware = "clocks, temperature and power limit"
	computes := c.phase.Role.IsPass() || c.phase.Role == dialect.RolePasses || c.phase.Role == dialect.RoleGeneration
	switch {
	case c.phase.Role == dialect.RoleData:
		return "Check that loader: its shards, its workers, and the storage that it reads."
	case first.place.TensorGroup != unknown.Int && inGroup == len(c.members) &&
		all(func(m *member) bool { return m.place.TensorGroup == first.place.TensorGroup }):
		return "These are one tensor group, whose ranks wait for each other within a pass, " +
			"so one may be slowing the rest: check each GPU's " + hardware + "."
	case c.phase.Role == dialect.RolePasses && len(g.stages) > 1 && all(func(m *member) bool { return m.place.Pipeline == first.place.Pipeline }):
		return "These are one pipeline, and one stage may be slowing the rest: trace single passes to tell which."
	case host != "" && onHost == len(c.members) && onHost > 1:
		return fmt.Sprintf("Every rank on %s is slow: check the host's cooling, power and other processes, or move the job off it.", host)
	case c.phase.Role == dialect.RoleGC:
		return "That is Python's garbage collector: look for what makes or keeps more objects there than on the peers."
	case !computes:
		return "Look at what runs there that the peers do not run, and at other processes on the host."
	case host != "" && len(c.members) == 1 && onHost > 1:
		return fmt.Sprintf("Other ranks on %s keep up: check the %s of its GPU or cores.", host, hardware)
	}
	return "Check the " + hardware + " of the GPU or cores."
}
