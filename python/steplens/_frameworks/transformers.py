"""The Hugging Face Trainer, and the trainers that derive from it."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach(core: Core, feature: Feature, module: Any) -> None:
    steps, trainer, callbacks = core.steps, module.Trainer, module.CallbackHandler

    def number_step(_: object, args: object, state: Any, *__: object, **___: object) -> None:
        # global_step counts finished steps, and the Trainer's log gives a step that number once it has finished.
        steps.take_number("transformers", state.global_step + 1, first=1)

    feature.patch(callbacks, "on_step_begin", number_step)
    for name in ("evaluate", "predict"):
        feature.patch(trainer, name, steps.begin_evaluation, steps.end_evaluation)
    # on_save follows a save at once, and so becomes part of it.
    for owner, name in ((trainer, "_save_checkpoint"), (trainer, "save_model"), (callbacks, "on_save")):
        feature.patch(owner, name, steps.begin_checkpoint, steps.end_checkpoint)


ADAPTER = Adapter(packages=["transformers"], modules={"transformers.trainer": attach})
