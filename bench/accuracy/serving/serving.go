// Package serving measures how often the serving report names a slow replica, and how often it accuses a healthy one.
package serving

import (
	"context"
	"fmt"
	"time"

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
		sum, err := each.measure(ctx, s.Seed, s.Runs)
		if err != nil {
			return err
		}
		short.Add(each.name, s.Runs,
			suite.Percent(sum.named, s.Runs, each.slow), suite.Percent(sum.accused, s.Runs, true), suite.Percent(sum.busier, s.Runs, each.busier))
		s.Judge(each.name, each.passes(sum, s.Runs), "99% named and at most 1% accused", sum.faults...)
	}
	s.Print(short, "scenario", "runs", "named", "accused a healthy one", "called busier")

	if s.Wants(pairsName, s.Runs) {
		differed, caught, err := measureDiff(ctx, s.Seed, s.Runs)
		if err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "%s: of %d pairs, %d of one setting differed, and %d with a 1.2x slower fleet failed a gate of 5%%\n\n",
			pairsName, s.Runs, differed, caught)
	}

	long := make([]suite.LongScenario[time.Duration], len(monthScenarios))
	for i, each := range monthScenarios {
		long[i].Name = each.name
		long[i].Months = func(seed uint64, n int) tally.Months { return each.measure(seed, n, 30) }
		if each.kind != "" {
			long[i].Live = func(seed uint64, n int) tally.Live[time.Duration] {
				return each.watch(seed, n, 12*time.Hour, 4*time.Minute)
			}
		}
	}
	suite.MeasureLong(s, long)
	return nil
}
