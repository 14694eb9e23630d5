"""Trains on a stand-in GPU with a real trace's launches. Usage: replay.py TRACE [SECONDS]

The trace's steps are replayed in turn, on its busiest stream. The host keeps its pace from one
launch to the next, and waits for the GPU where the real one did. It prints the share in which the
stand-in idled, and that of the trace.
"""

import collections
import ctypes
import gzip
import itertools
import json
import sys
import time

import standin
import torch

PHASES = ("data", "forward", "backward", "after", "optimizer", "last")


def read(path):
    """Each step's phases, as lists of (the host's seconds, a kernel's or None for a wait)."""
    with (gzip.open if path.endswith(".gz") else open)(path) as file:
        events = [e for e in json.load(file)["traceEvents"] if e["ph"] == "X"]

    def of(*categories):
        chosen = (e for e in events if e.get("cat", "").lower() in categories)
        return sorted(chosen, key=lambda e: e["ts"])

    kernels = of("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
    streams = collections.Counter()
    for k in kernels:
        streams[k["args"]["stream"]] += k["dur"] * ("nccl" not in k["name"])
    main = streams.most_common(1)[0][0]
    launched = {k["args"]["correlation"]: k for k in kernels if k["args"]["stream"] == main}
    marks, calls = of("user_annotation", "operator"), of("cuda_runtime", "cuda_driver", "runtime")
    steps, ran = [], []
    for mark in (m for m in marks if m["name"].startswith("ProfilerStep#")):
        start, end = mark["ts"], mark["ts"] + mark["dur"]
        own = [c for c in calls if start <= c["ts"] < end]
        inside = [m for m in marks if start <= m["ts"] < end]
        backward = [c["ts"] for c in own if c["tid"] != mark["tid"] and id_of(c) in launched]
        loaded = max(
            (m["ts"] + m["dur"] for m in inside if "DataLoader" in m["name"]), default=start
        )
        updates = [m for m in inside if m["name"].startswith("Optimizer.step")]
        edges = [loaded, min(backward, default=end), max(backward, default=end) + 1]
        edges += (
            [updates[0]["ts"], updates[-1]["ts"] + updates[-1]["dur"]] if updates else [end, end]
        )
        step, at = {phase: [] for phase in PHASES}, start
        for call in own:
            kernel = launched.get(id_of(call))
            waits = "Synchronize" in call["name"] or (kernel and "Pageable" in kernel["name"])
            if not kernel and not waits:
                continue
            for phase, edge in zip(PHASES, edges, strict=False):
                if at < edge <= call["ts"]:
                    step[phase].append(((edge - at) / 1e6, 0))
                    at = edge
            into = step[PHASES[sum(edge <= call["ts"] for edge in edges)]]
            into.append(((call["ts"] - at) / 1e6, kernel["dur"] / 1e6 if kernel else 0))
            into += [(0, None)] * bool(waits)
            at = call["ts"] + call["dur"] * bool(waits)
            ran += [kernel] * bool(kernel)
        steps.append(step)
    # The first step lacks the wait for the one before it.
    whole = ran[-1]["ts"] + ran[-1]["dur"] - ran[0]["ts"]
    return steps[1:] or steps, 1 - sum(k["dur"] for k in ran) / whole


def id_of(call):
    return call["args"].get("correlation")


# The host's time is mostly in operators, which give up the GIL, as any call through ctypes does.
operator = ctypes.CDLL(None).getpid


def play(phase):
    due = time.perf_counter()
    for delay, kernel in step[phase]:
        due += delay
        while time.perf_counter() < due:
            operator()
        if kernel is None:
            gpu.synchronize()
            due = time.perf_counter()
        elif kernel:
            gpu.launch(kernel)


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        global step
        for step in itertools.cycle(steps):  # noqa: B007
            play("data")
            yield torch.zeros(1)


class Model(torch.nn.Linear):
    def forward(self, batch):
        def backward():
            gpu.attach()
            play("backward")

        return standin.Passes.apply(self.weight, lambda: play("forward"), backward)


class Optimizer(torch.optim.SGD):
    def step(self):
        play("optimizer")


steps, traced = read(sys.argv[1])
gpu, model = standin.GPU(), Model(1, 1)
optimizer, seconds = Optimizer(model.parameters()), float(sys.argv[2]) if sys.argv[2:] else 20
for number, batch in enumerate(torch.utils.data.DataLoader(Batches(), batch_size=None)):
    model(batch).backward()
    play("after")
    optimizer.step()
    play("last")
    if number == 0:
        began, computed = max(time.time_ns(), gpu.busy_until), gpu.computed
    elif time.time_ns() - began > seconds * 1e9:
        break
gpu.synchronize()
idle = 1 - (gpu.computed - computed) / (gpu.busy_until - began)
print("MEASURED", json.dumps({"idle": idle, "idle_in_trace": traced}))
