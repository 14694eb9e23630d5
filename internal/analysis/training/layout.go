package training

import (
	"cmp"
	"slices"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/summary/steps"
)

// Layout has a run's ranks and steps as Analyze lines them up, before any repair, for drawing and for comparing runs. It shares
// memory with the analysis, and works out the rest on demand. It is safe for concurrent use.
type Layout struct {
	// Steps has the number of each step that was compared, and Seconds its length.
	Steps   []int64
	Seconds []float64
	// MedianSeconds is the median of Seconds.
	MedianSeconds float64
	// Ranks are those that finished enough of the steps, in order.
	Ranks []Rank
	// Attempts has the workers of each start of the job, and Offsets what to add to their step numbers.
	Attempts [][]*steps.Worker
	Offsets  []int64
	// ReferenceLives has the workers, in order of time, of the rank that saw most of the run.
	ReferenceLives []*steps.Worker

	stages []*stage
	phases func() []Phase
	// summed guards the stages' work.
	summed sync.Once
}

// Rank is a rank of a Layout.
type Rank struct {
	Rank int
	Host string
	// Compared says that it has peers whose work its own can be compared with.
	Compared bool

	member *member
}

// IsPeerOf reports whether two ranks are of one stage.
func (r Rank) IsPeerOf(other Rank) bool { return r.member.stage == other.member.stage }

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

// layout must be taken before the first repair.
func (j *job) layout() *Layout {
	l := &Layout{Attempts: j.attempts, Offsets: numberOffsets(j.attempts), ReferenceLives: j.witness()}
	l.phases = sync.OnceValue(l.averagePhases)
	g := j.grid
	if g == nil {
		return l
	}
	l.Steps, l.Seconds, l.MedianSeconds = g.numbers, g.length, g.step
	for _, s := range g.stages {
		// The stages and members are copies, so that a report does not keep what the search for faults adds to them.
		kept := &stage{phases: unrepaired(s.phases), waits: unrepaired(s.waits)}
		for i, m := range s.members {
			kept.members = append(kept.members, &member{stage: kept, index: i, lives: m.lives})
			l.Ranks = append(l.Ranks, Rank{m.rank, m.host, g.compares(s), kept.members[i]})
		}
		l.stages = append(l.stages, kept)
	}
	slices.SortFunc(l.Ranks, func(a, b Rank) int { return cmp.Compare(a.Rank, b.Rank) })
	return l
}

// unrepaired returns phases that later repairs leave as they are. It copies
// no values, since a repair copies those that it changes: see matrix.own.
func unrepaired(phases []*phase) (kept []*phase) {
	for _, p := range phases {
		kept = append(kept, &phase{Column: p.Column, seconds: slices.Clone(p.seconds)})
	}
	return kept
}

// Compared reports whether any rank can be compared with its peers.
func (l *Layout) Compared() bool {
	return slices.ContainsFunc(l.Ranks, func(r Rank) bool { return r.Compared })
}

// Phases returns the phases in the order in which they end within a step. They must not be changed.
func (l *Layout) Phases() []Phase { return l.phases() }

func (l *Layout) averagePhases() (phases []Phase) {
	for _, s := range l.stages {
		for i, p := range slices.Concat(s.phases, s.waits) {
			at := slices.IndexFunc(phases, func(known Phase) bool { return known.Name == p.shownName() })
			if at < 0 {
				at, phases = len(phases), append(phases, Phase{
					Name: p.shownName(), Untraced: p.Name == steps.Untraced || p.Role == dialect.RoleStep,
					Seconds: make([]float64, len(l.Steps)), ends: p.Ends,
				})
			}
			phases[at].Waits = phases[at].Waits || i >= len(s.phases)
			for row, mean := range p.seconds.mean() {
				phases[at].Seconds[row] += mean * float64(len(s.members)) / float64(len(l.Ranks))
			}
		}
	}
	slices.SortStableFunc(phases, func(a, b Phase) int { return cmp.Compare(a.ends, b.ends) })
	return phases
}

// Measure returns seconds for each of Ranks and each of Steps, which are unknown for a step that the rank lacks. They are the
// self time of a phase, or all work but the waits if the name is empty. If relative is set, the median of the rank's peers is
// subtracted.
func (l *Layout) Measure(phase string, relative bool) [][]float32 {
	byStage := map[*stage]matrix{}
	for _, s := range l.stages {
		m := newMatrix(len(s.members), len(l.Steps))
		if phase == "" {
			l.summed.Do(l.sumWork)
			m.add(s.work)
		}
		for _, p := range slices.Concat(s.phases, s.waits) {
			if p.shownName() == phase {
				m.add(p.seconds)
			}
		}
		if relative {
			leads := m.leads()
			for i := range m {
				leads.of(i, m[i])
			}
		}
		byStage[s] = m
	}
	all, gaps := make([][]float32, len(l.Ranks)), make([]float32, len(l.Steps))
	for i, r := range l.Ranks {
		all[i] = byStage[r.member.stage][r.member.index]
		if r.member.markMissing(gaps) {
			for row, gap := range gaps {
				all[i][row] += gap
			}
		}
	}
	return all
}

func (l *Layout) sumWork() {
	for _, s := range l.stages {
		s.sumWork(len(l.Steps))
	}
}
