package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/support/parallel"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

// liveOutcome is what a monitor would have seen of some runs with one fault each.
type liveOutcome struct {
	cuts int
	// flips counts the times that a finding closed while its fault lasted, or opened before or after it.
	flips int
	// opened and closed are the longest times from a fault's beginning and end until the finding followed.
	opened, closed time.Duration
	problems       []string
}

// watch reports on growing runs of some length at even intervals. The fault lasts for the second and third fifths.
// Each replica gets a request every two seconds, and all are silent for ten minutes in the middle of the fault.
func (s monthScenario) watch(firstSeed uint64, n int, length, interval time.Duration) (sum liveOutcome) {
	outcomes := make([]liveOutcome, n)
	parallel.Each(n, func() func(int) {
		return func(i int) { outcomes[i] = s.watchOne(firstSeed+uint64(i), length, interval) }
	})
	for _, o := range outcomes {
		sum = liveOutcome{sum.cuts + o.cuts, sum.flips + o.flips, max(sum.opened, o.opened), max(sum.closed, o.closed), append(sum.problems, o.problems...)}
	}
	return sum
}

func (s monthScenario) watchOne(seed uint64, length, interval time.Duration) (o liveOutcome) {
	c, fault := s.draw(seed, 1), s.fault
	fault.From, fault.To = length/5, 3*length/5
	if fault.Kind == sim.SmallBatch {
		fault.Factor = 3 // With less, the queue would outlast the run.
	}
	c.LongRun = sim.LongRun{Length: length, TimeScale: 2 * c.Rate, Faults: []sim.Fault{fault}, Silence: [2]time.Duration{2 * length / 5, 2*length/5 + 10*time.Minute}}
	table, wasOpen := sim.Table(c), false
	o.opened, o.closed = length, length
	for at := interval; at <= length; at += interval {
		_, d := serving.Analyze(sim.Cut(table, at), serving.Objectives{})
		open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == s.kind && f.Ongoing })
		o.cuts++
		switch lasts := fault.From < at && at <= fault.To; {
		case open == wasOpen:
		case open && lasts:
			o.opened = min(o.opened, at-fault.From)
		case !open && at > fault.To:
			o.closed = min(o.closed, at-fault.To)
		default:
			o.flips, o.problems = o.flips+1, append(o.problems, fmt.Sprintf("seed %d: ongoing became %v at %v of %+v", seed, open, at, fault))
		}
		wasOpen = open
	}
	return o
}
