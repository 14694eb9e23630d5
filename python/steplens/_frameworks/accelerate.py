"""Accelerate. The job writes its own loop, so only the saves need to be marked."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach(core: Core, feature: Feature, module: Any) -> None:
    for name in ("save_state", "save_model"):
        feature.patch(module.Accelerator, name, core.steps.begin_checkpoint, core.steps.end_checkpoint)


ADAPTER = Adapter(packages=["accelerate"], modules={"accelerate.accelerator": attach})
