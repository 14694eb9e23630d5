"""Times an actor's methods. One that generates is a rollout, and an actor that trains waits between them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import Token
from dataclasses import dataclass
from typing import Any

from .. import _journal, _outbox, _settings
from .._features import Feature, raised
from .._span import GENERATION, LOG_PROBS, REWARD, ROLLOUT, Span
from .methods import RateLimit, class_of, ids_of, is_rays_own, rl_part_of
from .waits import RunningMethod, running


@dataclass(slots=True)
class _Call:
    span: Span
    part: str
    method: RunningMethod
    token: Token[RunningMethod | None]
    # The hook's count of the passes that had generated when the call began.
    generated: int = 0


class Actor:
    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._rate_limit = RateLimit()
        self._class = self._module = ""

    def attach(self, manager: Any) -> None:
        make_executor = manager._make_actor_method_executor

        @functools.wraps(make_executor)
        def make_timed(own: object, name: str, method: Any) -> Any:
            executor = make_executor(own, name, method)
            with self._feature:
                return self._timed(executor, name, method)
            return executor

        self._feature.patch(manager, "load_actor_class", self._note_class)
        manager._make_actor_method_executor = make_timed

    def _note_class(self, _: object, job: object, descriptor: Any) -> None:
        self._class = class_of(descriptor)
        self._module = descriptor.module_name

    def _timed(self, executor: Callable[..., Any], name: str, method: Any) -> Callable[..., Any]:
        streams = inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)
        if streams or is_rays_own(self._module, name):
            return executor
        begin = functools.partial(self._begin, f"{self._class}.{name}")
        if inspect.iscoroutinefunction(method):
            return self._feature.around_async(executor, begin, self._end)
        return self._feature.around_result(executor, begin, self._end)

    def _begin(self, name: str, /, *_: object, **__: object) -> _Call:
        context = sys.modules["ray"].get_runtime_context()
        span = _outbox.begin(f"{name} (ray)")
        if task := context.get_task_id():
            span.trace, span.parent = ids_of(bytes.fromhex(task))
        if not _settings.role and (id := context.get_actor_id()):
            _settings.role = self._class
            _settings.worker = f"{self._class} {context.get_actor_name() or id[:8]}"
            _journal.journal.resource = b""
        method = RunningMethod()
        call = _Call(span, rl_part_of(name), method, running.set(method))
        core = _outbox.core
        if core and core.on_training_thread():
            core.steps.begin_actor_call(scores=call.part in (LOG_PROBS, REWARD))
            if core.steps.has_trained and core.steps.finished <= 1 and _has_whole_gpus(context):
                core.setup.set_separate_generators()
            call.generated = core.steps.generation.generated
        return call

    def _end(self, call: _Call, _: object) -> None:
        span = call.span
        core = _outbox.core
        passes = 0
        running.reset(call.token)
        trains = bool(core and core.steps.has_trained)
        if core and core.on_training_thread():
            core.steps.end_actor_call()
            passes = core.steps.generation.generated - call.generated
        span.end = _outbox.now()
        name = span.name.removesuffix(" (ray)")
        if not self._rate_limit.admits(name, span.start, span.end):
            return
        generates = call.part == GENERATION or (passes and not call.part)
        if generates and not trains and not call.method.delegates_generation:
            span.attributes = {"steplens.rollout.kind": "rollout", "steplens.rollout.stage": name}
            generation = _outbox.begin(f"{ROLLOUT}.{GENERATION}", span)
            generation.start, generation.end = span.start, span.end
            generation.attributes = {"steplens.rollout.stage": GENERATION}
            if passes:
                # Each pass makes one token of every answer, so this is the length of the longest.
                generation.attributes["gen_ai.usage.output_tokens"] = passes
            _outbox.note_error(generation, raised())
            _outbox.send(generation)
        _outbox.note_error(span, raised())
        _outbox.send(span)


def _has_whole_gpus(context: Any) -> bool:
    """Whether the actor has a whole GPU or more, which Ray then gives to no other actor."""
    return bool(context.get_assigned_resources().get("GPU", 0) >= 1)
