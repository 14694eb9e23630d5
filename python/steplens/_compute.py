"""Attaches to what one rank does alone: data, forward, backward, the optimizer, saving and compiling."""

from __future__ import annotations

import functools
import gc
import io
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._imports import after_import
from ._span import COMPILE, GC, Span

if TYPE_CHECKING:
    from ._hook import Hook

# The young generation is collected hundreds of times a second, in microseconds. Only pauses matter.
_MIN_GC_NANOSECONDS = 1_000_000


def attach_data(hook: Hook) -> None:
    part, steps, recorder = hook.part("timing of data loading"), hook.steps, hook.recorder

    def end(span: Span) -> None:
        # The call that ends an epoch fetches nothing.
        span.hidden = span.hidden or sys.exc_info()[0] is StopIteration
        recorder.close(span)

    with part:
        part.patch(hook.torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", steps.begin_load, end)


def attach_forward(hook: Hook) -> None:
    # Global module hooks would be public, but they cost more, and torch.compile warns of them.
    part, steps, recorder, torch = (
        hook.part("timing of forward passes"),
        hook.steps,
        hook.recorder,
        hook.torch,
    )
    is_compiling, is_grad_enabled, call = part.is_compiling, torch.is_grad_enabled, torch.nn.Module.__call__
    # Half the price of is_compiling, and all that must be asked before our state is read.
    is_traced = getattr(torch.compiler, "is_dynamo_compiling", is_compiling)

    # Part.around, written out: this runs for every layer, and most calls leave at the first line.
    @functools.wraps(call)
    def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or (recorder.stack and not steps.optimizer_depth) or is_compiling() or not part.on:
            return call(module, *args, **kwargs)
        try:
            span = steps.begin_forward(module, is_grad_enabled())
        except Exception as error:
            span = None
            part.fail(error)
        if span is None:
            return call(module, *args, **kwargs)
        try:
            return call(module, *args, **kwargs)
        finally:
            try:
                steps.end_forward(span)
            except Exception as error:
                part.fail(error)

    torch.nn.Module.__call__ = wrapper


def attach_backward(hook: Hook) -> None:
    part, steps, recorder, torch = (
        hook.part("timing of backward passes"),
        hook.steps,
        hook.recorder,
        hook.torch,
    )

    def begin(tensors: Any = (), *_: object, **__: object) -> Span | None:
        # Some frameworks train on a thread of their own.
        if not recorder.stack and recorder.owner:
            recorder.claim()
        span = steps.begin_backward()
        root = tensors[0] if isinstance(tensors, (tuple, list)) and tensors else tensors
        if span and isinstance(root, torch.Tensor):
            if root.is_cuda:
                hook.use_gpu(root.device.index)
            hook.collectives.expect_gradient_wait(root)
        return span

    with part:
        # The one door of backward and grad. TorchScript knows those two by identity, so they stay as they are.
        if hasattr(torch.autograd, "_engine_run_backward"):
            part.patch(torch.autograd, "_engine_run_backward", begin, steps.end_backward, also=torch.autograd.graph)
        else:
            part.patch(torch.autograd, "backward", begin, steps.end_backward)


def attach_optimizer(hook: Hook) -> None:
    part, steps, recorder, torch = hook.part("finding of steps"), hook.steps, hook.recorder, hook.torch
    outer_call: FrameType | None = None
    updates = 0

    def begin(optimizer: object, *_: object) -> None:
        nonlocal outer_call, updates
        updates += 1
        if not hook.acts_for_training_thread():
            return
        # An optimizer that raised never called the second hook, and its frame has gone.
        frame: FrameType | None = sys._getframe(2)
        caller = frame
        while steps.optimizer_depth and frame is not outer_call:
            if frame is None:
                steps.abandon_optimizer()
            else:
                frame = frame.f_back
        if not steps.optimizer_depth:
            outer_call = caller
        steps.begin_optimizer(optimizer)

    def end(*_: object, skipped: bool = False) -> None:
        nonlocal outer_call
        if hook.acts_for_training_thread():
            steps.end_optimizer(skipped)
            if not steps.optimizer_depth:
                outer_call = None

    # A gradient scaler that meets an overflow leaves the optimizer out, but the job counts the step.
    def begin_scaled(scaler: object, optimizer: object = None, *_: object, **__: object) -> int | None:
        nonlocal outer_call
        if not recorder.is_mine():
            return None
        if not steps.optimizer_depth:
            outer_call = sys._getframe(1)
        steps.begin_optimizer(optimizer)
        return updates

    def note_resumption(optimizer: object, state_dict: Any = None, **_: object) -> None:
        states = state_dict.get("state") if isinstance(state_dict, dict) else None
        first = next(iter(states.values()), None) if isinstance(states, dict) else None
        if isinstance(first, dict) and "step" in first and not steps.finished and recorder.is_mine():
            steps.number_from(int(first["step"]))

    with part:
        hooks = sys.modules["torch.optim.optimizer"]
        hooks.register_optimizer_step_pre_hook(part.callback(begin))
        hooks.register_optimizer_step_post_hook(part.callback(end))
    with hook.part("counting of skipped steps") as scaled:
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        scaled.patch(scaler, "step", begin_scaled, lambda before: end(skipped=updates == before))
    with hook.part("numbering of resumed steps") as numbering:
        numbering.patch(torch.optim.Optimizer, "load_state_dict", note_resumption)


def attach_checkpoints(hook: Hook) -> None:
    steps = hook.steps

    def begin(*_: object, **__: object) -> Span | None:
        return steps.begin_checkpoint()

    def begin_unless_in_memory(obj: object = None, f: object = None, *_: object, **__: object) -> Span | None:
        # Pickling a tensor goes through torch.save. Lightning's checkpoints pass through memory too.
        is_checkpoint = not isinstance(f, io.BytesIO) or (isinstance(obj, dict) and "state_dict" in obj)
        return steps.begin_checkpoint() if is_checkpoint else None

    def attach_distributed(dcp: Any) -> None:
        with hook.part("timing of distributed checkpoints") as part:
            for name in ("save", "async_save", "save_state_dict"):
                if hasattr(dcp, name):
                    part.patch(dcp, name, begin, steps.end_checkpoint, also=dcp.state_dict_saver)

    def attach_safetensors(module: Any) -> None:
        with hook.part("timing of safetensors checkpoints") as part:
            part.patch(module, "save_file", begin, steps.end_checkpoint)

    with hook.part("timing of checkpoints") as part:
        part.patch(hook.torch, "save", begin_unless_in_memory, steps.end_checkpoint, also=hook.torch.serialization)
    after_import("torch.distributed.checkpoint", attach_distributed)
    after_import("safetensors.torch", attach_safetensors)


def attach_compiling(hook: Hook, dynamo: Any) -> None:
    # These run while the compiler does, so this part does not stand aside for it.
    part, recorder = hook.part("timing of compilation"), hook.recorder
    part.is_compiling = bool
    spans: list[Span] = []

    @part.callback
    def begin(*_: object) -> None:
        if hook.acts_for_training_thread():
            spans.append(recorder.open(COMPILE, on_device=False))

    @part.callback
    def end(*_: object) -> None:
        if spans:
            recorder.close(spans.pop())

    def register(*_: object) -> None:
        if begin not in dynamo.callback_handler.start_callbacks:
            dynamo.on_compile_start(begin)
            dynamo.on_compile_end(end)

    with part:
        register()
        # A reset drops all callbacks.
        part.patch(dynamo, "reset", lambda: True, register)


def attach_gc(hook: Hook) -> None:
    part, recorder = hook.part("timing of garbage collection"), hook.recorder
    part.is_compiling = bool
    start = 0

    # On any thread: a collection holds the GIL, so it stalls training wherever it runs.
    @part.callback
    def on_collection(stage: str, _: object) -> None:
        nonlocal start
        now = recorder.now()
        if stage == "start":
            start = now
        elif start and now - start >= _MIN_GC_NANOSECONDS and (recorder.root or recorder.job_spans):
            span = recorder.child(GC, start)
            span.end = now
            recorder.finish(span)

    gc.callbacks.append(on_collection)


def attach_graph_capture(hook: Hook) -> None:
    # Should this fail, the training thread still sees a capture on its own stream.
    recorder, graph = hook.recorder, hook.torch.cuda.CUDAGraph
    with hook.part("watching of CUDA graph capture") as part:
        part.is_compiling = bool
        part.patch(graph, "capture_begin", lambda *_, **__: recorder.device.begin_capture())
        for name in ("capture_end", "capture_end_post"):
            if hasattr(graph, name):
                part.patch(graph, name, lambda *_, **__: True, lambda _: recorder.device.end_capture())
