"""Megatron Core's layout."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach(core: Core, feature: Feature, state: Any) -> None:
    def note_layout(_: object) -> None:
        if state.model_parallel_is_initialized():
            setup = core.setup
            setup.set_stage(state.get_pipeline_model_parallel_rank(), state.get_pipeline_model_parallel_world_size())
            setup.set_tensor_group(state.get_tensor_model_parallel_rank(), state.get_tensor_model_parallel_world_size())

    feature.patch(state, "initialize_model_parallel", lambda *_, **__: True, note_layout)


ADAPTER = Adapter(packages=["megatron.core"], modules={"megatron.core.parallel_state": attach})
