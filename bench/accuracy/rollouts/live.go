package rollouts

import (
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/record/recordtest"
	sim "github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	"github.com/steplens/steplens/internal/testkit/tally"
)

// watch reports on n growing runs, once in each of their steps, and at a different moment of each step. The fault lasts from
// one fifth of the run to three fifths.
func (s monthScenario) watch(firstSeed uint64, n, steps int) tally.Live[int] {
	return tally.SumLive(firstSeed, n, func(seed uint64) tally.Live[int] { return s.watchOne(seed, steps) })
}

func (s monthScenario) watchOne(seed uint64, steps int) (o tally.Live[int]) {
	c, _ := s.draw(seed, 1)
	fault := s.fault
	fault.From = steps / 5
	fault.To = 3 * steps / 5
	c.Steps = steps
	c.LongRun = sim.LongRun{Faults: []sim.Fault{fault}}
	table := sim.Table(c)
	o.Opened, o.Closed = steps, steps
	for step := 2; step <= steps; step++ {
		// The cut comes as one of the step's rollouts ends, while others run.
		at := table.Attempts[(step-1)*c.Rollouts+7*step%c.Rollouts].End
		_, d := rollouts.Analyze(sim.Cut(table, time.Duration(at-recordtest.Epoch.UnixNano())))
		open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == s.kind && f.Ongoing })
		if o.See(open, fault.From <= step && step <= fault.To, step-fault.From, step-fault.To) {
			o.Problems = append(o.Problems, fmt.Sprintf("seed %d: ongoing became %v in step %d of %+v", seed, open, step, fault))
		}
	}
	return o
}
