// Package gpusim writes the profiler traces of a made-up job, by CUDA's rules: a host launches kernels and runs on,
// a stream runs them in order, and a collective ends for all its ranks once the last has come.
package gpusim

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
)

// Job is data-parallel training. Times are milliseconds, and any function may be nil. With only Ranks and Steps it is
// healthy: a step has 20 kernels of 1 ms forward and 40 backward, and a host that launches one in 0.02 ms.
type Job struct {
	Ranks, Steps int
	// Load is the host's time to fetch a batch, and Log that of its own function after the optimizer.
	Load, Log func(rank, step int) float64
	// Mask is the host's time in a function within the forward pass, and Head the GPU's in a kernel of some ranks' own there.
	Mask, Head func(rank, step int) float64
	// Lost says that the profiler dropped a step's kernels.
	Lost func(rank, step int) bool
	// Launch is the host's time for each kernel, and Kernel the GPU's.
	Launch, Kernel func(rank, step int) float64
	// ReadsLoss has the host wait for the GPU after the optimizer, and Reads is how many figures it reads one by one before that.
	ReadsLoss bool
	Reads     int
	// Wire is the time of an all-reduce of 100 MB in the middle of the backward pass, which compute waits for at its end.
	Wire float64
	// GroupWire is that of an all-gather of 10 MB in the forward pass, within groups of two ranks.
	GroupWire func(group int) float64
	// Exchanges makes that a send or a receive.
	Exchanges bool
	// Name is the kernels', and GPU the device's with its compute capability.
	Name       string
	GPU        string
	Capability int
	// Stacks records Python's frames, and Unmarked leaves out the steps and the optimizer.
	Stacks, Unmarked bool
}

const computeStream, collectiveStream = 7, 20

// rank has one rank's clocks, and its trace so far.
type rank struct {
	number int
	host   float64
	// free is when each stream will have finished.
	free     map[int]float64
	launches int
	events   bytes.Buffer
	// recording is off in the steps before the trace, whose kernels still show in it.
	recording bool
	losing    bool
}

func (r *rank) add(category, name string, thread int, start, end float64, args string) {
	if r.recording || category == "kernel" && end > r.host {
		fmt.Fprintf(&r.events, `{"ph": "X", "cat": %q, "name": %q, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, "args": {%s}},`+"\n",
			category, name, 5000+r.number, thread, 1e3*start, 1e3*(end-start), args)
	}
}

// launch has an operator launch a kernel, and returns the earliest that it can start.
func (r *rank) launch(operator string, thread int, took float64, args string) float64 {
	r.launches++
	r.add("cpu_op", operator, thread, r.host, r.host+took, args)
	r.host += took
	r.add("cuda_runtime", "cudaLaunchKernel", thread, r.host-0.006, r.host-0.001, fmt.Sprintf(`"correlation": %d`, r.launches))
	return r.host + 0.005
}

func (r *rank) run(name string, stream int, start, end float64) {
	if !r.losing {
		r.add("kernel", name, stream, start, end, fmt.Sprintf(`"correlation": %d, "stream": %d, "device": 0`, r.launches, stream))
	}
	r.free[stream] = end + 0.001
}

func (r *rank) compute(operator, kernel string, thread int, launch, length float64, args string) {
	start := max(r.launch(operator, thread, launch, args), r.free[computeStream])
	r.run(kernel, computeStream, start, start+length)
}

func (r *rank) read() {
	end := max(r.host+0.01, r.free[computeStream])
	r.add("cpu_op", "aten::item", 1, r.host, end+0.002, "")
	r.add("cuda_runtime", "cudaStreamSynchronize", 1, r.host+0.001, end, "")
	r.host = end + 0.002
}

// within runs something under an annotation or a frame on each rank.
func within(ranks []*rank, category, name string, body func()) {
	var starts []float64
	for _, r := range ranks {
		starts = append(starts, r.host)
		r.host += 0.002
	}
	body()
	for i, r := range ranks {
		r.host += 0.002
		if name != "" {
			r.add(category, name, 1, starts[i], r.host, "")
		}
	}
}

func collective(members []*rank, thread int, operation, group string, elements int, wire float64) {
	var starts []float64
	var numbers []string
	for _, r := range members {
		numbers = append(numbers, fmt.Sprint(r.number))
	}
	for _, r := range members {
		args := fmt.Sprintf(`"Collective name": %q, "In msg nelems": %d, "dtype": "Float", `+
			`"Group size": %d, "Process Group Name": %q, "Process Group Ranks": "%v"`,
			operation, elements, len(members), group, numbers)
		starts = append(starts, max(r.launch("record_param_comms", thread, 0.02, args), r.free[computeStream], r.free[collectiveStream]))
	}
	for i, r := range members {
		r.run("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", collectiveStream, starts[i], slices.Max(starts)+wire)
	}
}

func awaitCollectives(ranks []*rank) {
	for _, r := range ranks {
		r.free[computeStream] = max(r.free[computeStream], r.free[collectiveStream])
	}
}

// warmUp steps come before the trace. A host gets at most a step ahead, as a launch queue allows.
const warmUp = 2

// Traces returns each rank's trace, and the mean seconds of their steps.
func (j Job) Traces() (traces []string, stepSeconds float64) {
	var ranks []*rank
	for number := range j.Ranks {
		ranks = append(ranks, &rank{number: number, host: 1000, free: map[int]float64{}})
	}
	var began float64
	finished := make([]float64, j.Ranks)
	for step := -warmUp; step < j.Steps; step++ {
		if step == 0 {
			began = max(ranks[0].host, ranks[0].free[computeStream])
		}
		for i, r := range ranks {
			r.recording = step >= 0
			r.host = max(r.host, finished[i])
			finished[i] = r.free[computeStream]
			r.losing = j.Lost != nil && j.Lost(i, step)
		}
		within(ranks, "user_annotation", unless(j.Unmarked, fmt.Sprint("ProfilerStep#", 10+step)), func() { j.step(ranks, step) })
	}
	for _, r := range ranks {
		traces = append(traces, fmt.Sprintf(`{"deviceProperties": [{"id": 0, "name": %q, "computeMajor": %d}], `+
			`"distributedInfo": {"rank": %d, "world_size": %d},`+
			`"baseTimeNanoseconds": 1780000000000000000, "traceEvents": [%s{"ph": "M"}]}`,
			cmp.Or(j.GPU, "NVIDIA H100"), cmp.Or(j.Capability, 9), r.number, j.Ranks, &r.events))
	}
	return traces, (max(ranks[0].host, ranks[0].free[computeStream]) - began) / float64(j.Steps) / 1e3
}

func unless(omitted bool, name string) string {
	if omitted {
		return ""
	}
	return name
}

func (j Job) step(ranks []*rank, step int) {
	of := func(f func(rank, step int) float64, r *rank, usual float64) float64 {
		if f == nil {
			return usual
		}
		return f(r.number, step)
	}
	spend := func(f func(rank, step int) float64) func() {
		return func() {
			for _, r := range ranks {
				r.host += of(f, r, 0.05)
			}
		}
	}
	kernels := func(count int, operator string, thread int) {
		for _, r := range ranks {
			for range count {
				r.compute(operator, cmp.Or(j.Name, "nvjet_tst_128x128_64x6_TNT"), thread, of(j.Launch, r, 0.02),
					of(j.Kernel, r, 1), fmt.Sprintf(`"Sequence number": %d`, r.launches))
			}
		}
	}
	const backward = "autograd::engine::evaluate_function: MmBackward0"

	within(ranks, "user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", spend(j.Load))
	kernels(10, "aten::linear", 1)
	groupOperation := "_allgather_base"
	if j.Exchanges {
		groupOperation = "send"
	}
	for group := 0; j.GroupWire != nil && group < j.Ranks/2; group++ {
		collective(ranks[2*group:][:2], 1, groupOperation, fmt.Sprint(1+group), 2_500_000, j.GroupWire(group))
	}
	awaitCollectives(ranks)
	if j.Mask != nil {
		within(ranks, "python_function", unless(!j.Stacks, "model.py(88): build_mask"), spend(j.Mask))
	}
	for _, r := range ranks {
		if length := of(j.Head, r, 0); length > 0 {
			r.compute("aten::cross_entropy_loss", "cunn_SoftMaxForward", 1, 0.02, length, "")
		}
	}
	kernels(10, "aten::linear", 1)
	for _, r := range ranks {
		r.add("cpu_op", "aten::ones_like", 1, r.host, r.host+0.001, fmt.Sprintf(`"Sequence number": %d`, r.launches))
		r.host += 0.002
	}
	kernels(20, backward, 2)
	if j.Ranks > 1 {
		collective(ranks, 2, "allreduce", "0", 25_000_000, cmp.Or(j.Wire, 2))
	}
	kernels(20, backward, 2)
	awaitCollectives(ranks)
	within(ranks, "python_function", unless(!j.Stacks, "train.py(30): log_norms"), func() {
		for _, r := range ranks {
			for range j.Reads {
				r.compute("aten::norm", "reduce_kernel<512, 1>", 1, 0.1, 0.005, fmt.Sprintf(`"Sequence number": %d`, r.launches))
				r.read()
			}
		}
	})
	within(ranks, "user_annotation", unless(j.Unmarked, "Optimizer.step#AdamW.step"), func() {
		for _, r := range ranks {
			r.compute("aten::_fused_adamw_", "multi_tensor_apply_kernel<FusedAdam>", 1, 0.02, 1, "")
		}
	})
	for _, r := range ranks {
		if j.ReadsLoss {
			r.read()
		}
	}
	within(ranks, "python_function", unless(!j.Stacks, "train.py(17): log_metrics"), spend(j.Log))
}
