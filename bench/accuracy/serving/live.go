package serving

import (
	"fmt"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/serving"
	sim "github.com/steplens/steplens/internal/testkit/sim/servingsim"
	"github.com/steplens/steplens/internal/testkit/tally"
)

// watch reports on growing runs of some length at even intervals. The fault lasts for the second and third fifths.
// Each replica gets a request every two seconds, and all are silent for ten minutes in the middle of the fault.
func (s monthScenario) watch(firstSeed uint64, n int, length, interval time.Duration) tally.Live[time.Duration] {
	return tally.SumLive(firstSeed, n, func(seed uint64) tally.Live[time.Duration] { return s.watchOne(seed, length, interval) })
}

func (s monthScenario) watchOne(seed uint64, length, interval time.Duration) (o tally.Live[time.Duration]) {
	c := s.draw(seed, 1)
	fault := s.fault
	fault.From, fault.To = length/5, 3*length/5
	if fault.Kind == sim.SmallBatch {
		fault.Factor = 3 // With less, the queue would outlast the run.
	}
	c.LongRun = sim.LongRun{
		Length: length, TimeScale: 2 * c.Rate, Faults: []sim.Fault{fault}, Silence: [2]time.Duration{2 * length / 5, 2*length/5 + 10*time.Minute},
	}
	table := sim.Table(c)
	o.Opened, o.Closed = length, length
	for at := interval; at <= length; at += interval {
		_, d := serving.Analyze(sim.Cut(table, at), serving.Objectives{})
		open := slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.Kind == s.kind && f.Ongoing })
		if o.See(open, fault.From < at && at <= fault.To, at-fault.From, at-fault.To) {
			o.Problems = append(o.Problems, fmt.Sprintf("seed %d: ongoing became %v at %v of %+v", seed, open, at, fault))
		}
	}
	return o
}
