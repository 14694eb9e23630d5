package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/launch/nvml/nvmltest"
	"github.com/steplens/steplens/internal/testkit"
)

func TestRunTimesEveryPhaseOfAHealthyJob(t *testing.T) {
	// The server has the folder open, so the launcher must hand its writes over.
	server := testkit.Serve(t)
	job := launch(t, append([]string{"--data", server.Data}, torchrun(t, 2, "--model batchnorm")...)...)
	job.wantStatus(0)
	run := server.Report(t)
	if run.Training.Ranks != 2 || run.Training.Steps != 25 {
		t.Errorf("got %+v, with %+v", run.Findings, run.Training)
	}
	for _, phase := range []string{"data_load", "forward", "backward", "all_reduce", "optimizer"} {
		if dist := run.Training.Phases[phase]; dist == nil || dist.Count != 50 {
			t.Errorf("%s: got %+v, want one in each step of each rank", phase, dist)
		}
	}
	if job.stdout.Len() > 0 || !strings.Contains(job.stderr, "25 steps") || strings.Contains(job.stderr, "warning") {
		t.Errorf("want only the report, on standard error; standard output is %q", &job.stdout)
	}
}

func TestRunNamesTheSlowRank(t *testing.T) {
	t.Parallel()
	for options, phase := range map[string]string{
		"--fault slow-loader":                    "data_load",
		"--fault slow-forward --model batchnorm": "forward",
		"--fault slow-forward --model fsdp":      "forward",
		"--fault slow-forward --model fsdp2":     "forward",
		"--fault slow-forward --lens":            "train.forward",
	} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			data := t.TempDir()
			launch(t, append([]string{"--data", data}, python(t, options+" --fork 2 --steps 16")...)...).wantStatus(0)
			run := testkit.Report(t, "--data", data)
			wantFinding(t, run, "straggler [1] "+phase)
			got := run.Training
			repeatsTheJobs := phase == "train.forward" && got.Phases["forward"] != nil
			if got.StepSeconds.Count != 32 || got.Phases[phase].Count != 32 || repeatsTheJobs {
				t.Errorf("spans are missing or repeated: %+v", got)
			}
		})
	}
}

func TestRunQuotesTheSlowRanksGPU(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	env := []string{"LD_LIBRARY_PATH=" + filepath.Dir(nvmltest.Build(t, 0)), "PYTHONPATH=" + jobScript("fakegpu"), "PYTHONDONTWRITEBYTECODE=1"}
	// Long enough for a reading while the ranks train.
	job := launch(t, slices.Concat(env, []string{"--data", data}, torchrun(t, 2, "--fault slow-forward --steps 30"))...)
	job.wantStatus(0)
	wantFinding(t, testkit.Report(t, "--data", data), "straggler [1] forward",
		"GPU 1 (Fake 100)", "1,110 MHz", "88 °C", "power cap and temperature", "1,980 MHz", "61 °C")
}

func TestRunFindsAStarvedProcess(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t, "--token", "secret")
	job := launch(t, append([]string{"STEPLENS_TOKEN=secret", "--server", server.HTTP}, python(t, "--fault slow-loader --steps 12")...)...)
	job.wantStatus(0)
	wantFinding(t, server.Report(t), "input_bound [] data_load")
	if !strings.Contains(job.stderr, "input_bound") {
		t.Error("the launcher's own report lacks the finding")
	}
}
