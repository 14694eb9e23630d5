"""TRL's asynchronous GRPO. The trainer waits for a queue, which an event loop in a child process fills."""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .. import _outbox
from .._adapter import Adapter
from .._core import Core
from .._features import Feature, raised
from .._span import GENERATION, REWARD, ROLLOUT, WAITING_FOR_ROLLOUTS, WEIGHT_SYNC, Span

# The root of the rollout that this task works on.
_rollout: ContextVar[Span | None] = ContextVar("steplens.rollout", default=None)
# Bounds the groups that wait to be scored. The loop itself keeps far fewer.
_MAX_WAITING = 4096


def attach(core: Core, feature: Feature, module: Any) -> None:
    steps, trainer = core.steps, module.AsyncGRPOTrainer

    def begin_waiting(*_: object, **__: object) -> Span | None:
        core.setup.set_separate_generators()
        return steps.begin_rl_part(WAITING_FOR_ROLLOUTS, trains=True)

    feature.patch(trainer, "get_batch_samples", begin_waiting, core.recorder.close)
    feature.patch(trainer, "_sync_weight", lambda *_: steps.begin_rl_part(WEIGHT_SYNC), core.recorder.close)
    _Loop(feature, module.is_async_callable).attach(module.AsyncRolloutLoop)


class _Loop:
    """Times the rollouts. Each is sent once its group has been scored, and the group's last includes the scoring."""

    def __init__(self, feature: Feature, is_async: Callable[[object], bool]) -> None:
        self._feature = feature
        self._is_async = is_async
        self._numbers = itertools.count()
        # The roots of each group, in the order in which their generation ended.
        self._waiting: dict[int, list[tuple[Span, Any]]] = {}

    def attach(self, loop: Any) -> None:
        timed = self._feature.around_async
        roll_out = loop._generate_and_score_environment
        loop._generate_and_score_environment = timed(roll_out, self._begin_rollout, self._end_rollout)
        loop.generate_one_turn = timed(loop.generate_one_turn, self._begin_turn, self._end_turn)
        loop._score_group = timed(loop._score_group, self._begin_scoring, self._end_scoring)
        self._feature.patch(loop, "_run", lambda _: True, self._end_unscored)
        run_tools = loop._execute_tool_calls

        @functools.wraps(run_tools)
        def with_timed_tools(*args: Any, **kwargs: Any) -> Any:
            root = _rollout.get()
            with self._feature:
                if len(args) > 2:
                    tools = {name: self._timed(tool, root, "tool", name) for name, tool in args[2].items()}
                    args = (*args[:2], tools, *args[3:])
            return run_tools(*args, **kwargs)

        loop._execute_tool_calls = with_timed_tools

    def _begin_rollout(self, loop: Any, _: object, __: object, group: int, *___: object) -> tuple[Span, int]:
        root = _outbox.begin(ROLLOUT)
        version = loop.model_version
        root.attributes = {
            "steplens.rollout.id": f"{group}-{next(self._numbers)}",
            "steplens.rollout.group": group,
            "steplens.rollout.step": version,
            "steplens.rollout.stage": "rollout",
            "steplens.rollout.root": True,
        }
        _rollout.set(root)
        return root, group

    def _end_rollout(self, begun: tuple[Span, int], result: Any) -> None:
        root, group = begun
        root.end = _outbox.now()
        if result is None or len(self._waiting) >= _MAX_WAITING:
            _end(root)
        else:
            self._waiting.setdefault(group, []).append((root, result[0].completion))

    def _begin_turn(self, _: object, prompt_ids: list[int], *__: object, **___: object) -> Span | None:
        span = _begin_stage(_rollout.get(), GENERATION)
        if span and span.attributes:
            span.attributes["gen_ai.usage.input_tokens"] = len(prompt_ids)
            span.attributes["steplens.rollout.worker"] = "vLLM server"
        return span

    def _end_turn(self, span: Span, turn: Any) -> None:
        if turn is not None and span.attributes:
            span.attributes["gen_ai.usage.output_tokens"] = len(turn.output_ids)
        _end(span)

    def _begin_scoring(self, loop: Any, group: Any) -> tuple[Any, Any, list[Any]] | None:
        if group.group_id not in self._waiting:
            return None
        last = self._waiting[group.group_id][-1][0]
        functions = loop.reward_funcs
        # The loop scores one group at a time.
        names = loop.reward_func_names
        distinct = (
            f"{name}#{names[: i + 1].count(name)}" if name in names[:i] else name for i, name in enumerate(names)
        )
        named = zip(functions, distinct, strict=False)
        loop.reward_funcs = [self._timed(function, last, REWARD, name) for function, name in named]
        return loop, group, functions

    def _end_scoring(self, begun: tuple[Any, Any, list[Any]], samples: Any) -> None:
        loop, group, functions = begun
        loop.reward_funcs = functions
        roots = self._waiting.pop(group.group_id)
        roots[-1][0].end = 0
        rewards = dict(zip(map(id, group.completions), () if group.rewards is None else group.rewards, strict=False))
        for root, completion in roots:
            reward = rewards.get(id(completion))
            if root.attributes and reward is not None and not math.isnan(reward):
                root.attributes["steplens.rollout.reward"] = float(reward)
            if root.attributes and samples == []:
                root.attributes["steplens.rollout.drop.reason"] = "equal rewards"
            _end(root)

    def _end_unscored(self, _: object) -> None:
        """The training is over, and has no use for the groups that were made ahead of it."""
        while self._waiting:
            for root, _ in self._waiting.popitem()[1]:
                root.attributes = {**(root.attributes or {}), "steplens.rollout.status": "aborted"}
                _outbox.send(root)

    def _timed(self, function: Callable[..., Any], root: Span | None, stage: str, name: str) -> Callable[..., Any]:
        def begin(*_: object, **__: object) -> Span | None:
            span = _begin_stage(root, stage)
            if span and span.attributes:
                span.attributes["code.function.name" if stage == REWARD else "gen_ai.tool.name"] = name
            return span

        # The loop asks the same of the wrapper, to know whether to await it or to give it a thread.
        if not (self._is_async(function) if stage == REWARD else inspect.iscoroutinefunction(function)):
            return self._feature.around(function, begin, _end)
        timed = self._feature.around_async(function, begin, lambda span, _: _end(span))

        async def awaited(*args: object, **kwargs: object) -> object:
            return await timed(*args, **kwargs)

        return awaited


def _begin_stage(root: Span | None, stage: str) -> Span | None:
    if root is None or root.attributes is None:
        return None
    span = _outbox.begin(f"{ROLLOUT}.{stage}", root)
    span.attributes = {key: root.attributes[key] for key in ("steplens.rollout.id", "steplens.rollout.step")}
    span.attributes["steplens.rollout.stage"] = stage
    return span


def _end(span: Span) -> None:
    """Called while any exception that ended it is on its way out."""
    error = raised()
    if isinstance(error, asyncio.CancelledError) and span.attributes:
        span.attributes["steplens.rollout.status"] = "aborted"
    else:
        _outbox.note_error(span, error)
    _outbox.send(span)


ADAPTER = Adapter(packages=["trl"], modules={"trl.trainer.async_grpo_trainer": attach})
