package dialect_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/steplens/steplens/internal/dialect"
)

func TestTrainingRoles(t *testing.T) {
	for want, names := range map[dialect.Role][]string{
		dialect.RoleStep: {"step", "train.step", "megatron.train.iteration", "megatron.train_step", "rl.grpo.step", "nv.dl.training.iteration"},
		dialect.RoleJob:  {"megatron.train", "megatron.pretrain", "megatron.train.first_iteration", "rl.sft_v2.job"},
		dialect.RoleStartup: {"megatron.startup.dataloader", "megatron.checkpoint.load", "megatron.load_checkpoint",
			"megatron.model_init", "nv.dl.training.checkpoint.load"},
		dialect.RoleCheckpoint: {"checkpoint", "megatron.checkpoint.exposed_save", "megatron.checkpoint.save.io_write",
			"megatron.save_checkpoint", "nv.dl.training.checkpoint.exposed_save"},
		dialect.RoleEvaluate:   {"evaluate", "megatron.evaluate", "megatron.evaluate.step", "nv.dl.training.evaluate.step"},
		dialect.RoleCompile:    {"compile"},
		dialect.RoleExchange:   {"megatron.p2p.recv_forward", "send_forward_recv_backward"},
		dialect.RoleCollective: {"grad_all_reduce", "param_all_gather", "reduce_scatter", "collective wait", "megatron.grad_sync.finish"},
		dialect.RoleData:       {"data_load", "data.next_batch"},
		dialect.RolePasses:     {"train.forward_backward", "megatron.train.iteration.forward_backward"},
		dialect.RoleForward:    {"forward", "megatron.microbatch.forward"},
		dialect.RoleBackward:   {"backward", "megatron.microbatch.backward"},
		dialect.RoleBackground: {"nccl:all_reduce (async)"},
		dialect.RoleOptimizer:  {"optimizer", "megatron.optimizer_step", "Optimizer.step#SGD.step"},
		dialect.RoleGC:         {"gc"},
		dialect.RoleCode:       {"megatron.train.log", "megatron.train.iteration_report"},
		dialect.RoleWork: {
			"megatron.checkpoint.save.finalize", "megatron.checkpoint.ft_heartbeat", "megatron.train.forward_pre_hook",
			// Were it start-up, each of NeMo-RL's workers would be a rank that never took a step.
			"rl.policy.load_model",
		},
	} {
		for _, name := range names {
			if got := dialect.Builtin().Training.Role(name); got != want {
				t.Errorf("%s has role %d, not %d", name, got, want)
			}
		}
	}
}

func TestUsersTrainingNamesWin(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.yaml")
	if err := os.WriteFile(path, []byte("training:\n  step: loop.iter\n  work: 'st*'\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	d, err := dialect.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]dialect.Role{"loop.iter": dialect.RoleStep, "step": dialect.RoleWork, "forward": dialect.RoleForward} {
		if got := d.Training.Role(name); got != want {
			t.Errorf("%s has role %d, not %d", name, got, want)
		}
	}
}
