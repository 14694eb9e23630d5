"""The profiler of `steplens run --profile` must keep out of the job's way."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from steplens import _profiler


@pytest.fixture
def profiler(hook, monkeypatch, tmp_path):
    cuda = SimpleNamespace(capturing=False, device=lambda index: contextlib.nullcontext())
    cuda.is_current_stream_capturing = lambda: cuda.capturing
    hook.recorder.device.use(cuda, 0)
    monkeypatch.setattr(_profiler._settings, "wants_profile", lambda: True)
    monkeypatch.setattr(hook.recorder.state, "prefix", str(tmp_path / "rank"), raising=False)
    profiler = _profiler.Profiler(hook)

    def run(steps, capturing=False):
        """Returns whether the profiler is on after so many more steps."""
        cuda.capturing = capturing
        for _ in range(steps):
            profiler.after_step()
        return torch.autograd._profiler_enabled()

    yield SimpleNamespace(run=run, own=profiler)
    profiler.end_process()
    torch.autograd.profiler._run_on_profiler_stop()


def test_it_neither_starts_nor_stops_within_a_capture(profiler, tmp_path):
    assert not profiler.run(12, capturing=True)
    assert profiler.run(1)
    assert profiler.run(9, capturing=True)
    assert not profiler.run(1)
    assert (tmp_path / "rank.profile").exists()


def test_it_does_not_wait_for_the_gpu_at_exit(profiler, monkeypatch):
    assert profiler.run(12)
    stops = []
    monkeypatch.setattr(torch.profiler.profile, "stop", stops.append)
    profiler.own.end_process()
    assert not stops and not profiler.run(1)


@pytest.mark.parametrize("name", ["emit_nvtx", "emit_itt"])
def test_it_gives_way_to_the_jobs_own(profiler, monkeypatch, name):
    owners = torch.autograd.profiler
    monkeypatch.setattr(owners.profile, "_prepare_trace", owners.profile._prepare_trace)
    for other in (owners.emit_nvtx, owners.emit_itt, torch.autograd.profiler_legacy.profile):
        monkeypatch.setattr(other, "__enter__", lambda _: torch.autograd._profiler_enabled())
    profiler.own.attach()
    assert profiler.run(12)
    assert getattr(owners, name)().__enter__() is False
