"""DeepSpeed. ZeRO steps an optimizer once for each group of parameters, and reduces gradients after autograd."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature
from .._span import Span


def attach(core: Core, feature: Feature, module: Any) -> None:
    steps, engine_class = core.steps, module.DeepSpeedEngine

    def begin_update(engine: Any, *_: object, **__: object) -> object:
        steps.take_number("deepspeed", engine.global_steps + 1, first=1)
        if hasattr(engine, "num_stages"):
            core.setup.set_stage(engine.stage_id, engine.num_stages)
        return engine.optimizer

    def begin_backward(engine: Any, loss: object = None, *_: object, **options: object) -> Span | None:
        span = steps.begin_backward()
        if span:
            shares = engine.gradient_accumulation_steps() if options.get("scale_wrt_gas", True) else 1
            steps.signals.note_unscaled_loss(loss, 1 / shares)
        return span

    core.optimizers.wrap(feature, engine_class, "_take_model_step", begin_update)
    feature.patch(engine_class, "backward", begin_backward, steps.end_backward)
    feature.patch(engine_class, "save_checkpoint", steps.begin_checkpoint, steps.end_checkpoint)


ADAPTER = Adapter(packages=["deepspeed"], modules={"deepspeed.runtime.engine": attach})
