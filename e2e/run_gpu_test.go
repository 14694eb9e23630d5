package e2e

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/launch/nvml/nvmltest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/testkit"
)

// These jobs train on a stand-in for a GPU. python/check-gpu.sh has the checks for a real one.

func gpuScript(name string) string { return jobScript(filepath.Join("gpu", name)) }

// onStandIn runs a case with some variables and flags, and returns its report and its launcher.
func onStandIn(t *testing.T, name, steps string, settings ...string) (*report.Run, *launched) {
	t.Helper()
	data := t.TempDir()
	command := []string{"--data", data, "--", testkit.Python(t), gpuScript("standin_jobs.py"), name, steps}
	job := launch(t, slices.Concat([]string{"PYTHONDONTWRITEBYTECODE=1"}, settings, command)...)
	job.wait()
	if strings.Contains(job.stderr, "is off in process") {
		t.Error("a part of the hook failed")
	}
	return testkit.Report(t, "--data", data), job
}

func TestRunChargesAGPUsIdleTimeToItsLine(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"slow-logging", "lens-slow-logging"} {
		run, job := onStandIn(t, name, "60")
		f := wantFinding(t, run, "slow_code []")
		var truth struct {
			Step float64 `json:"step_seconds"`
			Busy float64 `json:"gpu_busy_seconds"`
		}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(job.stdout.String(), "MEASURED")), &truth); err != nil {
			t.Fatal(err)
		}
		// The function waits for the GPU for twice as long as it then sleeps.
		g := run.Training.GPU
		stepError, idleError := math.Abs(f.StepSecondsWithout/truth.Busy-1), math.Abs(g.Idle-(1-truth.Busy/truth.Step))
		if f.Function != "log_to_dashboard" || stepError > 0.25 || idleError > 0.1 || run.Training.MFU == 0 {
			t.Errorf("%s: got %+v and %+v, for %+v", name, f, g.Split, truth)
		}
		// The host launches the pass in a millisecond, so a longer one is the GPU's time.
		forward := run.Training.Phases["train.forward"]
		if name != "slow-logging" && (forward.P50 < 0.020 || forward.Count != 60 || run.Training.Phases["steplens.device"] != nil) {
			t.Errorf("the job's own span has %+v", forward)
		}
	}
}

func TestRunChargesNothingForWhatTheGPUHides(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"hidden-loader", "hidden-logging", "lens-hidden-logging", "far-ahead"} {
		// The host's first steps are short, until the queue of launches is full. The last job's saves wait for all of that queue.
		run, _ := onStandIn(t, name, "60")
		for _, f := range run.Findings {
			if f.Kind != finding.Pauses && f.CostSeconds > 0.15*run.Training.GPU.Seconds {
				t.Errorf("%s: got %+v", name, f)
			}
		}
		idles := run.Training.GPU.Split != nil && run.Training.GPU.Idle > 0.15
		if lengths := run.Training.StepSeconds; lengths.P50 < 0.06 || run.Budget.Parts[budget.Backward] < 2 || idles {
			t.Errorf("%s: got %+v and %+v", name, lengths, run.Training.GPU.Split)
		}
	}
}

func TestRunBlamesASlowdownOnAProcessThatCameToTheGPU(t *testing.T) {
	t.Parallel()
	env := []string{"LD_LIBRARY_PATH=" + filepath.Dir(nvmltest.Build(t, 0)), "FAKE_NEIGHBOUR=" + filepath.Join(t.TempDir(), "came")}
	run, _ := onStandIn(t, "neighbour", "160", env...)
	if len(run.Findings) == 0 || run.Findings[0].Kind != finding.Slowdown || run.Findings[0].Cause != finding.CauseSharedGPU {
		t.Errorf("got %+v", run.Findings)
	}
}

func TestRunFoldsAProfileIntoItsReport(t *testing.T) {
	t.Parallel()
	run, _ := onStandIn(t, "fp32", "30", "--profile")
	wantFinding(t, run, "precision []", "4 profiled steps")
	if g := run.Training.GPU; run.Training.Steps != 30 || g.Profiled.Steps != 4 || g.Kernels[0].Calls != 120 {
		t.Errorf("got %d steps, and %+v", run.Training.Steps, g)
	}
	run, _ = onStandIn(t, "slow-at-first", "260", "--profile")
	hostBound := slices.ContainsFunc(run.Findings, func(f finding.Finding) bool { return f.Kind == finding.HostBound })
	if run.Training.GPU.Profiled.Idle < 0.3 || hostBound {
		t.Errorf("a host that was slow only until it was profiled got %+v", run.Findings)
	}
	run, job := onStandIn(t, "fp32", "13", "--profile")
	if run.Training.GPU.Profiled != nil || !strings.Contains(job.stderr, "it takes 16 steps") {
		t.Errorf("a job that is too short got %+v", run.Training.GPU)
	}
}

func TestRunBlamesNoLineForAKernelThatDoesNotEnd(t *testing.T) {
	t.Parallel()
	run, _ := onStandIn(t, "stuck-loss-item", "20", "--kill-on-hang", "8s")
	if f := wantFinding(t, run, "hang [0] step", "on the GPU;", "still in work from outside the phases"); f.Place != "" {
		t.Errorf("got %+v", f)
	}
}

func TestRunQuotesMemoryInACrashForWantOfIt(t *testing.T) {
	t.Parallel()
	run, _ := onStandIn(t, "leak", "60")
	wantFinding(t, run, "crash [0]", "2 GiB more with each step", "retried 3 times")
	if f := wantFinding(t, run, "memory_growth []", "no room for another"); f.Cause != finding.CauseGPU {
		t.Errorf("got %+v", f)
	}
}

func TestTheCheckForARealGPURunsOnTheStandIn(t *testing.T) {
	t.Parallel()
	kept := t.TempDir()
	output, err := exec.Command(testkit.Python(t), gpuScript("check.py"), testkit.Binary(t), kept, "--stand-in", "--only", "leak").CombinedOutput()
	// A busy machine may add a finding, which the script then rightly calls wrong.
	_, missing := os.Stat(filepath.Join(kept, "leak", "otlp.jsonl"))
	if missing != nil || strings.Contains(string(output), "no {") || !strings.Contains(string(output), "of 1 are right") {
		t.Errorf("%v, %v: %s", err, missing, output)
	}
}
