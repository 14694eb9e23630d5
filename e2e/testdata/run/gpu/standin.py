"""A stand-in for one GPU, which the hook takes for torch.cuda: a queue that runs by the clock.

It keeps CUDA's rules. A launch returns at once unless the queue is full, an event happens when the
work before it has finished, and a stream is empty when all has. It cannot show how a real driver's
calls share the GIL.
"""

import contextlib
import json
import os
import time
from collections import deque
from types import SimpleNamespace

import torch

# From a launch to the kernel's start on an idle GPU, and from one kernel to the next.
LATENCY, BETWEEN = 10_000, 1_300
GIB = 1 << 30


class Event:
    def __init__(self, gpu):
        self.gpu = gpu

    def record(self, stream):
        self.at = max(time.time_ns(), self.gpu.busy_until)

    def query(self):
        return time.time_ns() >= self.at

    def elapsed_time(self, last):
        assert self.query() and last.query(), "CUDA would have refused"
        return (last.at - self.at) / 1e6


class GPU:
    name = "NVIDIA H100 80GB HBM3"

    def __init__(self, queue=1024):
        self.busy_until = self.computed = 0
        self.allocated = self.peak = 10 * GIB
        self.retries = 0
        self._ends = deque(maxlen=queue)
        # The runtime's calls, each with its kernel or None.
        self._calls = deque(maxlen=100_000)
        self._add_kernels_to_traces()

    def launch(self, seconds, name="nvjet_tst_128x128_64x6_TNT"):
        began = time.time_ns()
        if len(self._ends) == self._ends.maxlen:
            self._sleep_until(self._ends[0])
        now, length = time.time_ns(), int(seconds * 1e9)
        start = max(now + LATENCY, self.busy_until + BETWEEN)
        self.busy_until, self.computed = start + length, self.computed + length
        self._ends.append(self.busy_until)
        self._calls.append(("cudaLaunchKernel", began, now + 1, (name, start, self.busy_until)))

    def synchronize(self):
        began = time.time_ns()
        self._sleep_until(self.busy_until)
        self._calls.append(("cudaStreamSynchronize", began, time.time_ns(), None))

    def allocate(self, size):
        self.allocated += size
        self.retries += self.allocated > 74 * GIB
        if self.allocated > 80 * GIB:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        self.peak = max(self.peak, self.allocated)

    def attach(self):
        """Do what the hook does at the first backward pass on a GPU."""
        from steplens import _hook

        _hook.current.use_gpu(self, 0)

    def _sleep_until(self, instant):
        while (left := instant - time.time_ns()) > 0:
            # A sleep overshoots by some 100 µs, where the driver spins.
            time.sleep(max(left - 200_000, 0) / 1e9)

    # The rest is as torch.cuda has it. This object is also its one stream.

    def query(self):
        return time.time_ns() >= self.busy_until

    def current_stream(self, index):
        return self

    def Event(self, enable_timing):
        return Event(self)

    def is_current_stream_capturing(self):
        return False

    def device(self, index):
        return contextlib.nullcontext()

    def get_device_properties(self, index):
        uuid = "fake-" + os.environ.get("STAND_IN_GPU", os.environ.get("RANK", "0"))
        return SimpleNamespace(name=self.name, uuid=uuid, total_memory=80 * GIB)

    def memory_stats_as_nested_dict(self, index):
        allocated = {"current": self.allocated, "peak": self.peak}
        return {"allocated_bytes": {"all": allocated}, "num_alloc_retries": self.retries}

    def _add_kernels_to_traces(self):
        """PyTorch's real profiler records the host, and gets these kernels as it would CUPTI's."""
        export = torch.profiler.profile.export_chrome_trace

        def export_with_kernels(profile, path):
            export(profile, path)
            with open(path) as file:
                trace = json.load(file)
            events, base = trace["traceEvents"], trace["baseTimeNanoseconds"]
            began = min(e["ts"] for e in events if e.get("cat") == "cpu_op")

            def add(category, name, start, end, number):
                at, process = (start - base) / 1e3, os.getpid()
                times = {"ts": at, "dur": (end - start) / 1e3}
                where = {"pid": process, "tid": process, "args": {"correlation": number}}
                if at >= began:
                    events.append({"ph": "X", "cat": category, "name": name, **times, **where})

            for number, (name, start, end, kernel) in enumerate(self._calls, 1):
                add("cuda_runtime", name, start, end, number)
                if kernel:
                    add("kernel", *kernel, number)
            trace["deviceProperties"] = [{"id": 0, "name": self.name, "computeMajor": 9}]
            with open(path, "w") as file:
                json.dump(trace, file)

        torch.profiler.profile.export_chrome_trace = export_with_kernels


class Passes(torch.autograd.Function):
    """Calls one function in the forward pass, and another in the backward."""

    @staticmethod
    def forward(context, values, forward, backward):
        context.backward = backward
        forward()
        return values.view_as(values)

    @staticmethod
    def backward(context, gradient):
        context.backward()
        return gradient, None, None
