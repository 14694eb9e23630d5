"""The Hugging Face Trainer, and the trainers that are made of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, module: Any) -> None:
    steps, trainer, callbacks = hook.steps, module.Trainer, module.CallbackHandler

    def number_step(_: object, args: object, state: Any, *__: object, **___: object) -> None:
        # Its log counts the steps that have been finished.
        steps.take_number("transformers", state.global_step + 1, first=1)

    part.patch(callbacks, "on_step_begin", number_step)
    for name in ("evaluate", "predict"):
        part.patch(trainer, name, steps.begin_evaluation, steps.end_evaluation)
    # on_save follows a save at once, and so becomes part of it.
    for owner, name in ((trainer, "_save_checkpoint"), (trainer, "save_model"), (callbacks, "on_save")):
        part.patch(owner, name, steps.begin_checkpoint, steps.end_checkpoint)
