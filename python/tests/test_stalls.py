"""What the hook knows of a rank that has stopped: its loader, whether it is between steps, and its last collectives."""

import os
import threading

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from steplens import _flight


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
    assert "steplens.loop.between_steps" in hook.whereabouts()
    nn.Linear(2, 2)(torch.ones(1, 2))
    assert "steplens.loop.between_steps" not in hook.whereabouts()


def test_a_thread_that_waits_in_no_code_of_the_jobs_has_left_the_loop(hook):
    assert "steplens.loop.left" not in hook.whereabouts()
    done = threading.Event()
    worker = threading.Thread(target=done.wait)
    worker.start()
    hook.recorder.owner = worker.ident
    try:
        assert "steplens.loop.left" in hook.whereabouts()
    finally:
        done.set()


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000", "TORCH_NCCL_DUMP_ON_TIMEOUT": "1"}),
        ({"TORCH_NCCL_DUMP_ON_TIMEOUT": "0"}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}),
        ({"TORCH_FR_BUFFER_SIZE": "0"}, {}),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "50"}, {}),
        ({"_STEPLENS_FOLDER": ""}, {}),
    ],
)
def test_the_recorder_is_turned_on_only_where_the_job_has_not_chosen(monkeypatch, given, added):
    before = {"_STEPLENS_FOLDER": "folder", **given}
    monkeypatch.setattr(os, "environ", dict(before))
    _flight.turn_on()
    assert os.environ == {**before, **added}
