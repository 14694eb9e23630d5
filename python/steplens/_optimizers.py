"""Attaches to optimizers, whose updates end the steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._parts import Part

if TYPE_CHECKING:
    from ._hook import Hook


class Optimizers:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._outer_call: FrameType | None = None
        self._updates = 0

    def attach(self) -> None:
        hook, torch = self._hook, self._hook.torch
        with hook.part("finding of steps") as part:
            hooks = sys.modules["torch.optim.optimizer"]
            hooks.register_optimizer_step_pre_hook(part.callback(self._begin))
            hooks.register_optimizer_step_post_hook(part.callback(self._end))
        with hook.part("counting of skipped steps") as part:
            # A gradient scaler that meets an overflow leaves the optimizer out, but the job counts the step.
            scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
            self.wrap(part, scaler, "step", lambda _, optimizer=None, *__, **___: optimizer, may_skip=True)
            part.patch(scaler, "scale", self._note_loss)
        with hook.part("numbering of resumed steps") as part:
            part.patch(torch.optim.Optimizer, "load_state_dict", self._note_resumption)

    def wrap(
        self, part: Part, owner: Any, name: str, optimizer_of: Callable[..., object], may_skip: bool = False
    ) -> None:
        """Make a function one update, however often it calls optimizers. optimizer_of gets its arguments."""
        hook = self._hook

        def begin(*args: object, **kwargs: object) -> int | None:
            if not hook.recorder.is_mine():
                return None
            optimizer = optimizer_of(*args, **kwargs)
            if not hook.steps.optimizer_depth:
                self._outer_call = sys._getframe(1)
            hook.steps.begin_optimizer(optimizer)
            return self._updates

        part.patch(owner, name, begin, lambda before: self._end(skipped=may_skip and self._updates == before))

    def _begin(self, optimizer: object, *_: object) -> None:
        steps = self._hook.steps
        self._updates += 1
        if not self._hook.acts_for_training_thread():
            return
        # An optimizer that raised never called the second hook, and its frame has gone.
        frame: FrameType | None = sys._getframe(2)
        caller = frame
        while steps.optimizer_depth and frame is not self._outer_call:
            if frame is None:
                steps.abandon_optimizer()
            else:
                frame = frame.f_back
        if not steps.optimizer_depth:
            self._outer_call = caller
        steps.begin_optimizer(optimizer)

    def _end(self, *_: object, skipped: bool = False) -> None:
        steps = self._hook.steps
        if self._hook.acts_for_training_thread():
            steps.end_optimizer(skipped)
            if not steps.optimizer_depth:
                self._outer_call = None

    def _note_loss(self, _: object, outputs: object = None) -> None:
        if self._hook.on_training_thread():
            self._hook.steps.work.note_unscaled_loss(outputs)

    def _note_resumption(self, optimizer: object, state_dict: Any = None, **_: object) -> None:
        steps = self._hook.steps
        states = state_dict.get("state") if isinstance(state_dict, dict) else None
        first = next(iter(states.values()), None) if isinstance(states, dict) else None
        if isinstance(first, dict) and "step" in first and not steps.finished and self._hook.recorder.is_mine():
            steps.number_from(int(first["step"]))
