// Package rollouts measures how often the rollouts report names a slow worker, and
// how often it accuses a healthy one. The delays of growing runs are in steps.
package rollouts

import (
	"context"

	"github.com/steplens/steplens/bench/accuracy/suite"
	"github.com/steplens/steplens/internal/testkit/tally"
)

// Measure runs the scenarios that the suite wants.
func Measure(ctx context.Context, s *suite.Suite) error {
	var short suite.Table
	for _, each := range scenarios {
		if !s.Wants(each.name, s.Runs) {
			continue
		}
		sum, err := each.score(ctx, s.Seed, s.Runs)
		if err != nil {
			return err
		}
		short.Add(each.name, s.Runs,
			suite.Percent(s.Runs-sum.missed, s.Runs, each.slow()), suite.Percent(sum.accused, s.Runs, true), suite.Percent(sum.stages, s.Runs, true))
		s.Judge(each.name, 100*max(sum.missed, sum.accused) <= s.Runs, "99% named and at most 1% accused", sum.faults...)
	}
	s.Print(short, "scenario", "runs", "named", "accused", "false stage")

	long := make([]suite.LongScenario[int], len(monthScenarios))
	for i, each := range monthScenarios {
		long[i].Name = each.name
		long[i].Months = func(seed uint64, n int) tally.Months { return each.measure(seed, n, 30) }
		if each.kind != "" {
			long[i].Live = func(seed uint64, n int) tally.Live[int] { return each.watch(seed, n, 100) }
		}
	}
	suite.MeasureLong(s, long)
	return nil
}
