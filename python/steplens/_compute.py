"""Attaches to what one rank does alone: data, forward, backward, saving and garbage collection."""

from __future__ import annotations

import functools
import gc
import io
import sys
import weakref
from typing import TYPE_CHECKING, Any

from ._imports import after_import
from ._span import BACKWARD, EPOCH, GC, Span

if TYPE_CHECKING:
    from ._hook import Hook

# The young generation is collected hundreds of times a second, in microseconds. Only pauses matter.
_MIN_GC_NANOSECONDS = 1_000_000
# Beginning or ending an epoch takes time only where that starts or stops workers.
_MIN_EPOCH_NANOSECONDS = 1_000_000


def attach_data(hook: Hook) -> None:
    part, steps, recorder = hook.part("timing of data loading"), hook.steps, hook.recorder

    def begin_fetch(iterator: Any) -> tuple[Span, bool, Any] | None:
        span = steps.begin_load()
        return (span, not iterator._num_yielded, iterator) if span else None

    def end_fetch(fetch: tuple[Span, bool, Any]) -> None:
        span, is_first, iterator = fetch
        stopped = sys.exc_info()[0] is StopIteration
        steps.loaders.note_fetch(iterator, is_first, stopped)
        if stopped:
            end_edge(span)
            return
        recorder.close(span)
        if is_first:
            steps.note_epoch_start(span)

    def end_edge(span: Span) -> None:
        span.name, span.hidden = EPOCH, span.hidden or recorder.now() - span.start < _MIN_EPOCH_NANOSECONDS
        recorder.close(span)
        if not span.hidden:
            steps.note_epoch_start(span)

    with part:
        loaders = hook.torch.utils.data.dataloader
        part.patch(loaders._BaseDataLoaderIter, "__next__", begin_fetch, end_fetch)
        part.patch(loaders.DataLoader, "__iter__", steps.begin_epoch, end_edge)
        part.watch(loaders.DataLoader, "__len__", lambda *call: steps.loaders.note_length(*call))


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

    # Part.around, written out.
    def outermost(module: Any, args: Any, kwargs: Any) -> Any:
        if is_compiling() or not part.on:
            return call(module, *args, **kwargs)
        try:
            generation, with_gradients = steps.generation, is_grad_enabled()
            is_token = not with_gradients and generation.begin_token(module, args, kwargs)
            span = None if is_token else steps.begin_forward(module, with_gradients, args, kwargs)
        except Exception as error:
            is_token, span = False, None
            part.fail(error)
        if span is None and not is_token:
            return call(module, *args, **kwargs)
        try:
            return call(module, *args, **kwargs)
        finally:
            try:
                steps.end_forward(span) if span else generation.end_token()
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

    def begin(_: object, tensors: Any = (), *__: object, **options: object) -> tuple[Span | None, int] | None:
        # Some frameworks train on a thread of their own.
        if not recorder.stack and recorder.owner:
            recorder.claim()
        span, stack = steps.begin_backward(), recorder.stack
        # An adapter's span may be open already. A pass that recomputes runs within another.
        if not stack or stack[-1].name != BACKWARD or torch._C._current_graph_task_id() >= 0 or not recorder.is_mine():
            return (span, -1) if span else None
        if hook.sampler.wants_loop:
            hook.sampler.wants_loop = False
            hook.sampler.stacks.note_loop(sys._getframe())
        root = tensors[0] if isinstance(tensors, (tuple, list)) and tensors else tensors
        if isinstance(root, torch.Tensor):
            if root.is_cuda:
                hook.use_gpu(torch.cuda, root.device.index)
            hook.collectives.expect_gradient_wait(root)
            if options.get("accumulate_grad"):
                steps.work.note_backward(root)
        return span, hook.setup.world_count()

    def end(begun: tuple[Span | None, int]) -> None:
        span, world_count = begun
        if world_count >= 0:
            hook.setup.after_backward(world_count)
        if span:
            steps.end_backward(span)

    with part:
        # The one door of backward, grad and Megatron's direct calls. TorchScript and the compiler know the
        # first two by identity, and the engine by its class. Every instance stands for the same engine.
        variable = torch.autograd.Variable
        engine: Any = type("ImperativeEngine", (type(variable._execution_engine),), {})
        part.patch(engine, "run_backward", begin, end)
        variable._execution_engine = engine()


def attach_checkpoints(hook: Hook) -> None:
    steps = hook.steps

    def begin_unless_in_memory(obj: object = None, f: object = None, *_: object, **__: object) -> Span | None:
        # Pickling a tensor goes through torch.save. Lightning's checkpoints pass through memory too.
        is_checkpoint = not isinstance(f, io.BytesIO) or (isinstance(obj, dict) and "state_dict" in obj)
        return steps.begin_checkpoint() if is_checkpoint else None

    def attach_distributed(dcp: Any) -> None:
        with hook.part("timing of distributed checkpoints") as part:
            for name in ("save", "async_save", "save_state_dict"):
                if hasattr(dcp, name):
                    part.patch(dcp, name, steps.begin_checkpoint, steps.end_checkpoint, also=dcp.state_dict_saver)

    def attach_safetensors(module: Any) -> None:
        with hook.part("timing of safetensors checkpoints") as part:
            part.patch(module, "save_file", steps.begin_checkpoint, steps.end_checkpoint)

    with hook.part("timing of checkpoints") as part:
        part.patch(hook.torch, "save", begin_unless_in_memory, steps.end_checkpoint, also=hook.torch.serialization)
    after_import("torch.distributed.checkpoint", attach_distributed)
    after_import("safetensors.torch", attach_safetensors)


def attach_gc(hook: Hook) -> None:
    part, recorder = hook.part("timing of garbage collection"), hook.recorder
    part.is_compiling = bool

    timed: list[Span] = []

    # On any thread: a collection holds the GIL, so it stalls training wherever it runs.
    @part.callback
    def on_collection(stage: str, info: dict[str, int]) -> None:
        now, device = recorder.now(), recorder.device
        start, recorder.collecting_since = recorder.collecting_since, now if stage == "start" else 0
        if not (recorder.root or recorder.job_spans):
            return
        if stage == "start":
            # Only a full collection is rare enough for a pair of events.
            if device.on and info["generation"] == 2 and hook.on_training_thread():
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


def attach_graphs(hook: Hook) -> None:
    recorder, steps, graph = hook.recorder, hook.steps, hook.torch.cuda.CUDAGraph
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
    with hook.part("watching of CUDA graph capture") as part:
        part.is_compiling = bool
        part.patch(graph, "capture_begin", begin_capture)
        for name in ("capture_end", "capture_end_post"):
            if hasattr(graph, name):
                part.patch(graph, name, lambda captured, *_, **__: captured, end_capture)
    with hook.part("timing of CUDA graphs' replays") as part:
        part.patch(graph, "replay", lambda own: steps.begin_replay() if own in whole_steps else None, steps.end_replay)
