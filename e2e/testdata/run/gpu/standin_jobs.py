"""The mistakes of jobs.py, on a stand-in GPU. Usage: standin_jobs.py CASE [STEPS]

The model and the loop are PyTorch's own, and tiny. Sleeps stand in for the host's work.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import standin
import torch
from torch import nn

case = sys.argv[1]
count = int(sys.argv[2]) if len(sys.argv) > 2 else 2000 if case == "small-batch" else 60
gpu = standin.GPU(queue=1024 if case == "far-ahead" else 64)
step = 0


def kernels(number, seconds):
    name = "ampere_sgemm_128x64_nn" if case == "fp32" else "nvjet_tst_128x128_64x6_TNT"
    for _ in range(number):
        if case == "small-batch" or (case == "slow-at-first" and step < 18):
            time.sleep(0.0006 if case == "small-batch" else 0.004)
        slower = 1.6 if case == "neighbour" and step >= count // 2 else 1
        gpu.launch(seconds * slower * (0.1 if case == "small-batch" else 1), name)


def backward():
    gpu.attach()
    kernels(20, 0.002)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(16, 8), nn.Linear(8, 16)
        # It counts as a layer of 1.6 billion weights, and is never run.
        self.large = nn.Linear(40_000, 40_000, bias=False, device="meta")

    def forward(self, tokens):
        values = self.head(self.embed(tokens))
        return standin.Passes.apply(values, lambda: kernels(10, 0.002), backward).square().mean()


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return count

    def __getitem__(self, index):
        time.sleep(0.03 * case.endswith(("hidden-loader", "exposed-loader")))
        return torch.zeros(2048, dtype=torch.int64)


class OnTheGPU:
    def __reduce__(self):
        gpu.synchronize()
        return int, ()


def tokenize():
    time.sleep(0.04)


def log_to_dashboard():
    if not case.endswith("hidden-logging"):
        gpu.synchronize()
    time.sleep(0.03)


def span(group, name, **attributes):
    uses_lens = case.startswith("lens")
    return lens.managed_span(group, name, **attributes) if uses_lens else contextlib.nullcontext()


if case.startswith("lens"):
    from nemo import lens

    lens.setup_telemetry(lens.NemoLensConfig.from_env(), 0, 1)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step, batch in enumerate(torch.utils.data.DataLoader(Tokens())):
    if step == 2:
        began, computed = max(time.time_ns(), gpu.busy_until), gpu.computed
    if case == "own-loader":
        tokenize()
    if case == "stuck-loss-item" and step == 10:
        gpu.launch(600)
    with span("step", "train.step", iteration=step):
        with span("forward_backward", "train.forward"):
            loss = model(batch)
        loss.backward()
        for _ in range(40 * (case == "per-tensor-sync")):
            gpu.launch(0.00002, "reduce_kernel<512, 1>")
            gpu.synchronize()
            time.sleep(0.0005)
        optimizer.step()
        optimizer.zero_grad()
    if case.endswith(("loss-item", "exposed-loader", "own-loader", "leak")):
        gpu.synchronize()
    if case.endswith("logging"):
        log_to_dashboard()
    if case == "far-ahead" and step in (14, 29, 44):
        if step == 29:
            gpu.synchronize()
        with tempfile.NamedTemporaryFile() as file:
            torch.save(OnTheGPU(), file.name)
    if case == "neighbour" and step == count // 2:
        Path(os.environ["FAKE_NEIGHBOUR"]).touch()
    if case == "leak":
        gpu.allocate(2 * standin.GIB)
gpu.synchronize()
took = gpu.busy_until - began
busy = gpu.computed - computed
figures = {"step_seconds": took / (count - 2) / 1e9, "gpu_busy_seconds": busy / (count - 2) / 1e9}
print("MEASURED", json.dumps(figures))
