package rollouts

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/support/stats"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// seriesPoints is the length past which a series takes the means of blocks.
	seriesPoints = 2000
	// seriesAttempts is enough for each block's mean to be steady. A larger run is sampled evenly.
	seriesAttempts = 200_000
)

// series returns the measures by which two runs are compared.
func (a *analysis) series() []stats.Series {
	var lengths, perToken []float64
	self := make([][]float64, len(a.Stages))
	stride, passed := 1+len(a.Attempts)/seriesAttempts, 0
	for _, b := range a.compared {
		if b.round == 0 || b.step == unknown.Int {
			lengths = append(lengths, b.seconds())
		}
		for _, e := range b.entries {
			passed++
			if passed%stride != 0 || !e.ended || !e.complete {
				continue
			}
			attempt := a.attempt(e)
			for _, v := range attempt.Visits {
				self[v.Stage] = append(self[v.Stage], float64(v.Self))
			}
			for _, c := range attempt.Calls {
				if c.Output > 0 {
					perToken = append(perToken, float64(c.Seconds)/float64(c.Output))
				}
			}
		}
	}
	var stages []stats.Series
	for stage, values := range self {
		stages = append(stages, stats.Series{Name: "stage " + a.Stages[stage].Name, Seconds: stats.BlockMeans(values, seriesPoints)})
	}
	slices.SortFunc(stages, func(x, y stats.Series) int { return cmp.Compare(x.Name, y.Name) })
	all := append([]stats.Series{
		{Name: "step", Seconds: stats.BlockMeans(lengths, seriesPoints)},
		{Name: "per token", Seconds: stats.BlockMeans(perToken, seriesPoints)},
	}, stages...)
	return slices.DeleteFunc(all, func(s stats.Series) bool { return len(s.Seconds) == 0 })
}
