"""Records a few steps with PyTorch's profiler, for `steplens run --profile`, and leaves the trace to the launcher.

The profiler runs for one more step before them and one after, which are not labelled as steps. The first takes in
the profiler's start, and the kernels that were already queued. In the second, the kernels of the last labelled step
finish. Nothing here synchronises until the profiler stops.
"""

from __future__ import annotations

import os
import warnings
from typing import Any

from . import _otlp, _settings
from ._core import Core
from ._features import Feature, warn
from ._span import Span

# By then a job has compiled, and a loader has used up the batches that it made while the job started.
WARM_UP_STEPS = 10
STEPS = 4


class Profiler:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._feature = Feature("profiling")
        self._pending = _settings.wants_profile()
        self._profile: Any = None
        self._label: Any = None
        self._excluded: Span | None = None
        self._starting = False
        # The steps since training began, and once the profiler is on, since it started.
        self._steps = 0

    def attach(self) -> None:
        if self._pending:
            # A process has one profiler, and the job's own would fail beside ours.
            autograd = self._core.torch.autograd
            with self._feature:
                self._feature.patch(autograd.profiler.profile, "_prepare_trace", self._stop_for_other_profiler)
                for other in (
                    autograd.profiler.emit_nvtx,
                    autograd.profiler.emit_itt,
                    autograd.profiler_legacy.profile,
                ):
                    self._feature.patch(other, "__enter__", self._stop_for_other_profiler)

    def after_step(self) -> None:
        if not self._pending:
            return
        with self._feature:
            self._end_label()
            self._steps += 1
            # Starting and stopping synchronise, which would break the capture of a CUDA graph.
            device = self._core.recorder.device
            capturing = device.on and not device.usable()
            if not self._profile:
                if self._steps >= WARM_UP_STEPS and not capturing:
                    self._steps = 0
                    self._start()
            elif self._steps <= STEPS:
                self._label = self._core.torch.profiler.record_function(f"ProfilerStep#{self._core.recorder.iteration}")
                self._label.__enter__()
            elif self._steps > STEPS + 1 and not capturing:
                self._stop(keep=True)
        if not self._feature.on:
            self._abandon()

    def end_process(self) -> None:
        if self._pending and self._core.steps.has_trained:
            warn(f"--profile recorded nothing in process {os.getpid()}: it takes {WARM_UP_STEPS + STEPS + 2} steps")
        self._pending = False
        with self._feature:
            self._end_label()
            if self._profile:
                # Its own stop would wait for the GPU, which may be stuck in a collective.
                self._profile = None
                self._core.torch.autograd._disable_profiler()

    def reset(self) -> None:
        """Stop using the profiler. It is kept and not stopped, because after a fork it is the parent's."""
        self._pending = False
        self._inherited = (self._profile, self._label)
        self._profile = None
        self._label = None

    def _start(self) -> None:
        core, profiler = self._core, self._core.torch.profiler
        if not core.recorder.device.on:
            self._pending = False
            warn(f"--profile recorded nothing in process {os.getpid()}: it does not train on a GPU")
            return
        # The time between two of the job's own steps is the earlier one's, and the profiler stops a step late.
        number = core.recorder.iteration
        first = number - core.steps.job_has_steps
        last = number + STEPS + 2
        slowed = {"steplens.profile.first_step": first, "steplens.profile.last_step": last}
        core.recorder.events.append(_otlp.event("steplens.profile", core.recorder.now(), slowed))
        self._excluded = core.steps.breaks.exclude_from_budget()
        profile = profiler.profile(activities=profiler.supported_activities())
        self._starting = True
        try:
            # Some versions warn of what happens between a profiler's cycles, which the job can do nothing about.
            with core.recorder.device.selected(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Profiler clears events")
                profile.start()
        finally:
            self._starting = False
        self._profile = profile

    def _stop(self, keep: bool) -> None:
        profile = self._profile
        self._profile = None
        self._pending = False
        try:
            self._end_label()
            if profile:
                with self._core.recorder.device.selected():
                    profile.stop()
            if profile and keep:
                path = f"{self._core.recorder.state.prefix}.profile"
                profile.export_chrome_trace(path + ".part")
                os.rename(path + ".part", path)
        finally:
            if self._excluded:
                self._excluded.end = self._core.recorder.now()
                self._excluded = None

    def _end_label(self) -> None:
        label, self._label = self._label, None
        if label:
            label.__exit__(None, None, None)

    def _abandon(self) -> None:
        with self._feature:
            self._stop(keep=False)

    def _stop_for_other_profiler(self, *_: object) -> None:
        if self._pending and not self._starting:
            warn(f"--profile recorded nothing in process {os.getpid()}: the job has a profiler of its own")
            self._abandon()
