"""Megatron Core's layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, state: Any) -> None:
    def note_layout(_: object) -> None:
        if state.model_parallel_is_initialized():
            setup = hook.setup
            setup.set_stage(state.get_pipeline_model_parallel_rank(), state.get_pipeline_model_parallel_world_size())
            setup.set_tensor_group(state.get_tensor_model_parallel_rank(), state.get_tensor_model_parallel_world_size())

    part.patch(state, "initialize_model_parallel", lambda *_, **__: True, note_layout)
