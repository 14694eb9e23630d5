"""What the hook knows of a rank that has stopped: its loader, whether it is between steps, and its last collectives."""

import contextlib
import os
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from steplens import _flight, _state


def train(batches):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()


def counts(hook):
    return {key.rpartition(".")[2]: value for key, value in hook.steps.loaders.attributes().items()}


def test_only_the_loader_that_is_trained_from_counts(hook):
    training, validation = DataLoader(torch.ones(5, 2)), DataLoader(torch.ones(9, 2))
    for _ in range(2):
        train(training)
        list(validation)
    assert counts(hook) == {"epoch": 2, "batches": 5, "length": 5, "total_batches": 10, "ended": True}


@pytest.mark.parametrize(
    ("asks", "taken", "length", "ended"), [(True, 5, 5, True), (True, 3, 5, False), (False, 5, 5, False)]
)
def test_a_loaders_length_is_known_only_if_the_job_asked(hook, asks, taken, length, ended):
    loader = DataLoader(torch.ones(5, 2))
    if asks:
        assert len(loader) == 5
    batches = iter(loader)
    train(next(batches) for _ in range(taken))
    assert (counts(hook)["length"], counts(hook)["ended"]) == (length, ended)


def test_a_step_begins_with_its_first_pass(hook):
    train([torch.ones(1, 2)])
    assert "steplens.loop.between_steps" in hook.stall_attributes()
    nn.Linear(2, 2)(torch.ones(1, 2))
    assert "steplens.loop.between_steps" not in hook.stall_attributes()


def test_a_thread_that_waits_in_no_code_of_the_jobs_has_left_the_loop(hook):
    assert "steplens.loop.left" not in hook.stall_attributes()
    done = threading.Event()
    worker = threading.Thread(target=done.wait)
    worker.start()
    hook.recorder.training_thread = worker.ident
    try:
        assert "steplens.loop.left" in hook.stall_attributes()
    finally:
        done.set()


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {"TORCH_FR_BUFFER_SIZE": "2000", "TORCH_NCCL_DUMP_ON_TIMEOUT": "1"}),
        ({"TORCH_NCCL_DUMP_ON_TIMEOUT": "0"}, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        ({"TORCH_FR_BUFFER_SIZE": "0"}, {}),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "50"}, {}),
        ({"_STEPLENS_FOLDER": ""}, {}),
    ],
)
def test_the_recorder_is_turned_on_only_where_the_job_has_not_chosen(monkeypatch, given, added):
    before = {"_STEPLENS_FOLDER": "folder", **given}
    monkeypatch.setattr(os, "environ", dict(before))
    _flight.turn_on(True)
    assert os.environ == {**before, **added}


def test_both_recorders_are_handed_over_as_one_dump_and_only_when_something_has_moved(hook, tmp_path, monkeypatch):
    dist, native, asked = torch.distributed, torch._C._distributed_c10d, []

    def on_gpu(entries, stacks, only_active):
        asked.append(entries)
        entry = {
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": 1,
        }
        return pickle.dumps({"pg_status": {"0": {}}, **({"entries": [entry]} if entries else {})})

    monkeypatch.setattr(native, "_dump_nccl_trace", on_gpu, raising=False)
    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext(asked.append(f"GPU {index}")))
    monkeypatch.setattr(hook.flight, "_gpu", 3)
    hook.recorder.state = _state.State(str(tmp_path))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.barrier()
        hook.recorder.device.begin_capture()
        hook.flight.publish_dump()
        assert not asked, "a query during a graph's capture would spoil it"
        hook.recorder.device.end_capture()
        hook.flight.publish_dump()
        hook.flight.publish_dump()
    finally:
        dist.destroy_process_group()
    dump = pickle.loads((tmp_path / f"{os.getpid()}.flight").read_bytes())
    first, last = dump["entries"][0], dump["entries"][-1]
    assert asked == ["GPU 3", False, "GPU 3", True, "GPU 3", False]
    assert (first["profiling_name"], last["profiling_name"]) == ("nccl:all_reduce", "gloo:barrier")
    assert first["pg_id"] != last["pg_id"]
    assert dump["pg_config"] == {"0": {"ranks": "[0]"}}
