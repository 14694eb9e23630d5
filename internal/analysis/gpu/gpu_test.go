package gpu_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/budget"
	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/sim/gpusim"
)

// These tests go from a trace's text to the report, since the import does half of the work.

func reportOn(t *testing.T, traces ...string) *report.Run {
	t.Helper()
	dir, store := t.TempDir(), recordtest.Load()
	for i, trace := range traces {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte(trace), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := tracefile.Read(t.Context(), []string{dir}, store, tracefile.Options{}); err != nil {
		t.Fatal(err)
	}
	all, err := runs.All(t.Context(), store, dialect.Builtin())
	if err != nil || len(all) != 1 {
		t.Fatalf("%d runs, %v", len(all), err)
	}
	r, err := report.Build(t.Context(), store, all[0], report.Options{Dialect: dialect.Builtin()})
	if err == nil {
		_, err = json.Marshal(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func run(t *testing.T, job gpusim.Job) *report.Run {
	t.Helper()
	traces, _ := job.Traces()
	return reportOn(t, traces...)
}

func all(ms float64) func(int, int) float64 { return func(int, int) float64 { return ms } }

func onRank(slow int, ms, others float64) func(int, int) float64 {
	return func(rank, _ int) float64 {
		if rank == slow {
			return ms
		}
		return others
	}
}

func brief(findings []finding.Finding) (all []string) {
	for _, f := range findings {
		all = append(all, strings.Join(strings.Fields(fmt.Sprint(f.Kind, " ", f.Cause, " ", f.Ranks, " ", f.Place)), " "))
	}
	return all
}

func near(got, want, share float64) bool { return math.Abs(got-want) <= share*want }

func TestEachFaultIsNamedAndPricedAndItsMendedJobIsHealthy(t *testing.T) {
	type job = gpusim.Job
	for name, c := range map[string]struct {
		faulty, mended job
		want           string
	}{
		"a loader":                {job{Ranks: 1, Load: all(30), ReadsLoss: true}, job{Ranks: 1, ReadsLoss: true}, "input_bound steady []"},
		"a loader that is hidden": {job{Ranks: 2, Load: all(90)}, job{Ranks: 2, Load: all(30)}, "input_bound steady []"},
		"one rank's loader":       {job{Ranks: 4, Load: onRank(2, 30, 0), ReadsLoss: true}, job{Ranks: 4, ReadsLoss: true}, "straggler [2]"},
		"logging": {
			job{Ranks: 2, Log: all(20), ReadsLoss: true, Stacks: true}, job{Ranks: 2, Log: all(20), Stacks: true}, "slow_code [] train.py:17",
		},
		"logging, with no stacks": {job{Ranks: 1, Log: all(20), ReadsLoss: true}, job{Ranks: 1, Log: all(20)}, "slow_code []"},
		"code in a pass": {
			job{Ranks: 1, Mask: all(40), ReadsLoss: true, Stacks: true},
			job{Ranks: 1, Mask: all(8), ReadsLoss: true, Stacks: true}, "slow_code [] model.py:88",
		},
		"small kernels": {job{Ranks: 1, Kernel: all(0.1), Launch: all(0.3)}, job{Ranks: 1, Kernel: all(0.1)}, "host_bound launches []"},
		"reading each norm": {
			job{Ranks: 1, Reads: 200, Stacks: true}, job{Ranks: 1, Reads: 1, Stacks: true}, "host_bound syncs [] train.py:30",
		},
		"a slow network": {job{Ranks: 4, Wire: 50}, job{Ranks: 4, Wire: 18}, "communication []"},
		"a slow GPU":     {job{Ranks: 4, Kernel: onRank(3, 1.5, 1)}, job{Ranks: 4}, "straggler [3]"},
		"a slow group": {
			job{Ranks: 6, GroupWire: func(group int) float64 { return []float64{2, 14, 2}[group] }},
			job{Ranks: 6, GroupWire: func(int) float64 { return 2 }}, "communication [2 3]",
		},
		"fp32": {job{Ranks: 1, Name: "ampere_sgemm_128x64_nn"}, job{Ranks: 1, Kernel: all(0.25)}, "precision []"},
	} {
		for _, steps := range []int{1, 4, 14} {
			t.Run(fmt.Sprint(name, " in ", steps), func(t *testing.T) {
				c.faulty.Steps, c.mended.Steps = steps, steps
				if r := run(t, c.mended); len(r.Findings) > 0 {
					t.Errorf("the mended job has %+v", r.Findings)
				}
				r := run(t, c.faulty)
				if !slices.Equal(brief(r.Findings), []string{c.want}) {
					t.Fatalf("got %q: %+v", brief(r.Findings), r.Findings)
				}
				if _, want := c.mended.Traces(); !near(r.Findings[0].StepSecondsWithout, want, 0.1) {
					t.Errorf("a step is predicted to take %v, and takes %v", r.Findings[0].StepSecondsWithout, want)
				}
				if f := r.Findings[0]; !near(f.CostGPUHours, f.CostSeconds*float64(c.faulty.Ranks)/3600, 1e-9) {
					t.Errorf("%v s are %v GPU-hours", f.CostSeconds, f.CostGPUHours)
				}
				checkSums(t, r)
			})
		}
	}
}

func checkSums(t *testing.T, r *report.Run) {
	t.Helper()
	g := r.Training.GPU
	var inPhases, idle float64
	for _, p := range g.Phases {
		inPhases += p.Seconds
	}
	for _, c := range g.IdleCauses {
		idle += c.Seconds
	}
	if !near(g.Compute+g.Communication+g.Idle, 1, 1e-6) || !near(inPhases, g.Seconds, 1e-6) || math.Abs(idle-g.Idle*g.Seconds) > 0.01*g.Seconds {
		t.Errorf("the phases have %v s and the causes %v s of %+v", inPhases, idle, g.Split)
	}
	for name, phase := range r.Training.Phases {
		if phase.Max > r.Training.StepSeconds.Max {
			t.Errorf("%s takes %v, and a step %v", name, phase.Max, r.Training.StepSeconds.Max)
		}
	}
	if r.Budget.Parts[budget.Unknown] > 0.05*r.Budget.Seconds && r.Findings[0].Cause != finding.CauseSyncs {
		t.Errorf("the budget is %v", r.Budget.Parts)
	}
}

func TestTheSplitIsThatOfTheKernels(t *testing.T) {
	// 61 ms of compute, an all-reduce that outlasts the last 20 of it by 10, and 29 ms of loading, which the first step's window leaves out.
	r := run(t, gpusim.Job{Ranks: 2, Steps: 4, Wire: 30, Load: all(29), ReadsLoss: true})
	g, whole := r.Training.GPU, 400.0-29
	if !near(g.Compute, 244/whole, 0.01) || !near(g.Communication, 40/whole, 0.02) ||
		!near(g.Idle, 87/whole, 0.02) || len(g.Ranks) != 2 || g.Count != 2 {
		t.Errorf("got %+v", g.Split)
	}
	for part, ms := range map[budget.Part]float64{budget.Data: 116, budget.Forward: 80,
		budget.Backward: 160, budget.Communication: 40, budget.Optimizer: 4} {
		if !near(r.Budget.Parts[part], ms/1e3, 0.02) {
			t.Errorf("%s took %v s, want %v ms", part, r.Budget.Parts[part], ms)
		}
	}
	if !near(r.Training.Goodput.Share, 0.61, 0.02) || g.KernelKinds[0].Kind != "matmul" || g.Kernels[0].Calls != 240 {
		t.Errorf("goodput is %v, and the kernels are %+v", r.Training.Goodput.Share, g.Kernels)
	}
}

func TestALateRankIsToldFromTheWire(t *testing.T) {
	job := gpusim.Job{Ranks: 4, Steps: 4, Wire: 10, Launch: onRank(1, 1.5, 0.02), ReadsLoss: true}
	traces, _ := job.Traces()
	r := reportOn(t, traces...)
	c := r.Training.GPU.Collectives[0]
	// 100 MB in 10 ms, of which each link carries one and a half times as much.
	if !slices.Equal(brief(r.Findings), []string{"host_bound launches [1]"}) ||
		!near(c.WireSeconds, 0.040, 0.01) || !near(c.BusBytesPerSecond, 15e9, 0.01) ||
		c.WaitingSeconds < 0.050 || c.MayIncludeWaiting || c.Operation != "all_reduce" || c.Bytes != 400e6 {
		t.Errorf("got %q and %+v", brief(r.Findings), c)
	}

	job.Launch, job.Kernel = nil, onRank(1, 2, 1)
	traces, _ = job.Traces()
	alone := reportOn(t, traces[0])
	if len(alone.Findings) != 1 || alone.Findings[0].Kind != finding.Communication ||
		!strings.Contains(fmt.Sprint(alone.Findings[0].Evidence), "may include waiting") {
		t.Errorf("one of its peers alone gets %+v", alone.Findings)
	}
}

func TestMeasuringTheWeightsIsNoForwardPass(t *testing.T) {
	forward := func(reads int) float64 {
		return run(t, gpusim.Job{Ranks: 1, Steps: 4, Reads: reads}).Budget.Parts[budget.Forward]
	}
	if with, without := forward(200), forward(0); without == 0 || !near(with, without, 0.01) {
		t.Errorf("forward takes %v s with norms after the backward pass, and %v s without", with, without)
	}
}

func TestWhatIsNoFault(t *testing.T) {
	inTurn := func(rank, step int) float64 { return map[bool]float64{false: 1, true: 1.6}[rank == step%4] }
	for name, c := range map[string]struct {
		job  gpusim.Job
		hint string
	}{
		"fp32 without tensor cores":    {job: gpusim.Job{Ranks: 1, Name: "maxwell_sgemm_128x64_nn", GPU: "Tesla P100", Capability: 6}},
		"fp32 on a GTX 1660":           {job: gpusim.Job{Ranks: 1, Name: "volta_sgemm_128x64_nn", GPU: "NVIDIA GeForce GTX 1660", Capability: 7}},
		"TF32":                         {job: gpusim.Job{Ranks: 1, Name: "sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x16"}},
		"a pipeline's bubble":          {gpusim.Job{Ranks: 2, GroupWire: func(int) float64 { return 30 }, Exchanges: true}, "bubble"},
		"another rank is late in turn": {gpusim.Job{Ranks: 4, Kernel: inTurn, Wire: 15}, "waited for a late one"},
		"most ranks are late":          {gpusim.Job{Ranks: 4, Kernel: onRank(0, 1, 1.6)}, "mostly ranks 1-3"},
		"a stage with the loss": {
			gpusim.Job{Ranks: 2, GroupWire: func(int) float64 { return 15 }, Exchanges: true, Head: onRank(1, 20, 0)}, "bubble",
		},
		"kernels that were dropped": {
			gpusim.Job{Ranks: 3, ReadsLoss: true, Lost: func(rank, step int) bool { return rank == 1 && step == 2 }}, "without their kernels",
		},
		"no kernel was kept": {gpusim.Job{Ranks: 1, ReadsLoss: true, Lost: func(int, int) bool { return true }}, "without their kernels"},
		"copies":             {gpusim.Job{Ranks: 1, Name: "Memcpy HtoD (Pageable -> Device)"}, "pin_memory"},
	} {
		c.job.Steps = 4
		if r := run(t, c.job); len(r.Findings) > 0 || !strings.Contains(fmt.Sprint(r.Hints), c.hint) {
			t.Errorf("%s: got %+v, and the hints %q", name, r.Findings, r.Hints)
		}
	}
}

func TestAStagesOwnKernelsAreNoSlowGPUInManyStepsEither(t *testing.T) {
	job := gpusim.Job{Ranks: 4, Steps: 14, GroupWire: func(int) float64 { return 1 }, Exchanges: true, Head: onRank(3, 20, 0)}
	if r := run(t, job); len(r.Findings) > 0 {
		t.Errorf("got %+v", r.Findings)
	}
	job.Head, job.Kernel = nil, onRank(3, 1.4, 1)
	if !slices.Equal(brief(run(t, job).Findings), []string{"straggler [3]"}) {
		t.Error("a slow GPU among stages that are alike is not found")
	}
}

func TestASlowGPUMayMissOneStepOfFive(t *testing.T) {
	late := func(rank, step int) float64 { return map[bool]float64{false: 1, true: 1.6}[rank == 2 && step > 0] }
	if got := brief(run(t, gpusim.Job{Ranks: 4, Steps: 5, Kernel: late}).Findings); !slices.Equal(got, []string{"straggler [2]"}) {
		t.Errorf("got %q", got)
	}
}

func TestACollectiveBesideASlowHostIsNotTheFault(t *testing.T) {
	r := run(t, gpusim.Job{Ranks: 2, Steps: 4, Kernel: all(0.1), Launch: all(0.9), Wire: 15})
	if !slices.Equal(brief(r.Findings), []string{"host_bound launches []"}) || r.Training.GPU.Communication < 0.2 {
		t.Errorf("got %q with %+v", brief(r.Findings), r.Training.GPU.Split)
	}
}

func TestATraceWithoutStepsIsOne(t *testing.T) {
	r := run(t, gpusim.Job{Ranks: 1, Steps: 3, Unmarked: true, Load: all(30), ReadsLoss: true})
	if r.Training.Steps != 1 || !near(r.Training.GPU.Idle, 60.0/243, 0.02) || !strings.Contains(fmt.Sprint(r.Hints), "taken for one step") {
		t.Errorf("got %+v and %q", r.Training.GPU.Split, r.Hints)
	}
}

func TestKindsOfKernels(t *testing.T) {
	for name, want := range map[string]string{
		"sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n":            "matmul",
		"Cijk_Ailk_Bljk_BBS_BH_MT256x224x64":                  "matmul",
		"sm80_xmma_fprop_implicit_gemm_indexed_tf32f32":       "convolution",
		"volta_scudnn_128x64_relu_interior_nn_v1":             "convolution",
		"cudnn_generated_fort_native_sdpa_sm90_flash_fprop":   "attention",
		"cudnn::bn_bw_1C11_kernel_new<float, float, float2>":  "normalization",
		"triton_poi_fused_add_convolution_0":                  "fused",
		"Memcpy HtoD (Pageable -> Device)":                    "copy",
		"vectorized_elementwise_kernel<4, AddFunctor<float>>": "elementwise",
		"vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>":  "collective",
		"triton_poi_fused_all_reduce_0":                       "fused",
		"my_kernel":                                           "other",
	} {
		if got := gpu.KindOf(name); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestPeaks(t *testing.T) {
	for model, want := range map[string]float64{
		"NVIDIA H100 80GB HBM3": 989, "NVIDIA H100 PCIe": 756, "NVIDIA H200": 989,
		"NVIDIA H20": 148, "NVIDIA A100-SXM4-80GB": 312, "NVIDIA L40S": 362, "NVIDIA L4": 121,
		"NVIDIA A100-SXM4-40GB MIG 1g.5gb": 0, "NVIDIA RTX A1000": 0, "NVIDIA T400": 0, "": 0,
	} {
		if got := gpu.PeakFLOPs(model); got != want*1e12 {
			t.Errorf("%q has %v, want %v TFLOP/s", model, got, want)
		}
	}
}
