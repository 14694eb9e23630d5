package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/steplens/steplens/internal/ingest"
	"github.com/steplens/steplens/internal/sim/rolloutsim"
	"github.com/steplens/steplens/internal/sim/servingsim"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/words"
)

// simulated times the report on a simulated job.
func (b *bench) simulated(job string) error {
	fmt.Println(map[string]string{
		"rollouts": words.Count(b.rollouts, "XTuner rollout") + " from 32 workers",
		"serving":  words.Count(b.requests, "TensorRT-LLM request") + " to 16 replicas",
	}[job])
	data, err := b.emptyFolder(job)
	if err != nil {
		return err
	}
	// Another process fills the folder, because a child's peak memory starts from its parent's.
	fill := exec.Command(os.Args[0], "-fill", job, "-keep", data, "-rollouts", strconv.Itoa(b.rollouts), "-requests", strconv.Itoa(b.requests))
	if output, err := fill.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	_, _, err = b.timeReport(data)
	return err
}

func (b *bench) fill(job string) error {
	ctx := context.Background()
	writer, err := local.Open(b.dir, store.Options{})
	if err != nil {
		return err
	}
	if job == "rollouts" {
		const perStep = 1000
		config := rolloutsim.Config{Steps: max(b.rollouts/perStep, 1), Rollouts: perStep, Workers: make([]rolloutsim.Worker, 32), BatchCost: 1}
		err = rolloutsim.Run(ctx, config, ingest.FromFiles(writer))
	} else {
		config := servingsim.Config{Requests: b.requests, Replicas: make([]servingsim.Replica, 16), Producer: servingsim.TensorRT}
		err = servingsim.Run(ctx, config, ingest.FromFiles(writer))
	}
	return errors.Join(err, writer.Close(ctx))
}
