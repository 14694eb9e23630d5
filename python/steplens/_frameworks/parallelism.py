"""PyTorch's own pipelines and tensor parallelism: which ranks are peers, and which see the same tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach_pipelining(hook: Hook, part: Part, module: Any) -> None:
    begun = False

    def note_stage(stage: Any, *_: object, **__: object) -> None:
        nonlocal begun
        if not begun:
            begun = True
            # A rank may run several of the model's stages, so its stage is its place in the pipeline's group.
            hook.setup.set_stage(stage.group_rank, stage.group_size)
            # The passes so far were only to learn the shapes.
            hook.steps.work.forget()

    part.patch(module._PipelineStageBase, "forward_one_chunk", note_stage)


def attach_tensor_parallel(hook: Hook, part: Part, api: Any) -> None:
    def note_mesh(module: object = None, device_mesh: Any = None, *_: object, **__: object) -> None:
        if device_mesh is not None and device_mesh.ndim == 1:
            hook.setup.set_tensor_group(device_mesh.get_local_rank(), device_mesh.size())

    part.patch(api, "parallelize_module", note_mesh)


def attach_mesh(hook: Hook, part: Part, module: Any) -> None:
    def note_axes(mesh: Any) -> None:
        if "tp" in (getattr(mesh, "mesh_dim_names", None) or ()) and mesh.get_coordinate():
            axis = mesh.mesh_dim_names.index("tp")
            hook.setup.set_tensor_group(mesh.get_coordinate()[axis], mesh.size(axis))

    if hook.torch.distributed.is_available():
        part.patch(module.DeviceMesh, "__init__", lambda mesh, *_, **__: mesh, note_axes)
