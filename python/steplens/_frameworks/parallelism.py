"""PyTorch's own pipelines and tensor parallelism: which ranks are peers, and which see the same tokens."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach_pipelining(core: Core, feature: Feature, module: Any) -> None:
    begun = False

    def note_stage(stage: Any, *_: object, **__: object) -> None:
        nonlocal begun
        if not begun:
            begun = True
            # A rank may run several of the model's stages, so its stage is its place in the pipeline's group.
            core.setup.set_stage(stage.group_rank, stage.group_size)
            # The passes so far were only to learn the shapes.
            core.steps.signals.reset()

    feature.patch(module._PipelineStageBase, "forward_one_chunk", note_stage)


def attach_tensor_parallel(core: Core, feature: Feature, api: Any) -> None:
    def note_mesh(module: object = None, device_mesh: Any = None, *_: object, **__: object) -> None:
        if device_mesh is not None and device_mesh.ndim == 1:
            core.setup.set_tensor_group(device_mesh.get_local_rank(), device_mesh.size())

    feature.patch(api, "parallelize_module", note_mesh)


def attach_mesh(core: Core, feature: Feature, module: Any) -> None:
    def note_axes(mesh: Any) -> None:
        if "tp" in (getattr(mesh, "mesh_dim_names", None) or ()) and mesh.get_coordinate():
            axis = mesh.mesh_dim_names.index("tp")
            core.setup.set_tensor_group(mesh.get_coordinate()[axis], mesh.size(axis))

    if core.torch.distributed.is_available():
        feature.patch(module.DeviceMesh, "__init__", lambda mesh, *_, **__: mesh, note_axes)


ADAPTER = Adapter(
    packages=[],
    modules={
        "torch.distributed.pipelining.stage": attach_pipelining,
        "torch.distributed.tensor.parallel.api": attach_tensor_parallel,
        "torch.distributed.device_mesh": attach_mesh,
    },
)
