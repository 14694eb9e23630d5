"""Attaches to the places where a rank waits for other ranks.

A late rank makes its peers wait in backward under DDP, but in forward under FSDP or when DDP
broadcasts buffers. Each wait gets a span of its own, or the healthy ranks would look slow.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import _flight, _settings
from ._core import Core
from ._exits import Exits
from ._flight import Flight
from ._imports import after_import
from ._span import ALL_REDUCE, BACKWARD, COMPILE, Span

# Span names, and the functions of torch.distributed that have them. Releases differ in which exist.
# isend and irecv are not wrapped: they return at once, and P2POp compares them by identity.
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
    def __init__(self, core: Core, flight: Flight, exits: Exits, set_rank: Callable[[int, int], None]) -> None:
        """set_rank gets the rank and the world's size."""
        self._core = core
        self._flight = flight
        self._exits = exits
        self._set_rank = set_rank
        self._models: list[weakref.ref[Any]] = []
        self._ddp = core.feature("timing of DDP's wait for gradients")
        self._counting = core.feature("counting of collectives")
        self._at_root = self._ddp.callback(self._queue_gradient_wait)
        self._after_last_gradient = self._ddp.callback(self._begin_gradient_wait)
        self._root_hook: Any = None

    def attach(self) -> None:
        core = self._core
        dist = core.torch.distributed
        if not dist.is_available():
            return
        c10d = dist.distributed_c10d
        with core.feature("timing of collectives") as feature:
            for name, functions in _FUNCTIONS.items():
                for function in functions:
                    if hasattr(dist, function):
                        feature.patch(dist, function, functools.partial(self._begin, name), self._end, also=c10d)
            feature.patch(dist.Work, "wait", functools.partial(self._begin, "collective_wait"), self._end)
        if _settings.launcher_folder():
            self._flight.attach(dist)
        with core.feature("timing of DDP's broadcast of buffers") as feature:
            begin = functools.partial(self._begin, "collective_broadcast")
            feature.patch(dist, "_broadcast_coalesced", begin, self._end)
        with self._ddp:
            self._ddp.patch(core.torch.nn.parallel.DistributedDataParallel, "__init__", self._note_model)
        with core.feature("timing of FSDP's waits on the GPU") as feature:
            for function in ("wait_event", "wait_stream"):
                feature.patch(core.torch.cuda.Stream, function, self._begin_stream_wait, self._end)
        with core.feature("reading of ranks from the process group") as feature:
            feature.patch(dist, "init_process_group", self._begin_init, self._end_init, also=c10d)
            feature.patch(dist, "destroy_process_group", lambda *_, **__: self._exits.before_leaving_group(), also=c10d)
        after_import("torch.distributed._functional_collectives", self._attach_functional)

    def read_default_group(self) -> None:
        """Take the rank from the default process group, and count its collectives, if there is one."""
        dist = self._core.torch.distributed
        if not dist.is_available() or not dist.is_initialized():
            return
        self._set_rank(dist.get_rank(), dist.get_world_size())
        self._flight.publish_dump_paths(dist.get_rank())
        # Weakly, so that destroying the group still closes its connections.
        default = weakref.ref(dist.group.WORLD)

        def count() -> int:
            group = default()
            try:
                return int(group._get_sequence_number_for_group()) if group and self._counting.on else -1
            except Exception as error:
                self._counting.fail(error)
                return -1

        self._core.recorder.count_collectives = count

    def counts(self) -> dict[str, object]:
        """How many collectives each process group has begun, by the name that all its ranks give it."""
        count = self._core.recorder.count_collectives
        if count is None or (default := count()) < 0:
            return {}
        groups = {}
        with self._counting:
            dist = self._core.torch.distributed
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
                    self._root_hook = root.grad_fn.register_prehook(self._at_root)
                    return

    def _queue_gradient_wait(self, _: object) -> None:
        self._core.torch.autograd.Variable._execution_engine.queue_callback(self._after_last_gradient)

    def _begin_gradient_wait(self) -> None:
        # The span is closed together with the backward pass's.
        recorder = self._core.recorder
        if recorder.stack and recorder.stack[-1].name == BACKWARD:
            recorder.open(ALL_REDUCE).is_wait = True

    def _note_model(self, model: object, /, *_: object, **__: object) -> None:
        self._flight.note_gpu()
        self._models = [*(known for known in self._models if known() is not None), weakref.ref(model)]

    def _begin(self, name: str, /, *_: object, async_op: object = False, **__: object) -> Span | None:
        stack = self._core.recorder.stack
        if async_op or (stack and stack[-1].is_wait) or not self._core.acts_for_training_thread():
            return None
        self._flight.note_gpu()
        span = self._core.recorder.open(name)
        span.is_wait = True
        return span

    def _end(self, span: Span) -> None:
        self._core.recorder.close(span)
        self._core.steps.limit_held_spans()

    def _begin_stream_wait(self, stream: object, *_: object, **__: object) -> Span | None:
        # NCCL calls return at once. FSDP runs them on side streams, and this is where compute stalls for them.
        stack = self._core.recorder.stack
        if not stack or stack[0].stream is None or stream != stack[0].stream:
            return None
        caller = sys._getframe(2).f_globals.get("__name__", "")
        return self._begin("collective_stream_wait") if caller.startswith("torch.distributed") else None

    def _attach_functional(self, functional: Any) -> None:
        # DTensor's collectives return a tensor that waits when it is first used.
        with self._core.feature("timing of DTensor's waits") as feature:
            feature.patch(functional, "wait_tensor", functools.partial(self._begin, "collective_wait"), self._end)
        # A compiled graph calls the operator itself. Its Python object stays the same, and so do the graphs.
        with self._core.feature("timing of compiled graphs' waits") as feature:
            feature.patch(
                self._core.torch.ops._c10d_functional.wait_tensor.default, "_op", self._begin_in_graph, self._end
            )

    def _begin_in_graph(self, *_: object, **__: object) -> Span | None:
        stack = self._core.recorder.stack
        return None if stack and stack[-1].name == COMPILE else self._begin("collective_wait")

    def _begin_init(self, *args: Any, **kwargs: Any) -> Span | bool:
        core = self._core
        _flight.turn_on(core.torch.__version__ >= "2.8")
        # A forked process that joins a group is a rank and not a loader's worker, so it is recorded.
        if not core.recorder.stack:
            core.recorder.set_training_thread()
        given = {
            **dict(zip(("backend", "init_method", "timeout", "world_size", "rank"), args, strict=False)),
            **kwargs,
        }
        if given.get("rank", -1) >= 0 and given.get("world_size", -1) > 0:
            self._set_rank(given["rank"], given["world_size"])
        core.steps.begin_startup()
        return self._begin("collective_init") or True

    def _end_init(self, span: Span | bool) -> None:
        self.read_default_group()
        if isinstance(span, Span):
            self._end(span)
