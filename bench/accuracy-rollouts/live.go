package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/support/parallel"
	sim "github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
)

// liveScore is what a monitor would have seen of some runs with one fault each.
type liveScore struct {
	cuts int
	// flips counts the times that a finding closed while its fault lasted, or opened before or after it.
	flips int
	// opened and closed are the most steps from a fault's beginning and end until the finding followed.
	opened, closed int
	problems       []string
}

// watch reports on growing runs of so many steps, once in each step, and at another moment of each.
// The fault lasts for the second and third fifths.
func (s monthScenario) watch(firstSeed uint64, n, steps int) (sum liveScore) {
	scores := make([]liveScore, n)
	parallel.Each(n, func() func(int) {
		return func(i int) { scores[i] = s.watchOne(firstSeed+uint64(i), steps) }
	})
	for _, o := range scores {
		sum = liveScore{sum.cuts + o.cuts, sum.flips + o.flips, max(sum.opened, o.opened), max(sum.closed, o.closed), append(sum.problems, o.problems...)}
	}
	return sum
}

func (s monthScenario) watchOne(seed uint64, steps int) (o liveScore) {
	c, _ := s.draw(seed, 1)
	fault := s.fault
	fault.From, fault.To = steps/5, 3*steps/5
	c.Steps, c.LongRun = steps, sim.LongRun{Faults: []sim.Fault{fault}}
	table, wasOpen := sim.Table(c), false
	o.opened, o.closed = steps, steps
	for step := 2; step <= steps; step++ {
		// The cut comes as one of the step's rollouts ends, while others run.
		at := table.Attempts[(step-1)*c.Rollouts+7*step%c.Rollouts].End
		_, d := rollouts.Analyze(sim.Cut(table, time.Duration(at-recordtest.Epoch.UnixNano())))
		open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == s.kind && f.Ongoing })
		o.cuts++
		switch lasts := fault.From <= step && step <= fault.To; {
		case open == wasOpen:
		case open && lasts:
			o.opened = min(o.opened, step-fault.From)
		case !open && step > fault.To:
			o.closed = min(o.closed, step-fault.To)
		default:
			o.flips, o.problems = o.flips+1, append(o.problems, fmt.Sprintf("seed %d: ongoing became %v in step %d of %+v", seed, open, step, fault))
		}
		wasOpen = open
	}
	return o
}
