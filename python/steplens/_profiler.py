"""Records a few steps with PyTorch's profiler, for `steplens run --profile`, and leaves the trace to the launcher.

A step that is not marked comes before them and another after. The first has the profiler's start, and lets it see
the kernels that are still to run; in the second those of the last marked step finish. Nothing here synchronises
until the profiler stops.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _otlp, _settings
from ._parts import Part, warn
from ._span import Span

if TYPE_CHECKING:
    from ._hook import Hook

# By then a job has compiled, and a loader has used up the batches that it made while the job started.
WARM_UP_STEPS = 10
STEPS = 4


class Profiler:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._part = Part("profiling")
        self._wanted = _settings.wants_profile()
        self._profile: Any = None
        self._mark: Any = None
        self._aside: Span | None = None
        self._starting = False
        # Since training began, and then since the profiler did.
        self._steps = 0

    def attach(self) -> None:
        if self._wanted:
            # A process has one profiler, and the job's own would fail beside ours.
            autograd = self._hook.torch.autograd
            with self._part:
                self._part.patch(autograd.profiler.profile, "_prepare_trace", self._give_way)
                for other in (
                    autograd.profiler.emit_nvtx,
                    autograd.profiler.emit_itt,
                    autograd.profiler_legacy.profile,
                ):
                    self._part.patch(other, "__enter__", self._give_way)

    def after_step(self) -> None:
        if not self._wanted:
            return
        with self._part:
            self._end_mark()
            self._steps += 1
            # Starting and stopping synchronise, which would break the capture of a CUDA graph.
            device = self._hook.recorder.device
            capturing = device.on and not device.usable()
            if not self._profile:
                if self._steps >= WARM_UP_STEPS and not capturing:
                    self._steps = 0
                    self._start()
            elif self._steps <= STEPS:
                self._mark = self._hook.torch.profiler.record_function(f"ProfilerStep#{self._hook.recorder.iteration}")
                self._mark.__enter__()
            elif self._steps > STEPS + 1 and not capturing:
                self._stop(keep=True)
        if not self._part.on:
            self._abandon()

    def end_process(self) -> None:
        if self._wanted and self._hook.steps.has_trained:
            warn(f"--profile recorded nothing in process {os.getpid()}: it takes {WARM_UP_STEPS + STEPS + 2} steps")
        self._wanted = False
        with self._part:
            self._end_mark()
            if self._profile:
                # Its own stop would wait for the GPU, which may be stuck in a collective.
                self._profile = None
                self._hook.torch.autograd._disable_profiler()

    def forget(self) -> None:
        """After a fork, the profiler is the parent's."""
        self._wanted = False
        self._inherited, self._profile, self._mark = (self._profile, self._mark), None, None

    def _start(self) -> None:
        hook, profiler = self._hook, self._hook.torch.profiler
        if not hook.recorder.device.on:
            self._wanted = False
            warn(f"--profile recorded nothing in process {os.getpid()}: it does not train on a GPU")
            return
        # The time between two of the job's own steps is the earlier one's, and the profiler stops a step late.
        number = hook.recorder.iteration
        first, last = number - hook.steps.job_counts, number + STEPS + 2
        slowed = {"steplens.profile.first_step": first, "steplens.profile.last_step": last}
        hook.recorder.events.append(_otlp.event("steplens.profile", hook.recorder.now(), slowed))
        self._aside = hook.steps.breaks.set_aside()
        profile = profiler.profile(activities=profiler.supported_activities())
        self._starting = True
        try:
            with hook.recorder.device.selected():
                profile.start()
        finally:
            self._starting = False
        self._profile = profile

    def _stop(self, keep: bool) -> None:
        profile, self._profile, self._wanted = self._profile, None, False
        try:
            self._end_mark()
            if profile:
                with self._hook.recorder.device.selected():
                    profile.stop()
            if profile and keep:
                path = f"{self._hook.recorder.state.prefix}.profile"
                profile.export_chrome_trace(path + ".part")
                os.rename(path + ".part", path)
        finally:
            if self._aside:
                self._aside.end, self._aside = self._hook.recorder.now(), None

    def _end_mark(self) -> None:
        mark, self._mark = self._mark, None
        if mark:
            mark.__exit__(None, None, None)

    def _abandon(self) -> None:
        with self._part:
            self._stop(keep=False)

    def _give_way(self, *_: object) -> None:
        if self._wanted and not self._starting:
            warn(f"--profile recorded nothing in process {os.getpid()}: the job has a profiler of its own")
            self._abandon()
