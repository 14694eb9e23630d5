"""DeepSpeed. ZeRO steps an optimizer once for each group of parameters, and reduces gradients after autograd."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part
from .._span import Span

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, module: Any) -> None:
    steps, engine_class = hook.steps, module.DeepSpeedEngine

    def begin_update(engine: Any, *_: object, **__: object) -> object:
        steps.take_number("deepspeed", engine.global_steps + 1, first=1)
        if hasattr(engine, "num_stages"):
            hook.setup.set_stage(engine.stage_id, engine.num_stages)
        return engine.optimizer

    def begin_backward(engine: Any, loss: object = None, *_: object, **options: object) -> Span | None:
        span = steps.begin_backward()
        if span:
            shares = engine.gradient_accumulation_steps() if options.get("scale_wrt_gas", True) else 1
            steps.work.note_unscaled_loss(loss, 1 / shares)
        return span

    hook.optimizers.wrap(part, engine_class, "_take_model_step", begin_update)
    part.patch(engine_class, "backward", begin_backward, steps.end_backward)
    part.patch(engine_class, "save_checkpoint", steps.begin_checkpoint, steps.end_checkpoint)
