"""Checks that need a real GPU, and are skipped without one. See docs/untested.md."""

import contextlib
import time

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

# Some 100 ms of a GPU's clock.
CYCLES = 200_000_000


class Busy(nn.Linear):
    def __init__(self, cycles=CYCLES):
        super().__init__(4, 4, device="cuda")
        self.cycles = cycles

    def forward(self, batch):
        torch.cuda._sleep(self.cycles)
        return super().forward(batch)


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.ones(2, 4, device="cuda")
    for _ in range(steps):
        model(batch).sum().backward()
        optimizer.step()


@contextlib.contextmanager
def process_group():
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def test_device_time_is_seen_while_the_host_runs_ahead(spans):
    model = Busy()
    train(model, 2)
    torch.cuda.synchronize()
    began = time.perf_counter()
    train(model, 5)
    queued = time.perf_counter() - began
    torch.cuda.synchronize()
    step = (time.perf_counter() - began) / 5
    assert queued < step, "the hook waited for the GPU"
    for span in [span for span in spans() if span.name == "forward"][-5:]:
        assert span.device_seconds == pytest.approx(step, rel=0.2)
        assert (span.end - span.start) / 1e9 < step / 5


def test_a_whole_step_can_be_captured_and_replayed(hook, capfd):
    model, side = Busy(1000), torch.cuda.Stream()
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(2, 4, device="cuda")
    with torch.cuda.stream(side):
        train(model, 3)
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(batch).sum().backward()
        optimizer.step()
        assert hook.recorder.device.running_span([]) is None
    before = model.weight.clone()
    graph.replay()
    assert not torch.equal(model.weight, before)
    assert hook.recorder.device.on
    assert "steplens" not in capfd.readouterr().err


def test_a_gpu_that_lags_is_placed_in_its_phase(hook):
    model = Busy(1000)
    train(model, 2)
    torch.cuda.synchronize()
    model.cycles = 20 * CYCLES
    train(model, 1)
    time.sleep(0.5)
    assert hook.recorder.device.running_span(hook.recorder.open_spans()).name == "forward"
    torch.cuda.synchronize()


def test_ddp_has_a_timed_wait_and_a_count_of_collectives(hook, spans):
    with process_group():
        train(nn.parallel.DistributedDataParallel(Busy(1000)), 4)
        torch.cuda.synchronize()
        assert hook.collectives.counts()["steplens.collective.count"] >= 4
    assert sum(span.name == "all_reduce" and span.device_seconds is not None for span in spans()) >= 3
