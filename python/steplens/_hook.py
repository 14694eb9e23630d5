"""Attaches the hook's features once torch has been imported, and starts and ends their work in a process."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from threading import get_ident
from types import CodeType, FunctionType
from typing import Any

from . import (
    _compiling,
    _compute,
    _flops,
    _frameworks,
    _journal,
    _otlp,
    _outbox,
    _sender,
    _settings,
    _spool,
    _state,
    _user_spans,
)
from ._blocks import Blocks
from ._collectives import Collectives
from ._core import Core
from ._errors import exception_attributes
from ._exits import Exits
from ._features import Feature
from ._flight import Flight
from ._imports import after_import
from ._jobspans import JobSpans
from ._profiler import Profiler
from ._sampler import Sampler
from ._setup import Setup
from ._stacks import awaits_work, format_stack
from ._watchdog import Watchdog

# A restarted job whose step number cannot be read counts from a multiple of this,
# so that its steps are not taken for repeats.
_STEPS_PER_ATTEMPT = 1_000_000

# The hook and nemo-lens 0.1 use the first, and later releases of nemo-lens the second.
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
    """Attach the hook, or turn it on again. age is the nanoseconds since the job began."""
    global current
    if current is None:
        current = _outbox.core = Hook(torch, age)
        current.attach()
    elif _user_spans.blocks is None:
        current.steps.reset(age)
        current.recorder.training_thread = get_ident()
    current.record_blocks()
    return current


class Hook(Core):
    def __init__(self, torch: Any, age: int) -> None:
        super().__init__(torch, age, self._start, self._after_step)
        self.profiler = Profiler(self)
        self.flight = Flight(self)
        self.exits = Exits(self, self._end_process, self.report_exit)
        self.collectives = Collectives(self, self.flight, self.exits, self._set_rank)
        self.job_spans = JobSpans(self, self._share_resource, self._after_step)
        # None until the first span.
        self._watchdog: Watchdog | None = None
        # The rank and the world's size, once a process group has given them.
        self._rank: tuple[int, int] | tuple[()] = ()
        self._job_resource: dict[str, object] | None = None

    def attach(self) -> None:
        features: dict[str, Callable[[], None]] = {
            "timing of data loading": lambda: _compute.attach_data(self),
            "timing of forward passes": lambda: _compute.attach_forward(self),
            "timing of backward passes": lambda: _compute.attach_backward(self, self.collectives),
            "finding of steps": lambda: self.optimizers.attach(self.torch, self.feature),
            "timing of checkpoints": lambda: _compute.attach_checkpoints(self),
            "watching of CUDA graphs": lambda: _compute.attach_graphs(self),
            "profiling": self.profiler.attach,
            "timing of collectives": self.collectives.attach,
            "reporting of crashes": self.exits.attach,
        }
        for name, attach in features.items():
            with Feature(name):
                attach()
        _compute.attach_gc(self)
        _frameworks.attach(self)
        after_import("torch._dynamo", self._attach_dynamo)
        after_import("opentelemetry.sdk.trace", self.job_spans.attach)
        self._at_exit = Feature("reporting of the exit").callback(self.exits.at_exit)
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def record_blocks(self) -> None:
        _user_spans.blocks = _user_spans.blocks or Blocks(self)

    def _after_step(self) -> None:
        if self.steps.finished > 1 and (models := self.steps.models):
            self.steps.models = {}
            if self.recorder.device.on:
                with Feature("counting of the model's operations"):
                    flops = _flops.per_token(self.torch, models.values(), self.setup.tensor_size)
                    self.setup.set_attribute("steplens.model.flops_per_token", flops)
        self.setup.after_step()
        self.profiler.after_step()

    def _set_rank(self, rank: int, world_size: int) -> None:
        self._rank = (rank, world_size)
        self._update_resource()

    def _share_resource(self, attributes: dict[str, object]) -> bool:
        """Send under the job's own resource, unless that would hide which rank this is."""
        has_rank = any(key in attributes for key in _RANK_KEYS)
        if not has_rank and _settings.resource(*self._rank).get("dl.world_size") != 1:
            return False
        self._job_resource = {key: value for key, value in attributes.items() if key not in _COMMAND_LINE_KEYS}
        self._update_resource()
        return True

    def _end_process(self) -> None:
        self.profiler.end_process()
        self.steps.end_process()
        self.sampler.stop()
        if self.steps.has_trained:
            with Feature("describing of the job's layout"):
                self.setup.send()

    def flush_steps(self) -> None:
        """Pass on all that is known of the steps so far, so that a recording can begin or end here."""
        if self._watchdog:
            self.sampler.end_window()
            self.recorder.device.wait(_LAST_STEPS_SECONDS)
            self._watchdog.encode_queued()

    def end_recording(self, error: Exception | None) -> None:
        """Add the end to the recording. If the hook was on only for that, turn it off."""
        ending = exception_attributes(error) if error else {}
        if _sender.exporting:
            self.flush_steps()
            if self._watchdog:
                self._watchdog.add_to_recording([_otlp.event(_EXIT, self.recorder.now(), ending)])
            return
        try:
            if self.recorder.started:
                self.recorder.device.wait(_LAST_STEPS_SECONDS)
                self._end_process()
                self.report_exit(ending, final=True)
        finally:
            self.reset()

    def report_exit(self, attributes: dict[str, object], final: bool) -> None:
        """Send what is queued, and how the process ends. Nothing is sent after a final report."""
        if self._watchdog:
            recorder = self.recorder
            if recorder.state.words[_state.ITERATION] >= 0 and (self.steps.finished or recorder.root):
                attributes = {**attributes, "dl.iteration": recorder.iteration}
            attributes = {**attributes, **self.steps.loaders.attributes()}
            if _WAIT_FAILED.search(str(attributes.get("exception.message"))):
                self.flight.publish_dump(failed=True)
            self._watchdog.flush(_otlp.event(_EXIT, recorder.now(), attributes), stop=final)
            recorder.state.words[_state.EXITED] = int(final)

    def before_stall_report(self) -> None:
        self.flight.publish_dump()

    def open_span_attributes(self) -> dict[str, object]:
        self.job_spans.read_iteration()
        return self.collectives.counts()

    def stall_attributes(self) -> dict[str, object]:
        frames = self.training_frames()
        attributes = self.steps.loaders.attributes()
        if frames:
            attributes["code.stacktrace"] = format_stack([(frame, frame.f_lineno) for frame in reversed(frames)])
        if self.steps.is_between():
            attributes["steplens.loop.between_steps"] = True
        if all(awaits_work(frame) for frame in frames):
            attributes["steplens.loop.left"] = True
        return attributes

    def _resource(self) -> dict[str, object]:
        return self._job_resource or _settings.resource(*self._rank)

    def _update_resource(self) -> None:
        if self._watchdog:
            self._watchdog.set_resource(self._resource())
            _journal.journal.resource = self._watchdog.resource
            self.recorder.state.publish("resource", self._watchdog.resource)

    def _start(self) -> bool:
        """Start the hook's threads, just before the first span. It returns False if this process records nothing."""
        recorder = self.recorder
        recorder.training_thread = 0
        # A loader's worker may run modules, as transforms, and has inherited the rank.
        if self.torch.utils.data.get_worker_info() is not None or not (_sender.exporting or _spool.current):
            return False
        self.record_blocks()
        with Feature("the hook"):
            with Feature("sharing of the phase with the launcher"):
                recorder.state = _state.State(_settings.launcher_folder())
            recorder.set_training_thread()
            recorder.started = True
            self.steps.number_from(_settings.attempt() * _STEPS_PER_ATTEMPT)
            watchdog = self._watchdog = Watchdog(recorder, self._resource(), self)
            with Feature("describing of this process to the launcher"):
                self._update_resource()
                self.collectives.read_default_group()
            # Python may refuse a new thread at exit, where there is only an exception to send.
            if not self.exits.ended:
                self.sampler.start()
                watchdog.start(self.sampler.sample_if_due)
            # A process that multiprocessing forked runs these, and no atexit.
            multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
            return True
        recorder.training_thread = 0
        recorder.started = False
        return False

    def _reset_after_fork(self) -> None:
        """A forked child has the parent's spans, page, locks and recording, but not its threads."""
        _spool.current = None
        self.reset()

    def reset(self) -> None:
        """Turn off, and drop all state. The wrappers stay in place."""
        if _user_spans.blocks:
            _user_spans.blocks.on = False
        _user_spans.blocks = None
        # CUDA events cannot be destroyed in a forked process, so what holds them is kept.
        self._inherited = vars(self.recorder).copy(), vars(self.steps).copy()
        self.recorder.reset()
        self.steps.reset()
        self.setup = Setup(self.torch, self.recorder)
        self.sampler = Sampler(self.recorder, self.steps)
        self.profiler.reset()
        self.exits.reset()
        self.job_spans.reset()
        self._watchdog = None
        self._rank = ()
        self._job_resource = None

    def _attach_dynamo(self, dynamo: Any) -> None:
        # After a graph break, the compiler compiles each function that is called. The hook's would use up
        # its limit of recompilations, and the job's later layers would then run uncompiled.
        with Feature("timing of forward passes") as skipping:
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
