"""verl. Its driver trains nothing itself, and times each part of a step. All its timers run through one function."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook

# Those of the trainers whose generators have GPUs of their own.
_SEPARATE = re.compile("separat|fully_async|one_step_off")
# These time tasks that run beside the driver's steps.
_BESIDE = ("generate_async", "generate_sequences", "tool_calls", "compute_score", "rollouter/validate_time")


def attach(hook: Hook, part: Part, module: Any) -> None:
    steps, recorder, timer = hook.steps, hook.recorder, module._timer

    def begin(name: str) -> Callable[[], object] | None:
        if name == "step":
            trainer = _trainer(sys._getframe())
            # An async actor runs its methods on its event loop's thread.
            if not recorder.stack:
                recorder.claim()
            if _SEPARATE.search(" ".join(kind.__module__ for kind in type(trainer).__mro__)):
                hook.setup.describe("steplens.generators", "separate")
            steps.begin_given_step("verl", getattr(trainer, "global_steps", None))
            return steps.end_given_step
        if name in _BESIDE or not steps.has_trained:
            return None
        if name == "testing":
            span, end = steps.begin_evaluation(), steps.end_evaluation
        elif name == "save_checkpoint":
            span, end = steps.begin_checkpoint(), steps.end_checkpoint
        else:
            span, end = steps.begin_part("verl." + name.rpartition("/")[2]), recorder.close
        return functools.partial(end, span) if span else None

    @functools.wraps(timer)
    def timed(name: str, *args: object, **kwargs: object) -> Iterator[None]:
        end = None
        if part.on:
            with part:
                end = begin(name)
        try:
            yield from timer(name, *args, **kwargs)
        finally:
            if end:
                with part:
                    end()

    module._timer = timed


def _trainer(frame: FrameType | None) -> Any:
    """The timer is not given the step's number. Its caller, just outside contextlib, has it."""
    while frame and frame.f_code.co_name != "__enter__":
        frame = frame.f_back
    return frame and frame.f_back and frame.f_back.f_locals.get("self")
