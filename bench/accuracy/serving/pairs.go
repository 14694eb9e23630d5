package serving

import (
	"context"
	"slices"

	"github.com/steplens/steplens/internal/analysis/diff"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

const pairsName = "diff"

// measureDiff compares a fleet of eight with another seed's, and with one that is 1.2 times slower.
// Each seed draws its servers' own speeds anew, so a smaller fleet would truly differ from itself.
func measureDiff(ctx context.Context, firstSeed uint64, n int) (differed, caught int, err error) {
	for i := range uint64(n) {
		c, _ := scenario{}.draw(firstSeed + i)
		var runs [3]report.Run
		for side := range runs {
			c.Seed = 3*(firstSeed+i) + uint64(side)
			c.Requests = 1200
			c.Replicas = slices.Repeat([]servingsim.Replica{{Slowdown: [...]float64{1, 1, 1.2}[side]}}, 8)
			runs[side].Serving, _, err = analyze(ctx, c)
			if err != nil {
				return 0, 0, err
			}
		}
		if slices.ContainsFunc(report.Compare(&runs[0], &runs[1]).Measures, func(m diff.Measure) bool {
			return m.Verdict == diff.Worse || m.Verdict == diff.Better
		}) {
			differed++
		}
		slower := report.Compare(&runs[0], &runs[2])
		slower.ApplyGate(0.05)
		if !slower.Gate.Passed {
			caught++
		}
	}
	return differed, caught, nil
}
