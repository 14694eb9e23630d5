package training

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/stats"
)

// Heatmap shows who worked longer than their peers, and when.
type Heatmap struct {
	// Steps has the number of each step that was compared.
	Steps []int64
	// Rows are in order of rank.
	Rows []HeatmapRow
}

// HeatmapRow is one rank of a Heatmap.
type HeatmapRow struct {
	Rank int
	Host string
	// Accused says that a straggler finding names the rank.
	Accused bool
	// Leads has the rank's work less its peers' median in each step, as a share of the median step.
	Leads []float32
}

// heatmap is nil if no rank has a peer to be compared with.
func (g *grid) heatmap() *Heatmap {
	h := &Heatmap{Steps: g.numbers}
	for _, s := range g.compared() {
		for i, leads := range s.work.leads().all() {
			for row := range leads {
				leads[row] /= float32(g.step)
			}
			h.Rows = append(h.Rows, HeatmapRow{Rank: s.members[i].rank, Host: s.members[i].host, Leads: leads})
		}
	}
	if len(h.Rows) == 0 {
		return nil
	}
	slices.SortFunc(h.Rows, func(a, b HeatmapRow) int { return cmp.Compare(a.Rank, b.Rank) })
	return h
}

func (h *Heatmap) accuse(findings []finding.Finding) {
	for _, f := range findings {
		for i := 0; h != nil && f.Kind == finding.Straggler && i < len(h.Rows); i++ {
			if _, named := slices.BinarySearch(f.Ranks, h.Rows[i].Rank); named {
				h.Rows[i].Accused = true
			}
		}
	}
}

// longestSeries is the most values that a stats.Series has.
const longestSeries = 2048

// series returns each step's length, and each name's self time in it as a mean over the ranks.
func (g *grid) series() []stats.Series {
	ranks := 0
	for _, s := range g.stages {
		ranks += len(s.members)
	}
	byName := map[string][]float64{}
	for _, s := range g.stages {
		for _, p := range slices.Concat(s.phases, s.waits) {
			if byName[p.Name] == nil {
				byName[p.Name] = make([]float64, len(g.numbers))
			}
			for row, mean := range p.seconds.mean() {
				byName[p.Name][row] += mean * float64(len(s.members)) / float64(ranks)
			}
		}
	}
	all := []stats.Series{{Name: "step", Seconds: stats.BlockMeans(g.length, longestSeries)}}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		title := "phase " + name
		if name == steps.Untraced {
			title = "between steps"
		}
		all = append(all, stats.Series{Name: title, Seconds: stats.BlockMeans(byName[name], longestSeries)})
	}
	return all
}
