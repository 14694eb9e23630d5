package rollout_test

import (
	"context"
	"fmt"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/rollout"
)

func ExampleStart() {
	attempt := func(ctx context.Context) (err error) {
		ctx, r := rollout.Start(ctx, "17", rollout.WithStep(3), rollout.WithGroup("4"))
		defer r.End(&err)

		err = rollout.Do(ctx, rollout.Generation, func(ctx context.Context, stage *rollout.Span) error {
			fmt.Println("generating for rollout", rollout.ID(ctx))
			stage.SetTokens(120, 480)
			return nil
		})
		if err == nil {
			r.SetReward(1)
		}
		return err
	}
	fmt.Println(attempt(context.Background()))
	// Output:
	// generating for rollout 17
	// <nil>
}

func ExampleStartStage() {
	// The driver sends the context with its task.
	ctx, r := rollout.Start(context.Background(), "17", rollout.WithStep(3))
	defer r.End(nil)
	message := steplens.InjectMap(ctx)

	// The worker's stage then belongs to the rollout.
	ctx, stage := rollout.StartStage(steplens.ExtractMap(context.Background(), message), rollout.Sandbox)
	defer stage.End(nil)
	for _, kv := range rollout.Attributes(ctx) {
		fmt.Println(kv.Key, kv.Value.String())
	}
	// Output:
	// steplens.rollout.id 17
	// steplens.rollout.step 3
}

func ExampleJoin() {
	// A judger has nothing but the id, and the rollout's span ended long ago.
	ctx := rollout.Join(context.Background(), "17", rollout.WithRun("grpo"))
	_, stage := rollout.StartStage(ctx, rollout.Judging)
	stage.End(nil)
	rollout.Amend(ctx, func(r *rollout.Span) { r.SetReward(0.5) })

	fmt.Println(rollout.TraceID("grpo", rollout.ID(ctx)))
	// Output: e1367f07dc3c949d22336890b83c258f
}
