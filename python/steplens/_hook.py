"""Puts the parts together, once torch has been imported."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import re
import sys
from collections.abc import Iterator
from threading import get_ident
from types import CodeType, FrameType, FunctionType
from typing import Any

from . import _compiling, _compute, _flops, _frameworks, _otlp, _outbox, _settings, _start, _state
from ._blocks import Blocks
from ._collectives import Collectives
from ._exits import Exits, describe
from ._flight import Flight
from ._imports import after_import
from ._jobspans import JobSpans
from ._optimizers import Optimizers
from ._parts import Part
from ._profiler import Profiler
from ._recorder import Recorder
from ._sampler import Sampler
from ._setup import Setup
from ._stacks import awaits_work, current_frame
from ._steps import Steps
from ._watchdog import Watchdog, format_stack

# A restarted job whose step number cannot be read counts from a multiple of this,
# so that its steps are not taken for repeats.
_STEPS_PER_ATTEMPT = 1_000_000

# Ours and nemo-lens's, and the name that it has after that library's release 0.1.
_RANK_KEYS = ("dl.rank", "nv.dl.rank")

# These often hold a token. steplens drops them from the job's resource too, so the two still match.
_COMMAND_LINE_KEYS = ("process.command_line", "process.command_args")

# What gloo and NCCL say when a peer never came, or has gone.
_WAIT_FAILED = re.compile("timed out|timeout|by peer", re.IGNORECASE)

_EXIT = "steplens.process.exit"

# How long the end of a recording waits for the GPU to finish its last steps.
_LAST_STEPS_SECONDS = 5

# The hook of this process. Once attached it stays so, and is only turned off.
current: Hook | None = None


def turn_on(torch: Any, age: int) -> Hook:
    """age is the nanoseconds for which the job has been starting."""
    global current
    if current is None:
        current = Hook(torch, age)
        current.attach()
    elif current.blocks is None:
        current.steps.reset(age)
        current.recorder.owner = get_ident()
    current.take_blocks()
    return current


class Hook:
    def __init__(self, torch: Any, age: int) -> None:
        self.torch = torch
        self._is_compiling = torch.compiler.is_compiling
        self.recorder = Recorder(self._begin)
        self.steps = Steps(torch, self.recorder, self.after_step, age)
        self.setup = Setup(torch, self.recorder)
        self.sampler = Sampler(self.recorder, self.steps)
        self.profiler = Profiler(self)
        self.optimizers = Optimizers(self)
        self.collectives = Collectives(self)
        self.flight = Flight(self)
        self.exits = Exits(self)
        self.job_spans = JobSpans(self)
        # None while the hook is off.
        self.blocks: Blocks | None = None
        self._watchdog: Watchdog | None = None
        self._rank: tuple[int, int] | tuple[()] = ()
        self._job_resource: dict[str, object] | None = None

    def part(self, name: str) -> Part:
        return Part(name, self._is_compiling)

    def attach(self) -> None:
        for name, attach in (
            ("timing of data loading", _compute.attach_data),
            ("timing of forward passes", _compute.attach_forward),
            ("timing of backward passes", _compute.attach_backward),
            ("finding of steps", lambda hook: hook.optimizers.attach()),
            ("timing of checkpoints", _compute.attach_checkpoints),
            ("watching of CUDA graphs", _compute.attach_graphs),
            ("profiling", lambda hook: hook.profiler.attach()),
            ("timing of collectives", lambda hook: hook.collectives.attach()),
            ("reporting of crashes", lambda hook: hook.exits.attach()),
        ):
            with Part(name):
                attach(self)
        _compute.attach_gc(self)
        _frameworks.attach(self)
        after_import("torch._dynamo", self._attach_dynamo)
        after_import("opentelemetry.sdk.trace", self.job_spans.attach)
        self._at_exit = Part("reporting of the exit").callback(self.exits.at_exit)
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_parent)

    def take_blocks(self) -> None:
        self.blocks = _start.blocks = self.blocks or Blocks(self)

    def after_step(self) -> None:
        if self.steps.finished > 1 and (models := self.steps.models):
            self.steps.models = {}
            if self.recorder.device.on:
                with Part("counting of the model's operations"):
                    flops = _flops.per_token(self.torch, models.values(), self.setup.tensor_size)
                    self.setup.describe("steplens.model.flops_per_token", flops)
        self.setup.after_step()
        self.profiler.after_step()

    def on_training_thread(self) -> bool:
        return get_ident() == self.recorder.owner

    def acts_for_training_thread(self) -> bool:
        """On a GPU, backward runs on autograd's threads while the training thread waits."""
        return self.recorder.is_mine() or (bool(self.recorder.stack) and self.torch._C._current_graph_task_id() >= 0)

    def training_frames(self) -> list[FrameType]:
        """Innermost first."""
        frames, frame = [], current_frame(self.recorder.owner)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def set_rank(self, rank: int, world_size: int) -> None:
        self._rank = (rank, world_size)
        self._describe()

    def share_resource(self, attributes: dict[str, object]) -> bool:
        """Send under the job's own resource, unless that would hide which rank this is."""
        if (
            not any(key in attributes for key in _RANK_KEYS)
            and _settings.resource(*self._rank).get("dl.world_size") != 1
        ):
            return False
        self._job_resource = {key: value for key, value in attributes.items() if key not in _COMMAND_LINE_KEYS}
        self._describe()
        return True

    def use_gpu(self, cuda: Any, index: int) -> None:
        if self.recorder.device.use(cuda, index):
            with Part("naming of the GPU"):
                gpu = cuda.get_device_properties(index)
                self.setup.describe("hw.model", gpu.name)
                # By UUID, because CUDA and NVML number GPUs differently.
                self.setup.describe("hw.id", str(gpu.uuid))
                self.recorder.state.describe("gpu", str(gpu.uuid).encode())

    def end_process(self) -> None:
        self.profiler.end_process()
        self.steps.end_process()
        self.sampler.stop()
        if self.steps.has_trained:
            with Part("describing of the job's layout"):
                self.setup.send()

    def cut(self) -> None:
        """Pass on all that is known of the steps so far, so that a recording begins or ends here."""
        if self._watchdog:
            self.sampler.cut()
            self.recorder.device.wait(_LAST_STEPS_SECONDS)
            self._watchdog.take_queued()

    def end_recording(self, error: Exception | None) -> None:
        """If the hook was on only for the recording, turn it off."""
        ending = describe(error) if error else {}
        if _start.exporting:
            self.cut()
            if self._watchdog:
                self._watchdog.add_to_recording([_otlp.event(_EXIT, self.recorder.now(), ending)])
            return
        try:
            if self.recorder.started:
                self.recorder.device.wait(_LAST_STEPS_SECONDS)
                self.end_process()
                self.report_exit(ending, final=True)
        finally:
            self.forget()

    def report_exit(self, attributes: dict[str, object], final: bool) -> None:
        if self._watchdog:
            recorder = self.recorder
            if recorder.state.words[_state.ITERATION] >= 0 and (self.steps.finished or recorder.root):
                attributes = {**attributes, "dl.iteration": recorder.iteration}
            attributes = {**attributes, **self.steps.loaders.attributes()}
            if _WAIT_FAILED.search(str(attributes.get("exception.message"))):
                self.flight.hand_over(failed=True)
            self._watchdog.flush(_otlp.event(_EXIT, recorder.now(), attributes), stop=final)
            recorder.state.words[_state.EXITED] = int(final)

    def inspect(self) -> dict[str, object]:
        """The attributes of every report of an open span."""
        self.job_spans.read_iteration()
        return self.collectives.counts()

    def whereabouts(self) -> dict[str, object]:
        """Those of the innermost, in a stall."""
        frames, attributes = self.training_frames(), self.steps.loaders.attributes()
        if frames:
            attributes["code.stacktrace"] = format_stack([(frame, frame.f_lineno) for frame in reversed(frames)])
        if self.steps.is_between():
            attributes["steplens.loop.between_steps"] = True
        if all(awaits_work(frame) for frame in frames):
            attributes["steplens.loop.left"] = True
        return attributes

    def _resource(self) -> dict[str, object]:
        return self._job_resource or _settings.resource(*self._rank)

    def _describe(self) -> None:
        if self._watchdog:
            self._watchdog.describe(self._resource())
            _outbox.journal.resource = self._watchdog.resource
            self.recorder.state.describe("resource", self._watchdog.resource)

    def _begin(self) -> bool:
        recorder = self.recorder
        recorder.owner = 0
        # A loader's worker may run modules, as transforms, and has inherited the rank.
        if self.torch.utils.data.get_worker_info() is not None or not (_start.exporting or _start.spool):
            return False
        self.take_blocks()
        with Part("the hook"):
            with Part("sharing of the phase with the launcher"):
                recorder.state = _state.State(_settings.launcher_folder())
            recorder.claim()
            recorder.started = True
            self.steps.number_from(_settings.attempt() * _STEPS_PER_ATTEMPT)
            watchdog = self._watchdog = Watchdog(recorder, self._resource(), self)
            with Part("describing of this process to the launcher"):
                self._describe()
                self.collectives.adopt_group()
            # Python may refuse a new thread at exit, where there is only an exception to send.
            if not self.exits.ended:
                self.sampler.start()
                watchdog.start(self.sampler.catch_up)
            # A process that multiprocessing forked runs these, and no atexit.
            multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
            return True
        recorder.owner, recorder.started = 0, False
        return False

    def _forget_parent(self) -> None:
        """A forked child has the parent's spans, page, locks and recording, but not its threads."""
        _start.spool = None
        self.forget()

    def forget(self) -> None:
        """Turn off, and be as new."""
        self.blocks = _start.blocks = None
        # CUDA events cannot be destroyed in a forked process, so what holds them is kept.
        self._inherited = vars(self.recorder).copy(), vars(self.steps).copy()
        self.recorder.reset()
        self.steps.reset()
        self.setup = Setup(self.torch, self.recorder)
        self.sampler = Sampler(self.recorder, self.steps)
        self.profiler.forget()
        self.exits.reset()
        self.job_spans.reset()
        self._watchdog, self._rank, self._job_resource = None, (), None

    def _attach_dynamo(self, dynamo: Any) -> None:
        # Between graph breaks the compiler takes up each function that is called. Ours would use up
        # its limit of recompilations, and the job's later layers would then run uncompiled.
        with Part("timing of forward passes") as skipping:
            for code in _own_code():
                dynamo.eval_frame.skip_code(code)
        if not skipping.on:
            self.torch.nn.Module.__call__ = self.torch.nn.Module._wrapped_call_impl
        _compiling.attach(self, dynamo)


def _own_code() -> Iterator[CodeType]:
    """The code of every function in this package, nested ones included."""
    pending: list[object] = []
    for name, module in sys.modules.copy().items():
        if name.startswith(f"{__package__}."):
            pending += (value for value in vars(module).values() if getattr(value, "__module__", None) == name)
    while pending:
        item = pending.pop()
        if isinstance(item, CodeType):
            yield item
            pending += (constant for constant in item.co_consts if isinstance(constant, CodeType))
        elif isinstance(item, FunctionType):
            pending.append(item.__code__)
        elif isinstance(item, property):
            pending.append(item.fget)
        elif isinstance(item, type):
            pending += vars(item).values()
