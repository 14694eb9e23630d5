package steplens_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steplens/steplens"
)

func ExampleDo() {
	for i := range 3 {
		err := steplens.Do(context.Background(), steplens.Step, "step", func(ctx context.Context) error {
			return steplens.Do(ctx, steplens.ForwardBackward, "forward", func(context.Context) error {
				if i == 2 {
					return errors.New("the loss is NaN")
				}
				return nil
			})
		}, steplens.Int(steplens.DLIteration, i))
		fmt.Println(i, err)
	}
	// Output:
	// 0 <nil>
	// 1 <nil>
	// 2 the loss is NaN
}

func ExampleStart() {
	save := func(ctx context.Context, step int) (err error) {
		_, span := steplens.Start(ctx, steplens.Checkpoint, "checkpoint", steplens.Int(steplens.DLIteration, step))
		defer span.End(&err)
		span.SetAttributes(steplens.Int("checkpoint.bytes", 1<<30))
		return errors.New("the disk is full")
	}
	fmt.Println(save(context.Background(), 100))
	// Output: the disk is full
}

func ExampleWrap() {
	count := steplens.Wrap(steplens.Step, "tokenize", func(_ context.Context, text string) (int, error) {
		return len(text) / 4, nil
	})
	fmt.Println(count(context.Background(), "where did the time go?"))
	// Output: 5 <nil>
}

func ExampleNewGroup() {
	// In a real program, a package-level variable.
	shard := steplens.NewGroup("shard", "storage")

	for _, spec := range []string{"default,storage", "none"} {
		if err := steplens.SetGroups(spec); err != nil {
			fmt.Println(err)
		}
		fmt.Println(shard.Enabled(), steplens.EnabledGroups())
	}
	// Output:
	// true [checkpoint evaluate job request rollout shard]
	// false []
}

func ExampleAttributes() {
	for _, kv := range steplens.Attributes(map[string]any{"model": "llama", "api_key": "sk-123", "timeout": time.Minute}) {
		fmt.Println(kv.Key, kv.Value.String())
	}
	// Output:
	// api_key [REDACTED]
	// model llama
	// timeout 60
}

func ExampleInjectEnv() {
	ctx := steplens.ExtractHeader(context.Background(), http.Header{
		"TRACEPARENT": {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
	})
	ctx, _ = steplens.WithBaggage(ctx, "job.owner", "research")

	// For a child process: cmd.Env = steplens.InjectEnv(ctx, os.Environ())
	env := steplens.InjectEnv(ctx, nil)
	fmt.Println(env)
	fmt.Println(steplens.Baggage(steplens.ExtractEnv(context.Background(), env), "job.owner"))
	// Output:
	// [BAGGAGE=job.owner=research TRACEPARENT=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01]
	// research
}

func ExampleSpan_Link() {
	// The previous pipeline stage sent steplens.MarshalContext(ctx) with its activations.
	received := []byte(`{"traceparent":"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}`)

	ctx := context.Background()
	peer := steplens.UnmarshalContext(ctx, received)
	_, span := steplens.Start(ctx, steplens.ForwardBackward, "forward", steplens.Int(steplens.DLMicrobatchID, 3))
	defer span.End(nil)
	span.Link(peer)
	fmt.Println(steplens.InjectMap(peer))
	// Output: map[traceparent:00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01]
}

func ExampleBroadcastContext() {
	link := make(chan []byte, 2) // stands in for the job's collective

	rank0, _ := steplens.WithBaggage(context.Background(), "job.owner", "research")
	_, _ = steplens.BroadcastContext(rank0, true, func(buf []byte) error { link <- buf; return nil })

	rank1, err := steplens.BroadcastContext(context.Background(), false, func(buf []byte) error { copy(buf, <-link); return nil })
	fmt.Println(steplens.Baggage(rank1, "job.owner"), err)
	// Output: research <nil>
}

func ExampleInstrument_Record() {
	ctx := context.Background()
	steplens.TrainingMetrics.Loss.Record(ctx, 2.31)
	steplens.RLMetrics.RolloutDuration.Record(ctx, 42*time.Second, steplens.RLAlgorithm.String("grpo"))
	fmt.Println("kept:", steplens.TrainingMetrics.Loss.Enabled(ctx)) // not before telemetry.Setup
	// Output: kept: false
}
