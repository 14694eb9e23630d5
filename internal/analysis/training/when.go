package training

import (
	"slices"
	"time"

	"github.com/steplens/steplens/internal/runs"
)

// timesOf returns when some rows began and ended: by the clock of the first accused rank, or else of any that ran them.
func (g *grid) timesOf(rows rowRange, accused []int) (began, ended time.Time) {
	members := g.members()
	if i := slices.IndexFunc(members, func(m *member) bool { return len(accused) > 0 && m.rank == accused[0] }); i > 0 {
		members[0], members[i] = members[i], members[0]
	}
	timesOfRow := func(row int) (start, end int64) {
		for _, m := range members {
			for _, l := range m.lives {
				at, found := l.FindStep(g.numbers[row] - l.offset)
				if found && int(l.rows[at]) == row {
					return l.Steps[at].Start, l.Steps[at].End
				}
			}
		}
		return 0, 0
	}
	start, _ := timesOfRow(rows.first)
	_, end := timesOfRow(rows.last)
	if start == 0 || end == 0 {
		return began, ended
	}
	// The two may be from hosts whose clocks differ.
	return runs.Instant(start), runs.Instant(max(start, end))
}

const (
	// A fault is over after a quarter as many quiet steps as it lasted, within these bounds. Noise
	// that is alike from step to step can hide a small lead for dozens of steps.
	minQuietRows, maxQuietRows = 5, 50
	// maxQuietSeconds replaces maxQuietRows where that many steps take less time.
	maxQuietSeconds = 30
	// A fault that comes and goes must also stay away for this many times its longest recent gap.
	// Of stalls at random times, one in 800 comes later than that after 15 gaps have been seen.
	quietGaps = 3
	// maxLagSeconds is how far behind the rest a rank's spans may arrive: by default a Collector then stops retrying.
	maxLagSeconds = 300
)

// stillHolds reports whether a fault that showed in some spells has not been quiet for long enough to be over.
func (g *grid) stillHolds(spells []rowRange, accused []int) bool {
	last := spells[len(spells)-1].last
	quiet := rowRange{last + 1, g.lastHeard(accused)}
	if g.superseded || g.seconds(quiet) > g.stretchLength() {
		return false
	}
	longestGap := 0
	for i := len(spells) - 1; i > 0 && g.seconds(rowRange{spells[i].first, last}) <= g.stretchLength(); i-- {
		longestGap = max(longestGap, spells[i].first-spells[i-1].last-1)
	}
	lasted := float64(last - spells[0].first + 1)
	allowed := max(minQuietRows, min(lasted/4, max(maxQuietRows, maxQuietSeconds/g.step)), float64(quietGaps*longestGap))
	return float64(quiet.count()) <= allowed
}

// lastHeard returns the last row that can show that a fault is over. A rank is given its peers' times in
// the rows that it lacks, so it looks healthy until its spans arrive. An accused one is waited for without limit.
func (g *grid) lastHeard(accused []int) int {
	end := len(g.numbers) - 1
	heard := end
	for _, s := range g.stages {
		for _, m := range s.members {
			l := m.lives[len(m.lives)-1]
			_, isAccused := slices.BinarySearch(accused, m.rank)
			if l.current && (isAccused || g.seconds(rowRange{l.extent.last + 1, end}) <= maxLagSeconds) {
				heard = min(heard, l.extent.last)
			}
		}
	}
	return heard
}
