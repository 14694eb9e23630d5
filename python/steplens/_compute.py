"""Attaches to what one rank does alone: data, forward, backward, saving and garbage collection."""

from __future__ import annotations

import functools
import gc
import io
import sys
import weakref
from typing import Any

from ._collectives import Collectives
from ._core import Core
from ._features import Feature
from ._imports import after_import
from ._span import BACKWARD, EPOCH, GC, Span

# The young generation is collected hundreds of times a second, in microseconds. Only pauses matter.
_MIN_GC_NANOSECONDS = 1_000_000
# Beginning or ending an epoch takes time only where that starts or stops workers.
_MIN_EPOCH_NANOSECONDS = 1_000_000


def attach_data(core: Core) -> None:
    feature = core.feature("timing of data loading")
    steps = core.steps
    recorder = core.recorder

    def begin_fetch(iterator: Any) -> tuple[Span, bool, Any] | None:
        span = steps.begin_load()
        return (span, not iterator._num_yielded, iterator) if span else None

    def end_fetch(fetch: tuple[Span, bool, Any]) -> None:
        span, is_first, iterator = fetch
        stopped = sys.exc_info()[0] is StopIteration
        steps.loaders.note_fetch(iterator, is_first, stopped)
        if stopped:
            end_epoch_edge(span)
            return
        recorder.close(span)
        if is_first:
            steps.note_epoch_start(span)

    def end_epoch_edge(span: Span) -> None:
        """End the span of making a loader's iterator, or of the fetch that finds it exhausted."""
        span.name = EPOCH
        span.hidden = span.hidden or recorder.now() - span.start < _MIN_EPOCH_NANOSECONDS
        recorder.close(span)
        if not span.hidden:
            steps.note_epoch_start(span)

    with feature:
        loaders = core.torch.utils.data.dataloader
        feature.patch(loaders._BaseDataLoaderIter, "__next__", begin_fetch, end_fetch)
        feature.patch(loaders.DataLoader, "__iter__", steps.begin_epoch, end_epoch_edge)
        feature.watch(loaders.DataLoader, "__len__", lambda *call: steps.loaders.note_length(*call))


def attach_forward(core: Core) -> None:
    # Global module hooks would be public, but they cost more, and torch.compile warns of them.
    feature = core.feature("timing of forward passes")
    steps, recorder, torch = core.steps, core.recorder, core.torch
    is_compiling, is_grad_enabled, call = feature.is_compiling, torch.is_grad_enabled, torch.nn.Module.__call__
    # This costs half as much as is_compiling, and is enough to keep the compiler from reading the hook's state.
    is_traced = getattr(torch.compiler, "is_dynamo_compiling", is_compiling)

    # PyTorch's own function only chooses between two methods. Choosing here saves a call for every layer.
    only_chooses = getattr(call, "__code__", None) and call.__code__.co_names == ("_compiled_call_impl", "_call_impl")

    # This runs for every layer, so it does and refers to as little as it can.
    @functools.wraps(call)
    def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return call(module, *args, **kwargs)
        if not recorder.stack or steps.optimizer_depth:
            return outermost(module, args, kwargs)
        if only_chooses and module._compiled_call_impl is None:
            return module._call_impl(*args, **kwargs)
        return call(module, *args, **kwargs)

    # This is Feature.around, written out for speed.
    def outermost(module: Any, args: Any, kwargs: Any) -> Any:
        if is_compiling() or not feature.on:
            return call(module, *args, **kwargs)
        try:
            generation = steps.generation
            with_gradients = is_grad_enabled()
            is_token = not with_gradients and generation.begin_token(module, args, kwargs)
            span = None if is_token else steps.begin_forward(module, with_gradients, args, kwargs)
        except Exception as error:
            is_token = False
            span = None
            feature.fail(error)
        if span is None and not is_token:
            return call(module, *args, **kwargs)
        try:
            return call(module, *args, **kwargs)
        finally:
            try:
                if span:
                    steps.end_forward(span)
                else:
                    generation.end_token()
            except Exception as error:
                feature.fail(error)

    torch.nn.Module.__call__ = wrapper


def attach_backward(core: Core, collectives: Collectives) -> None:
    feature = core.feature("timing of backward passes")
    steps, recorder, torch = core.steps, core.recorder, core.torch

    def begin(_: object, tensors: Any = (), *__: object, **options: object) -> tuple[Span | None, int] | None:
        # Some frameworks train on a thread of their own.
        if not recorder.stack and recorder.training_thread:
            recorder.set_training_thread()
        span = steps.begin_backward()
        stack = recorder.stack
        # An adapter's span may be open already. A pass that recomputes runs within another.
        if (
            not stack
            or stack[-1].name != BACKWARD
            or torch._C._current_graph_task_id() >= 0
            or not recorder.should_record()
        ):
            return (span, -1) if span else None
        if core.sampler.needs_loop_stack:
            core.sampler.needs_loop_stack = False
            core.sampler.stacks.note_loop(sys._getframe())
        root = tensors[0] if isinstance(tensors, (tuple, list)) and tensors else tensors
        if isinstance(root, torch.Tensor):
            if root.is_cuda:
                core.use_gpu(torch.cuda, root.device.index)
            collectives.expect_gradient_wait(root)
            if options.get("accumulate_grad"):
                steps.signals.note_backward(root)
        return span, core.setup.world_count()

    def end(begun: tuple[Span | None, int]) -> None:
        span, world_count = begun
        if world_count >= 0:
            core.setup.after_backward(world_count)
        if span:
            steps.end_backward(span)

    with feature:
        # backward, grad and Megatron's direct calls all go through the engine. The first two cannot be wrapped,
        # since TorchScript and the compiler compare them by identity. They know the engine by its class's name,
        # and all its instances share one native engine, so an instance of a subclass can take its place.
        variable = torch.autograd.Variable
        engine: Any = type("ImperativeEngine", (type(variable._execution_engine),), {})
        feature.patch(engine, "run_backward", begin, end)
        variable._execution_engine = engine()


def attach_checkpoints(core: Core) -> None:
    steps = core.steps

    def begin_unless_in_memory(obj: object = None, f: object = None, *_: object, **__: object) -> Span | None:
        # Pickling a tensor goes through torch.save. Lightning's checkpoints pass through memory too.
        is_checkpoint = not isinstance(f, io.BytesIO) or (isinstance(obj, dict) and "state_dict" in obj)
        return steps.begin_checkpoint() if is_checkpoint else None

    def attach_distributed(dcp: Any) -> None:
        with core.feature("timing of distributed checkpoints") as feature:
            for name in ("save", "async_save", "save_state_dict"):
                if hasattr(dcp, name):
                    feature.patch(dcp, name, steps.begin_checkpoint, steps.end_checkpoint, also=dcp.state_dict_saver)

    def attach_safetensors(module: Any) -> None:
        with core.feature("timing of safetensors checkpoints") as feature:
            feature.patch(module, "save_file", steps.begin_checkpoint, steps.end_checkpoint)

    with core.feature("timing of checkpoints") as feature:
        feature.patch(core.torch, "save", begin_unless_in_memory, steps.end_checkpoint, also=core.torch.serialization)
    after_import("torch.distributed.checkpoint", attach_distributed)
    after_import("safetensors.torch", attach_safetensors)


def attach_gc(core: Core) -> None:
    feature = Feature("timing of garbage collection")
    recorder = core.recorder
    timed: list[Span] = []

    # On any thread: a collection holds the GIL, so it stalls training wherever it runs.
    @feature.callback
    def on_collection(stage: str, info: dict[str, int]) -> None:
        now = recorder.now()
        device = recorder.device
        start = recorder.collecting_since
        recorder.collecting_since = now if stage == "start" else 0
        if not (recorder.root or recorder.job_spans):
            return
        if stage == "start":
            # Only a full collection is rare enough for a pair of events.
            if device.on and info["generation"] == 2 and core.on_training_thread():
                timed.append(recorder.child(GC, now))
                device.begin(timed[-1], recorder.stack[0] if recorder.stack else None)
            return
        span = timed.pop() if timed else None
        if span and span.first_event is not None:
            device.end(span)
        if start and now - start >= _MIN_GC_NANOSECONDS:
            span = span or recorder.child(GC, start)
            span.end = now
            if device.on and span.last_event is None:
                # The GPU may have hidden it. Whatever it cost stays in the span around it.
                span.device_seconds = 0.0
            recorder.finish(span)

    gc.callbacks.append(on_collection)


def attach_graphs(core: Core) -> None:
    recorder, steps, graph = core.recorder, core.steps, core.torch.cuda.CUDAGraph
    # The graphs in which an optimizer's update was captured, so that each replay is a step.
    whole_steps: weakref.WeakSet[Any] = weakref.WeakSet()
    finished_before = 0

    def begin_capture(*_: object, **__: object) -> None:
        nonlocal finished_before
        recorder.device.begin_capture()
        finished_before = steps.finished

    def end_capture(captured: object) -> None:
        recorder.device.end_capture()
        if steps.finished > finished_before:
            whole_steps.add(captured)

    # Should this fail, the training thread still sees a capture on its own stream.
    with Feature("watching of CUDA graph capture") as feature:
        feature.patch(graph, "capture_begin", begin_capture)
        for name in ("capture_end", "capture_end_post"):
            if hasattr(graph, name):
                feature.patch(graph, name, lambda captured, *_, **__: captured, end_capture)
    with core.feature("timing of CUDA graphs' replays") as feature:
        feature.patch(
            graph, "replay", lambda own: steps.begin_replay() if own in whole_steps else None, steps.end_replay
        )
