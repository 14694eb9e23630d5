package training

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// Layout is a run lined up as Analyze sees it, before any repair, for drawing.
// It is safe for concurrent use.
type Layout struct {
	// Steps has the number of each step that was compared, and Seconds its length.
	Steps   []int64
	Seconds []float64
	// Ranks are those that were compared, in order.
	Ranks []Rank
	// Phases are in the order in which they end within a step.
	Phases []Phase
	// Attempts has the workers of each start of the job, and Offsets what to add to their step numbers.
	Attempts [][]*steps.Worker
	Offsets  []int64
	// Witness is the lives of the rank that goodput follows.
	Witness []*steps.Worker

	stages []*stage
}

// Rank is a rank of a Layout.
type Rank struct {
	Rank int
	Host string

	member *member
}

// Phase is the self time of one span name.
type Phase struct {
	Name string
	// Waits marks a phase in which ranks wait for each other, and Untraced the time that is in no phase.
	Waits, Untraced bool
	// Seconds has the ranks' mean for each step.
	Seconds []float64

	ends float64
}

// betweenSteps is the name of the Phase for time between steps that is in no span.
const betweenSteps = "(between steps)"

func (p *phase) shownName() string { return cmp.Or(p.Name, betweenSteps) }

// Lay lines up a table, which it does not change.
func Lay(table *steps.Table) *Layout {
	j := newJob(table)
	l := &Layout{Attempts: j.attempts, Offsets: numberOffsets(j.attempts), Witness: j.witness()}
	if j.grid == nil {
		return l
	}
	l.Steps, l.Seconds, l.stages = j.grid.numbers, j.grid.length, j.grid.stages
	for _, s := range l.stages {
		for _, m := range s.members {
			l.Ranks = append(l.Ranks, Rank{m.rank, m.host, m})
		}
	}
	slices.SortFunc(l.Ranks, func(a, b Rank) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, s := range l.stages {
		for i, p := range slices.Concat(s.phases, s.waits) {
			at := slices.IndexFunc(l.Phases, func(known Phase) bool { return known.Name == p.shownName() })
			if at < 0 {
				at, l.Phases = len(l.Phases), append(l.Phases, Phase{
					Name: p.shownName(), Untraced: p.Name == steps.Untraced || p.Role == dialect.RoleStep,
					Seconds: make([]float64, len(l.Steps)), ends: p.Ends,
				})
			}
			l.Phases[at].Waits = l.Phases[at].Waits || i >= len(s.phases)
			for row, mean := range p.seconds.mean() {
				l.Phases[at].Seconds[row] += mean * float64(len(s.members)) / float64(len(l.Ranks))
			}
		}
	}
	slices.SortStableFunc(l.Phases, func(a, b Phase) int { return cmp.Compare(a.ends, b.ends) })
	return l
}

// Measure returns the seconds of each of Ranks in each of Steps, and NaN for
// a step that the rank lacks. They are a phase's self time, or if the name is
// empty all work but the waits. If relative, they are less the peers' median.
func (l *Layout) Measure(phase string, relative bool) [][]float32 {
	byStage := map[*stage]matrix{}
	for _, s := range l.stages {
		m := newMatrix(len(s.members), len(l.Steps))
		if phase == "" {
			m.add(s.work)
		}
		for _, p := range slices.Concat(s.phases, s.waits) {
			if p.shownName() == phase {
				m.add(p.seconds)
			}
		}
		if byStage[s] = m; relative {
			byStage[s] = m.leads().all()
		}
	}
	all, gaps := make([][]float32, len(l.Ranks)), make([]float32, len(l.Steps))
	for i, r := range l.Ranks {
		if all[i] = byStage[r.member.stage][r.member.index]; r.member.markMissing(gaps) {
			for row, gap := range gaps {
				all[i][row] += gap
			}
		}
	}
	return all
}
