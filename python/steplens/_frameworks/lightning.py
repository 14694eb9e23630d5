"""Lightning, under both of its names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, lightning: Any) -> None:
    steps, loops = hook.steps, lightning.loops

    def number_steps(loop: Any) -> None:
        # Its own count rises for each optimizer, so the hook's goes on from where a fit begins.
        steps.take_number("lightning", loop.trainer.global_step, first=0)

    part.patch(loops._FitLoop, "on_run_start", number_steps)
    part.patch(loops._EvaluationLoop, "run", steps.begin_evaluation, steps.end_evaluation)
    part.patch(lightning.Trainer, "save_checkpoint", steps.begin_checkpoint, steps.end_checkpoint)
    # The whole of training_step, with its callbacks, runs within the optimizer.
    part.patch(lightning.plugins.Precision, "_wrap_closure", steps.begin_closure, steps.end_closure)
