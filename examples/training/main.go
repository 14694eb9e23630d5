// Command training fits a line by data-parallel gradient descent, and shows how
// to instrument a training loop. Sleeps stand in for the time on a GPU.
//
// With no arguments it is one rank, set up by the environment alone:
//
//	export STEPLENS_ENABLED=1 STEPLENS_SPAN_GROUPS=per_step STEPLENS_EXPORT_STRATEGY=all_ranks
//	go run ./examples/training
//
// It can also start several ranks and plant a fault for "steplens report" to find:
//
//	go run ./examples/training -ranks 4 -steps 40 -slow-rank 2
package main

import (
	"context"
	"flag"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/telemetry"
)

var (
	ranks    = flag.Int("ranks", 1, "start this many ranks, as child processes")
	steps    = flag.Int("steps", 10, "train for this many steps")
	slowRank = flag.Int("slow-rank", -1, "make the forward pass of this rank three times as slow")
	hangRank = flag.Int("hang-rank", -1, "make this rank hang while it loads data, halfway through")
	hubAddr  = flag.String("hub", "", "meet the other ranks at this address (set by -ranks)")
)

func main() {
	flag.Parse()
	os.Exit(run())
}

func run() (exitCode int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if *ranks > 1 {
		if err := launch(ctx, *ranks); err != nil {
			slog.Error("the job failed", "error", err)
			return 1
		}
		return 0
	}

	tel, err := telemetry.Setup(ctx)
	if err != nil {
		slog.Error("cannot start", "error", err)
		return 2
	}
	defer tel.Shutdown(ctx) //nolint:errcheck // what is lost gets logged, and does not fail the job

	rank, _ := tel.Rank()
	t := trainer{
		rank: rank,
		data: rand.New(rand.NewPCG(1, uint64(rank))),
		log:  slog.New(slog.NewMultiHandler(slog.Default().Handler(), tel.LogHandler(nil))).With("rank", rank),
	}
	t.log.Info("starting", "run", tel.RunID(), "exporting", tel.Exporting())
	if err := t.train(steplens.ExtractEnv(ctx, os.Environ())); err != nil {
		t.log.Error("training stopped", "error", err)
		if ctx.Err() == nil { // being told to stop is no crash
			tel.RecordExit(1, err)
		}
		return 1
	}
	return 0
}

// trainer learns the slope of y = 3x.
type trainer struct {
	rank  int
	peers peers
	data  *rand.Rand
	log   *slog.Logger

	slope, loss float64
}

func (t *trainer) train(ctx context.Context) (err error) {
	t.peers, err = join(*hubAddr)
	if err != nil {
		return err
	}
	defer t.peers.close()

	ctx, job := steplens.Start(ctx, steplens.Job, "train")
	defer job.End(&err)
	for i := range *steps {
		began := time.Now()
		err := steplens.Do(ctx, steplens.Step, "step", func(ctx context.Context) error {
			return t.step(ctx, i)
		}, steplens.Int(steplens.DLIteration, i))
		if err != nil {
			return err
		}
		steplens.TrainingMetrics.StepDuration.Record(ctx, time.Since(began))
		steplens.TrainingMetrics.Loss.Record(ctx, t.loss)
	}
	return steplens.Do(ctx, steplens.Checkpoint, "checkpoint", func(ctx context.Context) error {
		t.log.InfoContext(ctx, "done", "slope", t.slope, "loss", t.loss)
		return work(ctx, 10*time.Millisecond)
	}, steplens.Int(steplens.DLIteration, *steps))
}

func (t *trainer) step(ctx context.Context, i int) error {
	var x, residual, gradient float64
	for _, phase := range []struct {
		group *steplens.Group
		name  string
		run   func(context.Context) error
	}{
		{steplens.Step, "data_load", func(ctx context.Context) error {
			if t.rank == *hangRank && i == *steps/2 {
				<-ctx.Done()
			}
			x = t.data.NormFloat64()
			return work(ctx, time.Millisecond)
		}},
		{steplens.ForwardBackward, "forward", func(ctx context.Context) error {
			residual = (t.slope - 3) * x
			t.loss = residual * residual
			if t.rank == *slowRank {
				return work(ctx, 180*time.Millisecond)
			}
			return work(ctx, 60*time.Millisecond)
		}},
		{steplens.ForwardBackward, "backward", func(ctx context.Context) error {
			gradient = 2 * residual * x
			return work(ctx, 120*time.Millisecond)
		}},
		{steplens.ForwardBackward, "all_reduce", func(ctx context.Context) (err error) {
			gradient, err = t.peers.mean(ctx, gradient)
			return err
		}},
		{steplens.Optimizer, "optimizer", func(ctx context.Context) error {
			t.slope -= 0.2 * gradient
			return work(ctx, 10*time.Millisecond)
		}},
	} {
		if err := steplens.Do(ctx, phase.group, phase.name, phase.run); err != nil {
			return err
		}
	}
	return nil
}

func work(ctx context.Context, d time.Duration) error {
	time.Sleep(d)
	return ctx.Err()
}
