package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/steplens/steplens/internal/support/words"
	"github.com/steplens/steplens/internal/testkit/sim/flightsim"
)

// dumps times the report on a hung job's flight-recorder dumps, and PyTorch's own analyzer on the same files.
func (b *bench) dumps(ctx context.Context) error {
	const tensor, stages, ring = 8, 4, 2000
	job := flightsim.Job{Tensor: tensor, Stages: stages, Data: max(b.dumpRanks/tensor/stages, 1), Steps: ring / 10, Ring: ring, Version: "2.10", Stacks: true}
	job.Faults = []flightsim.Fault{{Kind: flightsim.Stuck, Rank: job.Ranks() / 3, At: 6}}
	dir, err := b.emptyFolder("dumps")
	if err != nil {
		return err
	}
	defer b.discard(dir)
	var size int64
	for rank, dump := range job.Dumps() {
		content := flightsim.Pickle(dump)
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint("trace_", rank)), content, 0o600); err != nil {
			return err
		}
		size += int64(len(content))
	}
	fmt.Printf("\ndumps: %s of %s entries each, %s; rank %d is stuck\n", words.Count(job.Ranks(), "rank"), words.Number(ring), words.Bytes(size), job.Faults[0].Rank)
	run, ours, err := b.report(ctx, dir, nil)
	if err != nil {
		return err
	}
	fmt.Printf("steplens: %.1f s, %.1f s of CPU, %s at peak; findings %v\n", ours.wall.Seconds(), ours.cpu.Seconds(), words.Bytes(ours.peakBytes), run.Findings)
	if b.frTracePath == "" {
		return nil
	}
	p, err := startProcess(ctx, b.frTracePath, dir)
	if err != nil {
		return err
	}
	theirs, err := processes{p}.during(p.wait)
	if err != nil {
		return err
	}
	fmt.Printf("torchfrtrace: %.1f s, %.1f s of CPU, %s at peak; steplens takes %s of its time, and %s of its CPU\n",
		theirs.wall.Seconds(), theirs.cpu.Seconds(), words.Bytes(theirs.peakBytes),
		words.Percent(ours.wall.Seconds()/theirs.wall.Seconds()), words.Percent(ours.cpu.Seconds()/theirs.cpu.Seconds()))
	return nil
}
