"""Adapters, which add what cannot be inferred: a framework's step numbers, its layout, and the ends of its breaks.

Each attaches once its framework has been imported, and turns itself off if a name that it needs has gone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._imports import after_import
from .._parts import Part
from . import accelerate, deepspeed, ipython, lightning, megatron, parallelism, transformers, trl, trl_async, verl

if TYPE_CHECKING:
    from .._hook import Hook

Adapter = Callable[["Hook", Part, Any], None]

_ADAPTERS: dict[str, Adapter] = {
    "accelerate.accelerator": accelerate.attach,
    "deepspeed.runtime.engine": deepspeed.attach,
    "IPython.core.events": ipython.attach,
    "lightning.pytorch": lightning.attach,
    "pytorch_lightning": lightning.attach,
    "megatron.core.parallel_state": megatron.attach,
    "torch.distributed.pipelining.stage": parallelism.attach_pipelining,
    "torch.distributed.tensor.parallel.api": parallelism.attach_tensor_parallel,
    "torch.distributed.device_mesh": parallelism.attach_mesh,
    "transformers.trainer": transformers.attach,
    "trl.extras.profiling": trl.attach_profiling,
    "trl.trainer.async_grpo_trainer": trl_async.attach,
    "trl.trainer.grpo_trainer": trl.attach_grpo,
    "trl.trainer.rloo_trainer": trl.attach_rloo,
    "verl.utils.profiler.performance": verl.attach,
}


def attach(hook: Hook) -> None:
    def run(name: str, module: object) -> None:
        with hook.part(f"the adapter for {name}") as part:
            _ADAPTERS[name](hook, part, module)

    for name in _ADAPTERS:
        after_import(name, functools.partial(run, name))
