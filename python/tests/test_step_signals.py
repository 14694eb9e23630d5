"""What a step records of itself, and why it compiled again."""

import math
import sys

import pytest
import torch
from torch import nn

from steplens import _machine
from steplens._compiling import what_changed


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, *_, **__):
        return self.weight * 3


def signals(spans):
    return [span.signals for span in spans() if span.name == "step"]


IDS = torch.zeros(4, 16, dtype=torch.int64)


@pytest.mark.parametrize(
    ("args", "kwargs", "counts"),
    [
        ((IDS,), {}, {"dl.samples": 8, "dl.tokens": 128}),
        ((), {"pixels": torch.ones(4, 3), "input_ids": IDS}, {"dl.samples": 8, "dl.tokens": 128}),
        (({"labels": torch.ones(4), "input_ids": IDS}, 7), {}, {"dl.samples": 8, "dl.tokens": 128}),
        (([torch.ones(4, 3, 2), IDS],), {}, {"dl.samples": 8, "dl.input_elements": 48}),
        (("text",), {}, {}),
    ],
)
def test_the_models_input_is_counted_for_each_micro_batch(spans, args, kwargs, counts):
    model, criterion = Model(), nn.MSELoss()
    for _ in range(2):
        (criterion(model(*args, **kwargs), torch.ones(())) / 2).backward()
    torch.optim.SGD(model.parameters(), lr=0.25).step()
    [step] = signals(spans)
    assert {key: step[key] for key in step if key.startswith("dl.")} == {
        **counts,
        "dl.loss": 4,
        "dl.learning_rate": 0.25,
    }


def test_an_evaluations_batches_are_not_counted(spans):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(2):
        model.train()(IDS).backward()
        optimizer.step()
        for batch in torch.utils.data.DataLoader(IDS):
            model.eval()(batch)
        next(iter(torch.utils.data.DataLoader(IDS)))
    assert [step["dl.tokens"] for step in signals(spans)] == [64, 64]


def test_the_loss_is_unscaled_and_may_be_not_finite(spans):
    model, scaler = Model(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    for factor in (1, math.nan):
        scaler.scale(model() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    first, second = (step["dl.loss"] for step in signals(spans))
    assert first == 3
    assert math.isnan(second)


def test_a_loss_may_have_one_element(spans):
    model = Model()
    model().expand(1).backward()
    torch.optim.SGD(model.parameters()).step()
    assert signals(spans)[0]["dl.loss"] == 3


def test_a_penalty_and_a_stages_output_are_no_loss(spans, monkeypatch):
    monkeypatch.setitem(sys.modules, "megatron", sys)
    model = Model()
    torch.autograd.grad(model(), model.weight)
    model().expand(1).backward(torch.ones(1))
    torch.optim.SGD(model.parameters()).step()
    assert "dl.loss" not in signals(spans)[0]


def test_memory_rises_by_what_is_kept():
    before = _machine.memory_bytes()
    kept = b"x" * (64 << 20)
    assert _machine.memory_bytes() - before == pytest.approx(len(kept), rel=0.1)


@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/job/step", {"job/memory.max": "1000", "job/memory.current": "700", "job/memory.stat": "file 50"}, 350),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": "900", "memory/a/memory.usage_in_bytes": "800"}, 100),
        ("0::/job", {"job/memory.max": "max", "job/memory.current": "700"}, 2048),
    ],
)
def test_free_memory_is_within_the_tightest_limit(monkeypatch, groups, files, free):
    files = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"/proc/self/cgroup": groups, "/proc/meminfo": "MemAvailable: 2 kB"}
    monkeypatch.setattr(_machine, "_read", lambda path: files.get(path, "").encode())
    assert _machine.free_memory_bytes() == free


@pytest.mark.parametrize(
    ("second", "change"),
    [
        ((torch.ones(3), 1, "secret"), "the size of dimension 0 of batch"),
        ((torch.ones(2, 2), 1, "secret"), "the number of dimensions of batch"),
        ((torch.ones(2).double(), 1, "secret"), "the dtype of batch"),
        ((torch.ones(2), 2, "secret"), "the value of factor"),
        ((torch.ones(2), 1, "other secret"), "the value of word"),
    ],
)
def test_a_recompilation_says_what_changed_and_quotes_no_value(hook, second, change):
    def scale(batch, factor, word):
        return batch * factor * (word == "secret")

    Model()().backward()
    torch.compiler.reset()
    compiled = torch.compile(scale, backend="eager", dynamic=False)
    compiled(torch.ones(2), 1, "secret")
    assert not hook.recorder.events
    compiled(*second)
    [event] = hook.recorder.events
    assert change.encode() in event
    assert b"scale" in event
    assert b"secret" not in event


def test_a_guard_that_is_not_known_is_left_unsaid():
    assert what_changed("0/0: check('secret')  # source") == ""
