package training

import "slices"

// charge notes the seconds that a fault explains in some rows, and sums them.
func (g *grid) charge(seconds []float64, rows rowRange) float64 {
	for row := rows.first; row <= rows.last; row++ {
		g.charged[row] += seconds[row]
	}
	return sum(within(seconds, rows))
}

// repair gives each member its peers' times in the rows in which it is marked
// slow, clears the marks, and returns how much shorter each row would have been.
// A step waits for its slowest stage, so savings in two stages do not add up.
func (g *grid) repair() []float64 {
	saved := make([]float64, len(g.numbers))
	for _, s := range g.stages {
		if !s.hasSuspects() {
			continue
		}
		before := s.work.largest()
		after := s.slowestOfTheRest()
		for row := range saved {
			saved[row] = max(saved[row], before[row]-after[row])
		}
		s.work.replace(s.marks())
		for _, p := range s.phases {
			p.seconds.replace(s.marks())
		}
		for _, m := range s.members {
			m.repaired, m.slow = m.repaired || m.slow != nil, nil
		}
	}
	return saved
}

func (s *stage) hasSuspects() bool {
	return slices.ContainsFunc(s.members, func(m *member) bool { return m.slow != nil })
}

func (s *stage) marks() [][]bool {
	marks := make([][]bool, len(s.members))
	for i, m := range s.members {
		marks[i] = m.slow
	}
	return marks
}

// slowestOfTheRest is each row's largest work among the members that are not marked slow in it.
func (s *stage) slowestOfTheRest() []float64 {
	largest := make([]float64, len(s.slowest))
	for i, m := range s.members {
		for row, work := range s.work[i] {
			if (m.slow == nil || !m.slow[row]) && float64(work) > largest[row] {
				largest[row] = float64(work)
			}
		}
	}
	for row, work := range largest {
		if work == 0 && !slices.ContainsFunc(s.members, func(m *member) bool { return m.slow == nil || !m.slow[row] }) {
			largest[row] = s.slowest[row]
		}
	}
	return largest
}

func (m *member) mark(row int) {
	if m.slow == nil {
		m.slow = make([]bool, len(m.stage.slowest))
	}
	m.slow[row] = true
}
