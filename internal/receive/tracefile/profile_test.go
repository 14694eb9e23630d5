package tracefile_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
)

const profiledSteps = 12

// gpuProfile is the trace of one of four ranks. The host only launches kernels,
// and then waits for the loss, so its times are the same on every rank. On the
// GPU, forward takes 30 ms, and on rank 2 extra more; backward takes 50 ms, and
// the all-reduce ends 5 ms after the last rank's.
func gpuProfile(rank int, extraMS float64, scheduled bool, baseSeconds int64) string {
	var events []string
	add := func(category, name string, tid int, startMS, endMS float64, args string) {
		events = append(events, fmt.Sprintf(`{"ph": "X", "cat": %q, "name": %q, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, "args": {%s}}`,
			category, name, 100+rank, tid, 1e3*startMS, 1e3*(endMS-startMS), args))
	}
	kernel := func(name string, stream int, launchMS, startMS, endMS float64) {
		args := fmt.Sprintf(`"correlation": %d, "stream": %d`, len(events), stream)
		add("cuda_runtime", "cudaLaunchKernel", 1, launchMS, launchMS+0.01, args)
		add("kernel", name, stream, startMS, endMS, args)
	}
	for step := range profiledSteps {
		at := float64(step) * (100 + extraMS)
		forwardEnd, reduced := at+31+0.1*float64((step+rank)%3), at+87+extraMS
		if rank == 2 {
			forwardEnd += extraMS
		}
		if scheduled {
			add("user_annotation", fmt.Sprint("ProfilerStep#", 5+step), 1, at, at+100+extraMS, "")
		}
		add("user_annotation", "## data_load ##", 1, at+0.1, at+0.4, "")
		kernel("prefetch", 9, at+0.2, at+60, at+61) // on a stream of its own, so it holds nothing up
		add("user_annotation", "DistributedDataParallel.forward", 1, at+0.5, at+2, "")
		add("gpu_user_annotation", "DistributedDataParallel.forward", 7, at+1, forwardEnd, "")
		kernel("gemm", 7, at+0.9, at+1, forwardEnd)
		add("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 2, at+3, at+5, `"correlation": "of another type"`)
		kernel("gemm", 7, at+3.5, forwardEnd, forwardEnd+50)
		add("user_annotation", "nccl:all_reduce", 2, at+4, at+4.5, "")
		kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, at+4.2, forwardEnd+40, reduced)
		add("user_annotation", "Optimizer.step#SGD.step", 1, at+6, at+7, "")
		kernel("sgd", 7, at+6.5, reduced, reduced+10)
	}
	return fmt.Sprintf("\n{\n\"schemaVersion\": 1, \"distributedInfo\": {\"rank\": %d, \"world_size\": 4},\n\"traceEvents\": [\n%s\n],\n\"baseTimeNanoseconds\": %d000000000\n}",
		rank, strings.Join(events, ",\n"), baseSeconds)
}

const profileBase = 1_780_000_000

func reportProfiles(t *testing.T, profiles ...string) (reports []*report.Run, warnings []error, err error) {
	files := map[string]string{}
	for i, profile := range profiles {
		files[string(rune('a'+i))] = profile
	}
	return reportFiles(t, files)
}

func reportFiles(t *testing.T, files map[string]string) (reports []*report.Run, warnings []error, err error) {
	dir, store := t.TempDir(), recordtest.Load()
	for name, content := range files {
		write(t, filepath.Join(dir, name), content)
	}
	opts := tracefile.Options{Warn: func(err error) { warnings = append(warnings, err) }}
	if _, err := tracefile.Read(t.Context(), []string{dir}, store, opts); err != nil {
		return nil, warnings, err
	}
	all, err := runs.All(t.Context(), store, dialect.Builtin())
	for _, run := range all {
		built, err := report.Build(t.Context(), store, run, report.Options{Dialect: dialect.Builtin()})
		if err != nil {
			t.Fatal(err)
		}
		reports = append(reports, built)
	}
	return reports, warnings, err
}

func TestProfilesNameASlowGPUThatTheHostCannotSee(t *testing.T) {
	for _, scheduled := range []bool{true, false} {
		// A healthy job, and an hour later one with a slow GPU, in one folder.
		var profiles []string
		for rank := range 4 {
			profiles = append(profiles, gpuProfile(rank, 0, scheduled, profileBase), gpuProfile(rank, 20, scheduled, profileBase+3600))
		}
		reports, warnings, err := reportProfiles(t, profiles...)
		if err != nil || warnings != nil || len(reports) != 2 {
			t.Fatalf("%d runs, %v, %v", len(reports), warnings, err)
		}
		healthy, slow := reports[0], reports[1]
		if len(healthy.Findings) > 0 || healthy.Training.Ranks != 4 || healthy.Training.Steps != profiledSteps {
			t.Errorf("scheduled %v, healthy: %+v of %+v", scheduled, healthy.Findings, healthy.Training)
		}
		for phase, want := range map[string]float64{
			"DistributedDataParallel.forward": 0.0306, "backward": 0.050, "nccl:all_reduce (async)": 0.0159, "collective wait": 0.0059,
		} {
			if got := healthy.Training.Phases[phase]; got == nil || math.Abs(got.P50-want) > 0.0002 {
				t.Errorf("scheduled %v: %s took %+v, want %v", scheduled, phase, got, want)
			}
		}
		if len(slow.Findings) != 1 {
			t.Fatalf("scheduled %v: %+v", scheduled, slow.Findings)
		}
		if f := slow.Findings[0]; f.Kind != finding.Straggler || !slices.Equal(f.Ranks, []int{2}) || f.Phase != "DistributedDataParallel.forward" ||
			math.Abs(f.CostSeconds-profiledSteps*0.020) > 0.03 {
			t.Errorf("scheduled %v: %+v", scheduled, f)
		}
	}
}

func TestOddProfiles(t *testing.T) {
	whole := gpuProfile(0, 0, true, profileBase)
	if reports, _, err := reportProfiles(t, "\uFEFF"+strings.ReplaceAll(whole, "\n", "\r\n")); err != nil ||
		reports[0].Training.Steps != profiledSteps {
		t.Errorf("as Windows saves it: %v", err)
	}
	if reports, warnings, err := reportProfiles(t, whole, whole[:len(whole)/2]); err != nil || len(reports) != 1 ||
		len(warnings) != 1 || !errors.Is(warnings[0], tracefile.ErrCutOff) {
		t.Errorf("cut off: %d runs, %v, %v", len(reports), warnings, err)
	}
	if _, _, err := reportProfiles(t, strings.Replace(whole, `"sgd"`, `sgd`, 1)); err == nil ||
		!strings.Contains(err.Error(), "this profiler trace cannot be read") {
		t.Errorf("damaged: %v", err)
	}
}
