package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/words"
	"github.com/steplens/steplens/internal/testkit/sim/rolloutsim"
	"github.com/steplens/steplens/internal/testkit/sim/servingsim"
)

func (b *bench) simulatedRollouts(ctx context.Context) error {
	const perStep = 1000
	config := rolloutsim.Config{Steps: max(b.rollouts/perStep, 1), Rollouts: perStep, Workers: make([]rolloutsim.Worker, 32), BatchCost: 1}
	fmt.Printf("\nrollouts: %s from 32 workers\n", words.Count(b.rollouts, "XTuner rollout"))
	return b.simulated(ctx, "rollouts", func(sink record.Sink) error { return rolloutsim.Run(ctx, config, sink) })
}

func (b *bench) simulatedServing(ctx context.Context) error {
	config := servingsim.Config{Requests: b.requests, Replicas: make([]servingsim.Replica, 16), Producer: servingsim.TensorRT}
	fmt.Printf("\nserving: %s to 16 replicas\n", words.Count(b.requests, "TensorRT-LLM request"))
	return b.simulated(ctx, "serving", func(sink record.Sink) error { return servingsim.Run(ctx, config, sink) })
}

// simulated times the report on what a simulator writes to a data folder.
func (b *bench) simulated(ctx context.Context, job string, simulate func(record.Sink) error) error {
	dir, err := b.emptyFolder(job)
	if err != nil {
		return err
	}
	defer b.discard(dir)
	writer, err := local.Open(dir, store.Options{})
	if err != nil {
		return err
	}
	if err := errors.Join(simulate(ingest.FromFiles(writer)), writer.Close(ctx)); err != nil {
		return err
	}
	for _, when := range []string{"that makes the summaries", "from them"} {
		run, used, err := b.report(ctx, "--data="+dir, nil)
		if err != nil {
			return err
		}
		fmt.Printf("the report on %s, %s: %.2f s, %.2f s of CPU, %s at peak; findings %v\n",
			words.Count(run.Spans, "span"), when, used.wall.Seconds(), used.cpu.Seconds(), words.Bytes(used.peakBytes), run.Findings)
	}
	return nil
}
