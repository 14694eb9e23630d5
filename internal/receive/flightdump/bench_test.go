package flightdump_test

import (
	"testing"

	"github.com/steplens/steplens/internal/receive/flightdump"
	sim "github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

func BenchmarkPickleOfAFullRing(b *testing.B) {
	job := sim.Job{Tensor: 2, Data: 2, Stages: 2, Steps: 200, Ring: 2000, Version: "2.10", Stacks: true, Faults: []sim.Fault{{Rank: 5, At: 1}}}
	content := sim.Pickle(dumpOf(job, 0))
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		dump, err := flightdump.Parse(content)
		if err != nil {
			b.Fatal(err)
		}
		dump.Record()
	}
}

func dumpOf(job sim.Job, rank int) sim.Dump {
	for own, dump := range job.Dumps() {
		if own == rank {
			return dump
		}
	}
	return nil
}
