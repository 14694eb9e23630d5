"""Accelerate. Its loops are the job's own, so only a save needs its ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, module: Any) -> None:
    for name in ("save_state", "save_model"):
        part.patch(module.Accelerator, name, hook.steps.begin_checkpoint, hook.steps.end_checkpoint)
