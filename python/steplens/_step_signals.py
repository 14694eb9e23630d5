"""Gathers a step's signals: its tokens and samples, its loss, its learning rate, and the memory that it left in use.

Each is an attribute of the step's span, which internal/dialect/builtin/training.yaml maps to the signal's name.

Nothing here waits for the GPU. Sizes come from shapes, and a loss on the GPU is copied out behind the work
that makes it, and read once its step has passed.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import _machine
from ._device import MAX_PENDING
from ._features import Feature
from ._recorder import Recorder
from ._span import Span

TOKENS = "dl.tokens"
SAMPLES = "dl.samples"
ELEMENTS = "dl.input_elements"
LOSS = "dl.loss"
LEARNING_RATE = "dl.learning_rate"
MEMORY = "steplens.memory.host_bytes"
FREE_MEMORY = "steplens.memory.host_free_bytes"
GPU_MEMORY = "steplens.memory.gpu_bytes"
FREE_GPU_MEMORY = "steplens.memory.gpu_free_bytes"
PEAK_GPU_MEMORY = "steplens.memory.gpu_peak_bytes"
GPU_RETRIES = "steplens.memory.gpu_retries"
CPU_WAIT = "steplens.cpu_wait_seconds"
# The tokens of the longest answer, summed over the step's generations.
GENERATED = "steplens.generation.length"
EPOCH_START = "steplens.epoch_start_seconds"

# Reading the kernel's counts takes some 20 µs, and finding the limit on memory ten times that.
_READ_PERIOD_NANOSECONDS = 20e6
_LIMIT_PERIOD_NANOSECONDS = 5e9
# A batch is sought among this many items of a dictionary or a tuple, and of those nested in it.
_MAX_ITEMS = 16


class StepSignals:
    def __init__(self, torch: Any, recorder: Recorder) -> None:
        self._torch = torch
        self._recorder = recorder
        self._integers = (torch.int64, torch.int32)
        self._counting = Feature("counting of tokens")
        self._losses = Feature("reading of the loss")
        self._host = Feature("reading of the host's memory")
        self._gpu = Feature("reading of the GPU's memory")
        # Pinned memory for numbers on their way from the GPU. Each has a span that is pending too.
        self._copies: Any = None
        self._slots = itertools.cycle(range(MAX_PENDING))
        self._read_at = self._limit_read_at = self._retries = 0
        self._cpu_wait: float | None = None
        self.reset()

    def reset(self) -> None:
        """Drop the signals so far, as when the batches so far were an evaluation's."""
        self._signals: dict[str, float] = {}
        self._model = 0
        self._copied: list[tuple[Callable[[], float], float]] = []
        self._loss_is_noted = False

    def note_batch(self, module: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        """Count the input of a training pass. Only the first module with a batch counts: later ones get its results."""
        if self._model not in (0, id(module)) or not self._counting.on:
            return
        with self._counting:
            batch = self._find_batch((kwargs, *args) if "input_ids" in kwargs else (*args, kwargs), 2)
            if batch is not None:
                self._model = id(module)
                size = batch.numel()
                self.add(SAMPLES, batch.size(0))
                self.add(TOKENS if batch.dtype in self._integers else ELEMENTS, size)

    def _find_batch(self, value: object, depth: int) -> Any:
        if isinstance(value, self._torch.Tensor):
            return value if value.dim() > 1 else None
        if isinstance(value, Mapping):
            value = (value["input_ids"],) if "input_ids" in value else tuple(value.values())
        if isinstance(value, (tuple, list)) and depth >= 0:
            for item in value[:_MAX_ITEMS]:
                if (batch := self._find_batch(item, depth - 1)) is not None:
                    return batch
        return None

    def add(self, key: str, amount: float) -> None:
        """Add to a signal of the step in progress, by its attribute."""
        self._signals[key] = self._signals.get(key, 0) + amount

    def note_unscaled_loss(self, loss: object, weight: float = 1) -> None:
        """Take a loss that is about to be scaled, in place of what the next backward pass starts from."""
        if not self._loss_is_noted:
            self._add_loss(loss, weight)
            self._loss_is_noted = True

    def note_backward(self, root: object) -> None:
        if not self._loss_is_noted:
            self._add_loss(root, 1)
        self._loss_is_noted = False

    def _add_loss(self, loss: Any, weight: float) -> None:
        # Reading a subclass may run a collective, and under a tracer it would enter the graph.
        if type(loss) is not self._torch.Tensor or self._torch._C._len_torch_dispatch_stack() or not self._losses.on:
            return
        # Megatron leaves a stage's output one element of garbage.
        if loss.dim() and (loss.numel() != 1 or "megatron" in sys.modules):
            return
        with self._losses:
            if loss.is_cpu and not self._torch._C._functorch.is_functorch_wrapped_tensor(loss):
                self.add(LOSS, loss.item().real * weight)
            elif loss.is_cuda and self._recorder.device.usable():
                self._copied.append((self.read_later(loss), weight))

    def read_later(self, tensor: Any) -> Callable[[], float]:
        """Copy a number out behind the work that makes it. Call the result once the GPU has passed this point."""
        if self._copies is None:
            self._copies = self._torch.empty(MAX_PENDING, dtype=self._torch.float32, device="cpu").pin_memory()
        copy = self._copies[next(self._slots)]
        copy.copy_(tensor.detach().reshape(()), non_blocking=True)
        return lambda: float(copy.item())

    def note_optimizer(self, optimizer: object) -> None:
        groups = getattr(optimizer, "param_groups", None)
        rate = groups[0].get("lr") if isinstance(groups, list) and groups else None
        # A rate that is a tensor may be on the GPU.
        if isinstance(rate, float):
            self._signals.setdefault(LEARNING_RATE, rate)

    def finish(self, span: Span) -> None:
        """Put the signals of the step that has just ended on a span."""
        span.signals = signals = self._signals
        if copied := self._copied:
            span.on_gpu_done = lambda: signals.update({LOSS: sum(read() * by for read, by in copied)})
        self.reset()
        if span.end - self._read_at < _READ_PERIOD_NANOSECONDS:
            return
        self._read_at = span.end
        if self._host.on:
            with self._host:
                self._read_host(signals, span.end)
        if self._gpu.on and self._recorder.device.on:
            with self._gpu:
                memory = self._recorder.device.memory()
                signals[GPU_MEMORY] = memory.used
                signals[PEAK_GPU_MEMORY] = memory.peak
                signals[FREE_GPU_MEMORY] = memory.free
                signals[GPU_RETRIES] = max(memory.retries - self._retries, 0)
                self._retries = memory.retries

    def _read_host(self, signals: dict[str, float], now: int) -> None:
        if (memory := _machine.memory_bytes()) is not None:
            signals[MEMORY] = memory
        before = self._cpu_wait
        self._cpu_wait = _machine.cpu_wait_seconds()
        if before is not None and self._cpu_wait is not None:
            signals[CPU_WAIT] = max(self._cpu_wait - before, 0.0)
        if now - self._limit_read_at >= _LIMIT_PERIOD_NANOSECONDS:
            self._limit_read_at = now
            if (free := _machine.free_memory_bytes()) is not None:
                signals[FREE_MEMORY] = free
