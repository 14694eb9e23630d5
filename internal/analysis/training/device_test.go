package training_test

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
)

func TestSamplesGiveTheIdleShareAndItsLine(t *testing.T) {
	setup := recordtest.Attributes{"hw.model": "NVIDIA A100-SXM4-80GB", "steplens.model.flops_per_token": 6e9}
	job := hookedJob{
		ranks: 2, steps: 40, onDevice: true, setup: setup,
		pieces:  always(piece{function: "log", seconds: 0.25}, piece{function: "prepare", seconds: 0.5, hidden: true}),
		signals: func(int, int) recordtest.Attributes { return recordtest.Attributes{"dl.tokens": 26_000} },
	}
	r, diagnosis := job.analyze(t)
	g := r.GPU
	if math.Abs(g.Idle-0.2) > 0.01 || g.Source != "samples" || g.IdleCauses[0].Cause != gpu.Code ||
		g.IdleCauses[0].Sites[0].Function != "log" || len(g.IdleCauses[0].Sites) != 1 {
		t.Errorf("got %+v, for %+v", g.Split, g.IdleCauses)
	}
	// Each GPU does 156 TFLOP in a step, of the 312 that it could in a second.
	if want := 0.5 / r.StepSeconds.Mean; math.Abs(r.MFU/want-1) > 0.01 || r.MFUBasis.PeakFLOPs != 312e12 {
		t.Errorf("MFU is %v, want %v", r.MFU, want)
	}
	if f := diagnosis.Findings[0]; f.Function != "log" || f.CostGPUHours != f.CostSeconds*2/3600 {
		t.Errorf("got %+v", f)
	}

	setup["hw.model"], setup["hw.id"] = "Some GPU", "both ranks'"
	if r, _ := job.analyze(t); r.MFU != 0 || r.MFUBasis != nil || r.GPU.Count != 1 {
		t.Errorf("on one GPU of an unknown peak, got MFU %v and %d GPUs", r.MFU, r.GPU.Count)
	}
	job.onDevice, job.setup = false, nil
	if r, diagnosis := job.analyze(t); r.GPU != nil || diagnosis.Findings[0].CostGPUHours != 0 {
		t.Errorf("on CPUs, got %+v", r.GPU)
	}
}

func TestWhatTheProfilerLeavesIsNoSlowdown(t *testing.T) {
	launches := piece{span: "backward", idle: true, seconds: 0.3}
	for name, c := range map[string]struct {
		more                         piece
		from, to                     int
		unprofiled, starved, excused bool
	}{
		"slower launches after it": {more: launches, from: 17, excused: true},
		"with no profiler":         {more: launches, from: 17, unprofiled: true},
		"from before it":           {more: launches, from: 6},
		"from later on":            {more: launches, from: 40},
		"for a while":              {more: launches, from: 17, to: 50},
		"for lack of a CPU":        {more: launches, from: 17, starved: true},
		"far slower":               {more: piece{span: "backward", idle: true, seconds: 3}, from: 17},
		"slower kernels":           {more: piece{span: "backward", seconds: 0.3}, from: 17},
		"a slower loader":          {more: piece{span: "data_load", seconds: 0.14}, from: 17},
	} {
		slow := func(step int) bool { return step >= c.from && step < cmp.Or(c.to, 80) }
		job := hookedJob{steps: 80, onDevice: true, profiled: &runs.Steps{10, 16}}
		job.pieces = func(_, step int) []piece {
			pieces := []piece{{span: "optimizer", idle: true, seconds: 0.5}}
			if slow(step) {
				pieces = append(pieces, c.more)
			}
			return pieces
		}
		job.signals = func(_, step int) recordtest.Attributes {
			return recordtest.Attributes{"steplens.cpu_wait_seconds": map[bool]float64{true: 0.3}[c.starved && slow(step)]}
		}
		if c.unprofiled {
			job.profiled = nil
		}
		_, diagnosis := job.analyze(t)
		slowdown := len(diagnosis.Findings) == 1 && diagnosis.Findings[0].Kind == finding.Slowdown
		if slowdown == c.excused || strings.Contains(fmt.Sprint(diagnosis.Hints), "not held against the job") != c.excused {
			t.Errorf("%s: got %+v and the hints %q", name, diagnosis.Findings, diagnosis.Hints)
		}
	}
}

func TestASteadyLeakHasItsExactRate(t *testing.T) {
	for count := 30; count < 36; count++ {
		_, diagnosis := hookedJob{steps: count, signals: func(_, step int) recordtest.Attributes {
			return recordtest.Attributes{"steplens.memory.gpu_bytes": (2 + step) << 31}
		}}.analyze(t)
		if len(diagnosis.Findings) != 1 || !strings.Contains(diagnosis.Findings[0].Summary, "by 2 GiB a step") {
			t.Errorf("in %d steps, got %+v", count, diagnosis.Findings)
		}
	}
}

func TestAPeakIsTheHighestAndAnOldOneGivesARangeOfStepsLeft(t *testing.T) {
	const mebibyte = 1 << 20
	for want, peakAt := range map[string]func(step int) int{
		"in about 65":  func(step int) int { return 1500 + 10*step },
		"in 100 to 70": func(int) int { return 9000 },
	} {
		_, diagnosis := hookedJob{steps: 200, signals: func(_, step int) recordtest.Attributes {
			return recordtest.Attributes{
				"steplens.memory.gpu_bytes": (1000 + 10*step) * mebibyte, "steplens.memory.gpu_peak_bytes": peakAt(step) * mebibyte,
				"steplens.memory.gpu_free_bytes": (10_000 - peakAt(step)) * mebibyte,
			}
		}}.analyze(t)
		if len(diagnosis.Findings) != 1 || !strings.Contains(diagnosis.Findings[0].Summary, want) {
			t.Errorf("got %+v, want %s", diagnosis.Findings, want)
		}
	}
	r, _ := hookedJob{steps: 20, setup: recordtest.Attributes{"hw.model": "Some GPU"}, signals: func(_, step int) recordtest.Attributes {
		peak := map[bool]int{false: 2, true: 7}[step == 3] // The job resets it.
		return recordtest.Attributes{"steplens.memory.gpu_peak_bytes": peak, "steplens.memory.gpu_free_bytes": 8 - peak}
	}}.analyze(t)
	if m := r.GPU.Memory; m.PeakBytes != 7 || m.FreeBytes != 1 {
		t.Errorf("got %+v", m)
	}
}

func TestAHostsLeakDoesNotGoByTheGPUsPeak(t *testing.T) {
	_, diagnosis := hookedJob{steps: 200, signals: func(_, step int) recordtest.Attributes {
		used := (1000 + 10*step) << 20
		return recordtest.Attributes{
			"steplens.memory.host_bytes": used, "steplens.memory.host_free_bytes": 10_000<<20 - used, "steplens.memory.gpu_peak_bytes": 1 << 36,
		}
	}}.analyze(t)
	if len(diagnosis.Findings) != 1 || !strings.Contains(diagnosis.Findings[0].Summary, "in about 70") {
		t.Errorf("got %+v", diagnosis.Findings)
	}
}

func TestReadingsNameACauseOnlyIfTheyExplainTheLoss(t *testing.T) {
	mean := func(value float64) steps.Mean { return steps.Mean{Sum: 4 * value, Count: 4} }
	healthy := steps.GPU{
		ClockMHz: mean(1750), MaxClockMHz: mean(1980), Throttled: mean(1), Reasons: []string{"power cap"}, Others: mean(0), BusyOthers: mean(0),
	}
	with := func(change func(*steps.GPU)) steps.GPU {
		g := healthy
		change(&g)
		return g
	}
	hot := with(func(g *steps.GPU) {
		g.ClockMHz = mean(1100)
		g.Reasons = []string{"temperature"}
	})
	shared := with(func(g *steps.GPU) { g.Others, g.BusyOthers = mean(1), mean(1) })
	counted := with(func(g *steps.GPU) {
		g.Others = mean(1)
		g.BusyOthers = steps.Mean{}
	})
	for name, c := range map[string]struct {
		before, during steps.GPU
		phase          string
		cause, hint    string
	}{
		"hot":                        {before: healthy, during: hot, cause: finding.CauseThrottling},
		"shared":                     {before: healthy, during: shared, cause: finding.CauseSharedGPU},
		"a process came":             {before: healthy, during: counted, cause: finding.CauseSharedGPU},
		"at its power cap as always": {before: healthy, during: healthy},
		"a little lower":             {before: healthy, during: with(func(g *steps.GPU) { g.ClockMHz = mean(1700) })},
		"low, but only idle": {before: healthy, during: with(func(g *steps.GPU) {
			g.ClockMHz = mean(400)
			g.Throttled = mean(0)
		})},
		"a context that was there":    {before: counted, during: counted},
		"a context that runs nothing": {before: healthy, during: with(func(g *steps.GPU) { g.Others = mean(3) })},
		"hot, but it waits for data":  {before: healthy, during: hot, phase: "data_load", hint: "throttled by temperature"},
	} {
		for _, kind := range []finding.Kind{finding.Straggler, finding.Slowdown} {
			job := hookedJob{ranks: 3, steps: 60, pieces: func(rank, step int) []piece {
				slow := map[bool]float64{false: 0.01, true: 0.5}[step >= 30 && (rank == 1 || kind == finding.Slowdown)]
				return []piece{{span: cmp.Or(c.phase, "backward"), seconds: slow}}
			}}
			_, diagnosis := job.analyze(t)
			if c.phase != "" && kind == finding.Slowdown {
				continue // That is input_bound.
			}
			f := &diagnosis.Findings[0]
			f.Function = "" // On a GPU, a pass has no line.
			table := &steps.Table{Workers: []*steps.Worker{{
				Columns: []steps.Column{{Name: "data_load", Role: dialect.RoleData}},
				Steps:   []steps.Step{{End: recordtest.Epoch.UnixNano()}, {End: f.Ended.UnixNano()}},
			}}}
			err := training.AddReadings(&diagnosis, table, func(_, to int64) (map[int]*steps.GPU, error) {
				if runs.Instant(to).After(f.Began) {
					return map[int]*steps.GPU{0: &healthy, 1: &c.during, 2: &healthy}, nil
				}
				return map[int]*steps.GPU{0: &healthy, 1: &c.before, 2: &healthy}, nil
			})
			if hints := fmt.Sprint(diagnosis.Hints); err != nil || f.Kind != kind || f.Cause != c.cause ||
				!strings.Contains(hints, c.hint) || c.hint == "" && strings.Contains(hints, "GPU") {
				t.Errorf("%s: got %+v, %v and the hints %s", name, f, err, hints)
			}
		}
	}
}
