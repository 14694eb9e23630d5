"""Attaches to optimizers, whose updates end the steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from ._features import Feature
from ._steps import Steps


class Optimizers:
    def __init__(self, steps: Steps, acts_for_training_thread: Callable[[], bool]) -> None:
        self._steps = steps
        self._acts_for_training_thread = acts_for_training_thread
        # The frame that called the outermost optimizer, while that runs.
        self._outer_call: FrameType | None = None
        self._updates = 0

    def attach(self, torch: Any, new_feature: Callable[[str], Feature]) -> None:
        with new_feature("finding of steps") as feature:
            hooks = sys.modules["torch.optim.optimizer"]
            hooks.register_optimizer_step_pre_hook(feature.callback(self._begin))
            hooks.register_optimizer_step_post_hook(feature.callback(self._end))
        with new_feature("counting of skipped steps") as feature:
            # A gradient scaler that meets an overflow leaves the optimizer out, but the job counts the step.
            scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
            self.wrap(feature, scaler, "step", lambda _, optimizer=None, *__, **___: optimizer, may_skip=True)
            feature.patch(scaler, "scale", self._note_loss)
        with new_feature("numbering of resumed steps") as feature:
            feature.patch(torch.optim.Optimizer, "load_state_dict", self._note_resumption)

    def wrap(
        self, feature: Feature, owner: Any, name: str, optimizer_of: Callable[..., object], may_skip: bool = False
    ) -> None:
        """Time each call of owner.name as one update, however often it calls optimizers.

        optimizer_of gets the call's arguments. With may_skip, a call that runs no optimizer is a skipped step.
        """
        steps = self._steps

        def begin(*args: object, **kwargs: object) -> int | None:
            if not steps.recorder.should_record():
                return None
            optimizer = optimizer_of(*args, **kwargs)
            if not steps.optimizer_depth:
                self._outer_call = sys._getframe(1)
            steps.begin_optimizer(optimizer)
            return self._updates

        feature.patch(owner, name, begin, lambda before: self._end(skipped=may_skip and self._updates == before))

    def _begin(self, optimizer: object, *_: object) -> None:
        steps = self._steps
        self._updates += 1
        if not self._acts_for_training_thread():
            return
        # An optimizer that raised never called _end. That shows in its frame no longer being on the stack.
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
        steps = self._steps
        if self._acts_for_training_thread():
            steps.end_optimizer(skipped)
            if not steps.optimizer_depth:
                self._outer_call = None

    def _note_loss(self, _: object, outputs: object = None) -> None:
        if get_ident() == self._steps.recorder.training_thread:
            self._steps.signals.note_unscaled_loss(outputs)

    def _note_resumption(self, optimizer: object, state_dict: Any = None, **_: object) -> None:
        steps = self._steps
        states = state_dict.get("state") if isinstance(state_dict, dict) else None
        first = next(iter(states.values()), None) if isinstance(states, dict) else None
        if isinstance(first, dict) and "step" in first and not steps.finished and steps.recorder.should_record():
            steps.number_from(int(first["step"]))
