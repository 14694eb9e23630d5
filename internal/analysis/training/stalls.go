package training

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
)

// stall is one rank's lead in one row, far beyond noise.
type stall struct {
	member *member
	row    int
	phase  *phase
	// seconds is the lead, and took the phase's whole time in that row.
	seconds, took float64
}

func (s stall) marked() bool { return s.member.slow != nil && s.member.slow[s.row] }

// sharedInPipeline reports whether a stall is in a span that also holds the waits for other stages, which therefore stall together.
func (s stall) sharedInPipeline() bool {
	return s.phase.Role == dialect.RolePasses && s.member.place.Stages > 1 && s.member.place.Pipeline != unknown.Int
}

// stageLeads is the leads of a stage's members in one phase, or in all work.
type stageLeads struct {
	stage *stage
	phase *phase
	leads leads
}

// findStalls returns the stalls outside the marked rows. It looks in each
// phase, whose noise is smaller, and then in all work, for stalls that fall anywhere.
func (g *grid) findStalls() (stalls []stall) {
	byName := map[string][]stageLeads{}
	byStage := map[*stage][]stageLeads{}
	var totals []stageLeads
	for _, s := range g.compared() {
		for _, p := range s.phases {
			if p.seconds.reaches(float32(minStallShare * g.step / 2)) {
				l := stageLeads{s, p, p.seconds.leads()}
				byName[p.Name] = append(byName[p.Name], l)
				byStage[s] = append(byStage[s], l)
			}
		}
		if len(byStage[s]) > 1 {
			totals = append(totals, stageLeads{stage: s, leads: s.work.leads()})
		}
	}

	type cell struct {
		member *member
		row    int
	}
	found := map[cell]bool{}
	add := func(stages []stageLeads) {
		height, ok := g.stallHeight(stages)
		if !ok {
			return
		}
		known := len(stalls)
		for _, l := range stages {
			l.eachAbove(height, func(m *member, row int, lead float32) {
				if !found[cell{m, row}] {
					longest := slices.MaxFunc(byStage[l.stage], func(a, b stageLeads) int {
						return cmp.Compare(a.leads.at(m.index, row), b.leads.at(m.index, row))
					})
					found[cell{m, row}] = true
					stalls = append(stalls, stall{m, row, longest.phase, float64(lead), float64(longest.phase.seconds[m.index][row])})
				}
			})
		}
		if !g.delayedSteps(stalls[known:]) {
			stalls = stalls[:known]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		add(byName[name])
	}
	add(totals)
	return stalls
}

// delayedSteps reports whether stalls made their steps longer than the steps around them. If not, they are only a wait that fell
// in another span than it usually does.
func (g *grid) delayedSteps(stalls []stall) bool {
	longest := map[int]float64{}
	for _, st := range stalls {
		longest[st.row] = max(longest[st.row], st.seconds)
	}
	var stalled, delayed float64
	for row, seconds := range longest {
		var around []float64
		for near := max(0, row-8); near < min(len(g.length), row+9); near++ {
			if longest[near] == 0 {
				around = append(around, g.length[near])
			}
		}
		if len(around) >= minRows {
			// A stall after a step's last wait delays the next.
			stalled += seconds
			delayed = delayed + slices.Max(g.length[row:min(row+2, len(g.length))]) - median(around)
		}
	}
	return delayed >= stalled/4
}

// eachAbove visits the leads that reach a height, outside the marked rows or far above a faint lead in them.
func (l stageLeads) eachAbove(height float32, visit func(m *member, row int, lead float32)) {
	for i, m := range l.stage.members {
		values := l.leads.values[i]
		for row, less := range l.leads.less {
			lead := values[row] - less
			if lead >= height && (m.slow == nil || !m.slow[row] || m.faintLead > 0 && float64(lead) >= 4*m.faintLead) {
				visit(m, row, lead)
			}
		}
	}
}

// minStallShare is the least share of a step that a stall takes.
const minStallShare = 0.05

// stallHeight returns the smallest lead that counts as a stall, and whether any lead reaches it.
//
// Noise gives leads that thin out steadily with their size, while stalls form a separate cluster of large ones. Of the leads
// above half some height, noise takes only an eighth above the whole height, even if it is as heavy-tailed as Student's t with 3
// degrees of freedom. A height that many more pass marks a cluster. A single stall that takes 2% of a short run needs no such
// proof.
func (g *grid) stallHeight(stages []stageLeads) (_ float32, reached bool) {
	lowest := minStallShare * g.step
	for _, l := range stages {
		lowest = max(lowest, 6*l.leads.jitter(1, 0.25))
	}
	var tall []float64
	for _, l := range stages {
		l.eachAbove(float32(lowest/2), func(_ *member, _ int, lead float32) { tall = append(tall, float64(lead)) })
	}
	slices.Sort(tall)
	above := func(height float64) int {
		i, _ := slices.BinarySearch(tall, height)
		return len(tall) - i
	}
	// In a short run 2% is little, so such a stall must also take a large part of a step.
	alone := max(lowest, 0.02*g.total, g.step/2)
	if !g.short {
		// It takes five stalls to show a cluster, and fewer than five must be able to reach the floor.
		alone = max(lowest, g.floor/6, g.step/2)
	}
	best, bestChance := alone, 1e-3
	for height := lowest; above(height) > 0; height *= 1.1 {
		if chance := binomialTail(above(height), above(height/2), 0.2); chance < bestChance {
			// The cluster begins somewhat below the height that shows it best.
			best = min(0.7*height, alone)
			bestChance = chance
		}
	}
	return float32(best), len(tall) > 0 && float32(tall[len(tall)-1]) >= float32(best)
}
