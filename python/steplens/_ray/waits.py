"""Times a caller's waits for actors' methods."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .. import _outbox
from .._features import Feature, raised
from .._span import GENERATION, LOG_PROBS, Span, as_rl_part
from .methods import RateLimit, class_of, ids_of, is_rays_own, rl_part_of


@dataclass(slots=True)
class RunningMethod:
    # Whether it has called another actor's method that generates, and so is not a rollout itself.
    delegates_generation: bool = False


# The actor's method that is running in this thread or task, if any.
running: ContextVar[RunningMethod | None] = ContextVar("steplens.ray.method", default=None)

# Bounds the calls that nobody has waited for yet, since many are never waited for.
_MAX_PENDING = 16384
# An object's id begins with its task's.
_TASK_BYTES = 24


@dataclass(slots=True)
class _Method:
    """The calls of one method. Those that are under way together are a round, which is reported as a step."""

    name: str
    round: int = -1
    pending: int = 0
    returned: int = 0


class Waits:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._methods: dict[str, _Method] = {}
        self._pending: dict[bytes, tuple[_Method, int]] = {}
        self._rate_limit = RateLimit()

    def attach(self, feature: Feature, worker: Any) -> None:
        def begin_get(_: object, object_refs: list[Any], *__: object, **___: object) -> tuple[int, list[Any]] | None:
            return (_outbox.now(), object_refs) if self._pending else None

        def end_get(begun: tuple[int, list[Any]], _: object) -> None:
            # One that timed out is waited for again.
            if not isinstance(raised(), TimeoutError):
                self._end(*begun)

        def end_wait(start: int, result: Any) -> None:
            if result is not None:
                self._end(start, result[0])

        worker.Worker.get_objects = feature.around_result(worker.Worker.get_objects, begin_get, end_get)
        worker.wait = feature.around_result(
            worker.wait, lambda *_, **__: _outbox.now() if self._pending else None, end_wait
        )

    def name_call(self, handle: Any, method_name: str, *_: object, **__: object) -> str | None:
        actor = handle._ray_actor_creation_function_descriptor
        if handle._ray_is_cross_language or is_rays_own(actor.module_name, method_name):
            return None
        return f"{class_of(actor)}.{method_name}"

    def note_call(self, name: str, result: Any) -> None:
        first = result[0] if isinstance(result, list) else result
        if not hasattr(first, "binary"):
            return
        if rl_part_of(name) == GENERATION and (caller := running.get()):
            caller.delegates_generation = True
        with self._lock:
            method = self._methods.get(name) or self._methods.setdefault(name, _Method(name))
            # In a loop that always has calls under way, a round ends once as many have returned as are under way.
            if method.returned >= method.pending:
                method.round = method.round + 1
                method.returned = 0
            method.pending += 1
            self._pending[first.binary()[:_TASK_BYTES]] = method, method.round
            if len(self._pending) > _MAX_PENDING:
                self._pending.pop(next(iter(self._pending)))[0].pending -= 1

    def _end(self, start: int, objects: list[Any]) -> None:
        end = _outbox.now()
        for task in (each.binary()[:_TASK_BYTES] for each in objects if hasattr(each, "binary")):
            with self._lock:
                if task not in self._pending:
                    continue
                method, round = self._pending.pop(task)
                method.pending = method.pending - 1
                method.returned = method.returned + 1
                if not self._rate_limit.admits(method.name, start, end):
                    continue
            span = Span(f"ray.get {method.name}", start, *ids_of(task), 0, 0)
            part = rl_part_of(method.name)
            as_rl_part(span, "waiting" if part in ("", LOG_PROBS) else part, method.name)
            span.end = end
            span.attributes = {**(span.attributes or {}), "steplens.rollout.step": round}
            _outbox.send(span)
