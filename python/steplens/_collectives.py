"""Attaches to the places where a rank waits for other ranks.

A late rank makes its peers wait in backward under DDP, but in forward under FSDP or when DDP
broadcasts buffers. Each wait gets a span of its own, or the healthy ranks would look slow.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any

from . import _flight, _settings
from ._imports import after_import
from ._span import ALL_REDUCE, BACKWARD, COMPILE, Span

if TYPE_CHECKING:
    from ._hook import Hook

# Span names, and the functions of torch.distributed that have them. Releases differ in which exist.
# isend and irecv return at once, and P2POp knows them by identity.
_FUNCTIONS = {
    ALL_REDUCE: ("all_reduce", "all_reduce_coalesced"),
    "all_gather": (
        "all_gather",
        "all_gather_single",
        "all_gather_into_tensor",
        "all_gather_coalesced",
        "all_gather_object",
    ),
    "reduce_scatter": ("reduce_scatter", "reduce_scatter_single", "reduce_scatter_tensor"),
    "collective_all_to_all": ("all_to_all", "all_to_all_single"),
    "collective_barrier": ("barrier", "monitored_barrier"),
    "collective_broadcast": ("broadcast", "broadcast_object_list"),
    "collective_gather": ("gather", "gather_single", "gather_into_tensor", "gather_object"),
    "collective_reduce": ("reduce",),
    "collective_scatter": ("scatter", "scatter_object_list"),
    "collective_send": ("send", "send_object_list"),
    "collective_recv": ("recv", "recv_object_list"),
    "collective_init": ("new_group", "split_group", "shrink_group"),
}


class Collectives:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._models: list[weakref.ref[Any]] = []
        self._ddp = hook.part("timing of DDP's wait for gradients")
        self._counting = hook.part("counting of collectives")
        self._queue_mark = self._ddp.callback(self._queue_gradient_mark)
        self._mark = self._ddp.callback(self._begin_gradient_wait)
        self._root_hook: Any = None

    def attach(self) -> None:
        hook = self._hook
        dist = hook.torch.distributed
        if not dist.is_available():
            return
        c10d = dist.distributed_c10d
        with hook.part("timing of collectives") as part:
            for name, functions in _FUNCTIONS.items():
                for function in functions:
                    if hasattr(dist, function):
                        part.patch(dist, function, functools.partial(self._begin, name), self._end, also=c10d)
            part.patch(dist.Work, "wait", functools.partial(self._begin, "collective_wait"), self._end)
        if _settings.launcher_folder():
            hook.flight.attach(dist)
        with hook.part("timing of DDP's broadcast of buffers") as part:
            begin = functools.partial(self._begin, "collective_broadcast")
            part.patch(dist, "_broadcast_coalesced", begin, self._end)
        with self._ddp:
            self._ddp.patch(hook.torch.nn.parallel.DistributedDataParallel, "__init__", self._note_model)
        with hook.part("timing of FSDP's waits on the GPU") as part:
            for function in ("wait_event", "wait_stream"):
                part.patch(hook.torch.cuda.Stream, function, self._begin_stream_wait, self._end)
        with hook.part("reading of ranks from the process group") as part:
            part.patch(dist, "init_process_group", self._begin_init, self._end_init, also=c10d)
            part.patch(dist, "destroy_process_group", lambda *_, **__: hook.exits.leaving_group(), also=c10d)
        after_import("torch.distributed._functional_collectives", self._attach_functional)

    def adopt_group(self) -> None:
        """Take the rank from the default process group, and count its collectives, if there is one."""
        dist = self._hook.torch.distributed
        if not dist.is_available() or not dist.is_initialized():
            return
        self._hook.set_rank(dist.get_rank(), dist.get_world_size())
        self._hook.flight.joined(dist.get_rank())
        # Weakly, so that destroying the group still closes its connections.
        default = weakref.ref(dist.group.WORLD)

        def count() -> int:
            group = default()
            try:
                return int(group._get_sequence_number_for_group()) if group and self._counting.on else -1
            except Exception as error:
                self._counting.fail(error)
                return -1

        self._hook.recorder.count_collectives = count

    def counts(self) -> dict[str, object]:
        """How many collectives each process group has begun, by the name that all its ranks give it."""
        count = self._hook.recorder.count_collectives
        if count is None or (default := count()) < 0:
            return {}
        groups = {}
        with self._counting:
            dist = self._hook.torch.distributed
            for group, name in dist.distributed_c10d._world.pg_names.copy().items():
                if group is not dist.group.WORLD:
                    groups[name] = group._get_sequence_number_for_group()
        return {
            "steplens.collective.count": default,
            **({"steplens.collective.groups": groups} if groups else {}),
        }

    def expect_gradient_wait(self, root: Any) -> None:
        """Arrange for a span from the last gradient to the end of this backward pass.

        DDP reduces in C++, and waits in a callback that it queues with autograd once it has the
        last gradient. A callback queued at the root of the graph runs just before that one.
        A communication hook would be simpler, but it changes the rounding.
        """
        if not self._models or not self._ddp.on:
            return
        with self._ddp:
            if self._root_hook:
                self._root_hook.remove()
                self._root_hook = None
            compiled = sys.modules.get("torch._dynamo.compiled_autograd")
            if root.grad_fn is None or getattr(compiled, "compiled_autograd_enabled", False):
                return
            for model in self._models:
                if getattr(model(), "require_backward_grad_sync", False):
                    self._root_hook = root.grad_fn.register_prehook(self._queue_mark)
                    return

    def _queue_gradient_mark(self, _: object) -> None:
        self._hook.torch.autograd.Variable._execution_engine.queue_callback(self._mark)

    def _begin_gradient_wait(self) -> None:
        # Backward's span closes this one too.
        recorder = self._hook.recorder
        if recorder.stack and recorder.stack[-1].name == BACKWARD:
            recorder.open(ALL_REDUCE).waits = True

    def _note_model(self, model: object, /, *_: object, **__: object) -> None:
        self._hook.flight.note_gpu()
        self._models = [*(known for known in self._models if known() is not None), weakref.ref(model)]

    def _begin(self, name: str, /, *_: object, async_op: object = False, **__: object) -> Span | None:
        stack = self._hook.recorder.stack
        if async_op or (stack and stack[-1].waits) or not self._hook.acts_for_training_thread():
            return None
        self._hook.flight.note_gpu()
        span = self._hook.recorder.open(name)
        span.waits = True
        return span

    def _end(self, span: Span) -> None:
        self._hook.recorder.close(span)
        self._hook.steps.bound_held()

    def _begin_stream_wait(self, stream: object, *_: object, **__: object) -> Span | None:
        # NCCL calls return at once. FSDP runs them on side streams, and this is where compute stalls for them.
        stack = self._hook.recorder.stack
        if not stack or stack[0].stream is None or stream != stack[0].stream:
            return None
        caller = sys._getframe(2).f_globals.get("__name__", "")
        return self._begin("collective_stream_wait") if caller.startswith("torch.distributed") else None

    def _attach_functional(self, functional: Any) -> None:
        # DTensor's collectives return a tensor that waits when it is first used.
        with self._hook.part("timing of DTensor's waits") as part:
            part.patch(functional, "wait_tensor", functools.partial(self._begin, "collective_wait"), self._end)
        # A compiled graph calls the operator itself. Its Python object stays the same, and so do the graphs.
        with self._hook.part("timing of compiled graphs' waits") as part:
            part.patch(
                self._hook.torch.ops._c10d_functional.wait_tensor.default, "_op", self._begin_in_graph, self._end
            )

    def _begin_in_graph(self, *_: object, **__: object) -> Span | None:
        stack = self._hook.recorder.stack
        return None if stack and stack[-1].name == COMPILE else self._begin("collective_wait")

    def _begin_init(self, *args: Any, **kwargs: Any) -> Span | bool:
        hook = self._hook
        _flight.turn_on(hook.torch.__version__ >= "2.8")
        # A forked process that joins a group is a rank, and no loader's worker.
        if not hook.recorder.stack:
            hook.recorder.claim()
        given = {
            **dict(zip(("backend", "init_method", "timeout", "world_size", "rank"), args, strict=False)),
            **kwargs,
        }
        if given.get("rank", -1) >= 0 and given.get("world_size", -1) > 0:
            hook.set_rank(given["rank"], given["world_size"])
        hook.steps.begin_startup()
        return self._begin("collective_init") or True

    def _end_init(self, span: Span | bool) -> None:
        self.adopt_group()
        if isinstance(span, Span):
            self._end(span)
