"""The state of the hook that all its features and adapters share. _hook.py adds the features to it."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from ._features import Feature
from ._optimizers import Optimizers
from ._recorder import Recorder
from ._sampler import Sampler
from ._setup import Setup
from ._stacks import current_frame
from ._steps import Steps


class Core:
    """setup and sampler are replaced when a recording ends and after a fork, so keep no reference to them."""

    def __init__(self, torch: Any, age: int, start: Callable[[], bool], after_step: Callable[[], None]) -> None:
        """age is the nanoseconds since the job began. start is as for Recorder, and after_step as for Steps."""
        self.torch = torch
        self._is_compiling = torch.compiler.is_compiling
        self.recorder = Recorder(start)
        self.steps = Steps(torch, self.recorder, after_step, age)
        self.setup = Setup(torch, self.recorder)
        self.sampler = Sampler(self.recorder, self.steps)
        self.optimizers = Optimizers(self.steps, self.acts_for_training_thread)

    def feature(self, name: str) -> Feature:
        """Make a feature whose wrappers do nothing while torch.compile traces them."""
        return Feature(name, self._is_compiling)

    def on_training_thread(self) -> bool:
        return get_ident() == self.recorder.training_thread

    def acts_for_training_thread(self) -> bool:
        """Whether the caller is the training thread, or one of autograd's, on which a GPU's backward pass runs."""
        recorder = self.recorder
        return recorder.should_record() or (bool(recorder.stack) and self.torch._C._current_graph_task_id() >= 0)

    def training_frames(self) -> list[FrameType]:
        """The training thread's stack, innermost first."""
        frames = []
        frame = current_frame(self.recorder.training_thread)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def use_gpu(self, cuda: Any, index: int) -> None:
        """Time spans on this GPU from here on. Only the first call counts."""
        if self.recorder.device.use(cuda, index):
            with Feature("naming of the GPU"):
                gpu = cuda.get_device_properties(index)
                self.setup.set_attribute("hw.model", gpu.name)
                # By UUID, because CUDA and NVML number GPUs differently.
                self.setup.set_attribute("hw.id", str(gpu.uuid))
                self.recorder.state.publish("gpu", str(gpu.uuid).encode())
