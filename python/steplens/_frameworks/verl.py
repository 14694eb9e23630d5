"""verl. Its driver trains nothing itself, and times each part of a step. All its timers run through one function."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature

# Matches the modules of the trainers whose generators have GPUs of their own.
_SEPARATE_GENERATORS = re.compile("separat|fully_async|one_step_off")
# These timers are for tasks that run beside the driver's steps.
_BACKGROUND_TIMERS = ("generate_async", "generate_sequences", "tool_calls", "compute_score", "rollouter/validate_time")


def attach(core: Core, feature: Feature, module: Any) -> None:
    steps, recorder, timer = core.steps, core.recorder, module._timer

    def begin(name: str) -> Callable[[], object] | None:
        if name == "step":
            trainer = _trainer(sys._getframe())
            # An async actor runs its methods on its event loop's thread.
            if not recorder.stack:
                recorder.set_training_thread()
            if _SEPARATE_GENERATORS.search(" ".join(kind.__module__ for kind in type(trainer).__mro__)):
                core.setup.set_separate_generators()
            steps.begin_given_step("verl", getattr(trainer, "global_steps", None))
            return steps.end_given_step
        if name in _BACKGROUND_TIMERS or not steps.has_trained:
            return None
        if name == "testing":
            span = steps.begin_evaluation()
            end = steps.end_evaluation
        elif name == "save_checkpoint":
            span = steps.begin_checkpoint()
            end = steps.end_checkpoint
        else:
            span = steps.begin_rl_part("verl." + name.rpartition("/")[2])
            end = recorder.close
        return functools.partial(end, span) if span else None

    @functools.wraps(timer)
    def timed(name: str, *args: object, **kwargs: object) -> Iterator[None]:
        end = None
        if feature.on:
            with feature:
                end = begin(name)
        try:
            yield from timer(name, *args, **kwargs)
        finally:
            if end:
                with feature:
                    end()

    module._timer = timed


def _trainer(frame: FrameType | None) -> Any:
    """The trainer, which has the step's number. It is the timer's caller, just outside contextlib."""
    while frame and frame.f_code.co_name != "__enter__":
        frame = frame.f_back
    return frame and frame.f_back and frame.f_back.f_locals.get("self")


ADAPTER = Adapter(packages=["verl"], modules={"verl.utils.profiler.performance": attach})
