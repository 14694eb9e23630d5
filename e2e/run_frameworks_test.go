package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/testkit"
)

var quietFrameworks = []string{"HF_HUB_OFFLINE=1", "DO_NOT_TRACK=1", "DS_ACCELERATOR=cpu", "GLOO_SOCKET_IFNAME=lo", "PYTHONDONTWRITEBYTECODE=1"}

// The recordings of these jobs without their faults, testdata/captures/hook-*-healthy, show that nothing else is found.
func TestRunUnderEachFramework(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		job   string
		ranks int
		// want is as for wantFinding, and fact is in its text.
		want, fact                 string
		firstStep                  int
		tokens, saves, evaluations int64
	}{
		{"trainer", 1, "slow_code []", "publish (frameworks.py:", 1, 2560, 2, 2},
		{"lightning", 1, "slow_code []", "publish (frameworks.py:", 0, 2560, 2, 2},
		{"accelerate", 2, "straggler [1] forward", "compute (frameworks.py:", 0, 5120, 4, 0},
		{"deepspeed", 2, "straggler [1] forward", "compute (frameworks.py:", 1, 5120, 4, 0},
		{"direct_backward", 2, "straggler [1] forward", "in all_reduce", 0, 5120, 0, 0},
		{"pipelining", 2, "stage_imbalance [1]", "stage 1", 0, 2560, 0, 0},
		{"tensor_parallel", 2, "straggler [1] forward", "in collective_wait", 0, 2560, 0, 0},
		{"groups", 4, "straggler [1] forward", "its peer ", 0, 10240, 0, 0},
		{"notebook", 1, "", "", 0, 2560, 0, 0},
	} {
		t.Run(c.job, func(t *testing.T) {
			data, command := t.TempDir(), []string{"--", testkit.Python(t)}
			if c.ranks > 1 {
				command = torchrunOn(t, c.ranks)
			}
			command = append(command, jobScript("frameworks.py"), c.job, "--fault")
			job := launch(t, slices.Concat(quietFrameworks, []string{"--data", data}, command)...)
			job.wantStatus(0)
			run := testkit.Report(t, "--data", data)
			if c.want != "" {
				wantFinding(t, run, c.want, c.fact)
			} else if run.Budget.IdleSeconds < 3 {
				t.Errorf("the time between cells is in %+v", run.Budget)
			}
			count := func(name string) int64 {
				if dist := run.Training.Phases[name]; dist != nil {
					return dist.Count
				}
				return 0
			}
			if got := run.Training; got.Steps != 20 || got.Tokens != c.tokens ||
				count("checkpoint") != c.saves || count("evaluate") != c.evaluations || count("backward") < 20 {
				t.Errorf("%d saves and %d evaluations in %+v", count("checkpoint"), count("evaluate"), got)
			}
			first := testkit.Run(t, "sql", "--data", data, "--format", "csv", "SELECT min(step) FROM steps")
			if !strings.HasSuffix(string(first), "\n"+strconv.Itoa(c.firstStep)+"\n") {
				t.Errorf("the first step is %s", first)
			}
			if run.Budget.Parts[budget.Unknown] > 0.05*run.Training.Goodput.Steps || strings.Contains(job.stderr, " is off in process") {
				t.Errorf("some of the job was not seen: %+v", run.Budget)
			}
		})
	}
}

func TestRunFailsOnAFinding(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	job := launch(t, "STEPS=24", "--data", data, "--fail-on", "diverged", "--", testkit.Python(t), jobScript("loops.py"), "diverged")
	job.wantStatus(1)
	if !strings.Contains(job.stderr, "--fail-on:\n  diverged: The loss stopped being finite in step 12") {
		t.Error("the reason is not given")
	}
}
