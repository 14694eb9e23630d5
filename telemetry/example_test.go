package telemetry_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/telemetry"
)

func ExampleSetup() {
	ctx := context.Background()
	// With no options, the environment decides all of this.
	tel, err := telemetry.Setup(ctx,
		telemetry.WithEnabled(true),
		telemetry.WithRunID("llama-sft"),
		telemetry.WithRank(7, 8),
		telemetry.WithSpanGroups("per_step"),
		telemetry.WithConsole(io.Discard))
	if err != nil {
		fmt.Println(err)
	}
	defer tel.Shutdown(ctx) //nolint:errcheck // what is lost gets logged

	fmt.Println(tel.RunID(), tel.Exporting(), steplens.Step.Enabled())
	// Output: llama-sft true true
}

func ExampleSetup_badValue() {
	_, err := telemetry.Setup(context.Background(), telemetry.WithStrategy("everyone"))
	fmt.Println(err)
	// Output: set up telemetry: WithStrategy is "everyone": want one of all_ranks, first_rank_per_node, sampled, single_rank
}

func ExampleDefineStrategy() {
	ends := telemetry.DefineStrategy("ends", func(p telemetry.Process) bool {
		return p.Rank == 0 || p.Rank == p.WorldSize-1
	})
	for rank := range 3 {
		ctx := context.Background()
		tel, _ := telemetry.Setup(ctx, ends, telemetry.WithRank(rank, 3), telemetry.WithConsole(io.Discard),
			// STEPLENS_ENABLED and STEPLENS_EXPORT_STRATEGY can still change these.
			telemetry.WithDefaults(telemetry.WithEnabled(true), telemetry.WithStrategy("ends")))
		fmt.Println(rank, tel.Exporting())
		_ = tel.Shutdown(ctx)
	}
	// Output:
	// 0 true
	// 1 false
	// 2 true
}

func ExampleTelemetry_LogHandler() {
	ctx := context.Background()
	tel, _ := telemetry.Setup(ctx, telemetry.WithEnabled(true), telemetry.WithLogs(true), telemetry.WithConsole(io.Discard))

	logger := slog.New(slog.NewMultiHandler(slog.NewTextHandler(io.Discard, nil), tel.LogHandler(slog.LevelWarn)))
	logger.WarnContext(ctx, "the loss spiked", "loss", 11.2)
	fmt.Println(tel.Shutdown(ctx), tel.Dropped())
	// Output: <nil> {0 0}
}
