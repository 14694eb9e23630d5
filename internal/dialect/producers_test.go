package dialect_test

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

// These jobs have the names and the nesting that their producers' sources give, and made-up times.

const ms = time.Millisecond

type (
	attributes = recordtest.Attributes
	span       = recordtest.Span
)

func reportOf(t *testing.T, requests ...record.Request) *report.Run {
	t.Helper()
	source := recordtest.Load(requests...)
	all, err := runs.All(t.Context(), source, dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Fatalf("got %d runs, %v", len(all), err)
	}
	r, err := report.Build(t.Context(), source, all[0], report.Options{Dialect: dialect.Builtin()})
	if err != nil || r.Training == nil {
		t.Fatalf("got %+v, %v", r, err)
	}
	return r
}

// megatronRank is one of four ranks, of which rank 2 takes longer over each forward pass. Each has drawn its own run id.
func megatronRank(rank int, extra time.Duration) record.Request {
	spans := []span{
		{Name: "nv.dl.training.startup.dataloader", Start: 100 * ms, End: 900 * ms},
		{Name: "nv.dl.training.startup", End: 1000 * ms},
	}
	for step := range 30 {
		at := 1000*ms + time.Duration(step)*(110*ms+extra)
		computed, synced := at+80*ms+time.Duration(step*rank%3)*ms, at+90*ms+extra
		if rank == 2 {
			computed += extra
		}
		number := attributes{"nv.dl.training.step": 101 + step}
		spans = append(spans,
			span{Name: "nv.dl.training.checkpoint.save.finalize", Start: at, End: at + ms},
			span{Name: "nv.mcore.microbatch.forward", Start: at + ms, End: computed},
			span{Name: "nv.mcore.grad_sync.finish", Start: computed, End: synced},
			span{Name: "nv.dl.training.iteration.forward_backward", Start: at + ms, End: synced},
			span{Name: "nv.dl.training.iteration.optimizer_step", Start: synced, End: synced + 18*ms},
			span{Name: "nv.dl.training.iteration", Start: at + ms, End: synced + 18*ms, Attributes: number},
			span{Name: "nv.mlm.train.iteration_report", Start: synced + 18*ms, End: synced + 20*ms},
			span{Name: "nv.dl.training.iter_block", Start: at, End: synced + 20*ms, Attributes: number})
	}
	return recordtest.Spans(attributes{
		"service.name": "megatron-lm", "nemo.run.id": "0123456789a" + string(rune('0'+rank)),
		"nv.dl.rank": rank, "nv.dl.world_size": 4, "nv.dl.topology.size.pp": 1,
	}, spans...)
}

func TestMegatronUnderItsNewerNames(t *testing.T) {
	for extra, slow := range map[time.Duration][]int{0: nil, 60 * ms: {2}} {
		r := reportOf(t, megatronRank(0, extra), megatronRank(1, extra), megatronRank(2, extra), megatronRank(3, extra))
		if r.Training.Ranks != 4 || r.Training.Steps != 30 || len(r.Findings) != len(slow) {
			t.Fatalf("with %v extra: %d ranks, %d steps, %+v", extra, r.Training.Ranks, r.Training.Steps, r.Findings)
		}
		for _, f := range r.Findings {
			if f.Kind != finding.Straggler || !slices.Equal(f.Ranks, slow) || f.Phase != "nv.mcore.microbatch.forward" || f.Steps[1] != 130 {
				t.Errorf("got %+v", f)
			}
		}
	}
}

// singleController is NeMo-RL's launcher, which only starts up, and its controller. That saves within every
// fifth step, while threads dispatch rollouts, snapshot them and finish the save.
func singleController(save time.Duration) []record.Request {
	resource := func(pid int) attributes {
		return attributes{"nemo.run.id": "grpo", "nv.dl.rank": 0, "nv.dl.world_size": 1, "process.pid": pid}
	}
	var spans []span
	at := 5000 * ms
	for step := 1; step <= 20; step++ {
		number, end := attributes{"rl.iteration": step}, at+1000*ms
		spans = append(spans,
			span{Name: "rl.sc.generate_and_push", Start: at + 10*ms, End: at + 600*ms, Attributes: attributes{"rl.target_step": step + 1}},
			span{Name: "rl.sc.rollout_checkpoint.save", Start: at + 100*ms, End: at + 700*ms, Attributes: number},
			span{Name: "rl.sc.policy_training", Start: at + 50*ms, End: end, Attributes: number})
		if step%5 == 0 {
			spans = append(spans,
				span{Name: "rl.sc.checkpointing", Start: end, End: end + save, Attributes: number},
				span{Name: "rl.checkpoint.finalize", Start: end + save, End: end + save + 800*ms, Attributes: number})
			end += save
		}
		spans = append(spans, span{Name: "rl.sc.step", Start: at, End: end, Attributes: number})
		at = end
	}
	return []record.Request{
		recordtest.Spans(resource(1), span{Name: "rl.setup.workers", Start: 100 * ms, End: 4000 * ms}, span{Name: "rl.startup", End: 4000 * ms}),
		recordtest.Spans(resource(2), append(spans, span{Name: "rl.sc.job", Start: 4900 * ms, End: at + 900*ms})...),
	}
}

func TestOnlyTheSavesThatBlockNeMoRLCost(t *testing.T) {
	if r := reportOf(t, singleController(50*ms)...); len(r.Findings) != 0 || r.Training.Steps != 20 {
		t.Errorf("with quick saves: %d steps, %+v", r.Training.Steps, r.Findings)
	}
	r := reportOf(t, singleController(2000*ms)...)
	if len(r.Findings) != 1 || r.Findings[0].Kind != finding.Checkpoint || math.Abs(r.Findings[0].CostSeconds-8) > 0.01 {
		t.Errorf("with four saves of 2 s: %+v", r.Findings)
	}
}

func TestNeMoRLsRolloutsBelongToTheStepThatTheyAreFor(t *testing.T) {
	text, err := json.Marshal(reportOf(t, singleController(0)...).Rollouts)
	if err != nil || !strings.Contains(string(text), `"step":21`) || strings.Contains(string(text), `"step":1,`) {
		t.Errorf("want the steps 2 to 21 in %s (%v)", text, err)
	}
}
