"""Lightning, under both of its names."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach(core: Core, feature: Feature, lightning: Any) -> None:
    steps, loops = core.steps, lightning.loops

    def number_steps(loop: Any) -> None:
        # Lightning counts a step for each optimizer, so its number is taken only where a fit begins.
        steps.take_number("lightning", loop.trainer.global_step, first=0)

    feature.patch(loops._FitLoop, "on_run_start", number_steps)
    feature.patch(loops._EvaluationLoop, "run", steps.begin_evaluation, steps.end_evaluation)
    feature.patch(lightning.Trainer, "save_checkpoint", steps.begin_checkpoint, steps.end_checkpoint)
    # The whole of training_step, with its callbacks, runs within the optimizer.
    feature.patch(lightning.plugins.Precision, "_wrap_closure", steps.begin_closure, steps.end_closure)

    def begin_redirection(_: object, wrapper: object, module: object, *__: object, **___: object) -> bool | None:
        # FSDP's wrapper stays a forward pass, since its waits for the GPU are timed only within one.
        if not isinstance(wrapper, core.torch.nn.parallel.DistributedDataParallel) or not core.on_training_thread():
            return None
        steps.skip_forward_until(module)
        return True

    # Under DDP, training_step is called as if it were the module's forward. Only the modules that it calls are passes.
    if redirection := getattr(lightning.strategies.strategy, "_ForwardRedirection", None):
        feature.patch(redirection, "__call__", begin_redirection, lambda _: steps.skip_forward_until(None))


ADAPTER = Adapter(
    packages=["lightning", "pytorch_lightning"], modules={"lightning.pytorch": attach, "pytorch_lightning": attach}
)
