"""TRL's GRPO and RLOO trainers: a step's parts, each reward function and tool, and a rollout for each completion."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import _outbox
from .._adapter import Adapter
from .._core import Core
from .._features import Feature, raised
from .._span import GENERATION, LOG_PROBS, REWARD, ROLLOUT, TOOLS, WEIGHT_SYNC, Span, as_rl_part
from .._step_signals import GENERATED


@dataclass(slots=True)
class _Batch:
    """What one rank generated for one step."""

    start: int = 0
    nanoseconds: int = 0
    prompts: list[int] = field(default_factory=list)
    completions: list[int] = field(default_factory=list)
    ended: list[bool] = field(default_factory=list)


def attach_grpo(core: Core, feature: Feature, module: Any) -> None:
    _Trainer(core, feature).attach(module.GRPOTrainer)


def attach_rloo(core: Core, feature: Feature, module: Any) -> None:
    _Trainer(core, feature).attach(module.RLOOTrainer)


def attach_profiling(core: Core, feature: Feature, module: Any) -> None:
    """The trainers time each reward function and the sync of weights with this class, as Trainer.name."""
    steps, recorder = core.steps, core.recorder
    # The functions' names within the latest span of rewards. All lambdas share a name, as do a function's partials.
    seen: dict[int, list[str]] = {}

    def distinct(name: str, rewards: Span) -> str:
        if rewards.id not in seen:
            seen.clear()
        names = seen.setdefault(rewards.id, [])
        names.append(name)
        return name if names.count(name) == 1 else f"{name}#{names.count(name)}"

    def enter(context: Any) -> None:
        name = context.name.partition(".")[2]
        stack = recorder.stack
        if name == "sync_weights":
            context._steplens = None if stack and stack[-1].name == WEIGHT_SYNC else steps.begin_rl_part(WEIGHT_SYNC)
        elif stack and stack[-1].name == REWARD and name != "_calculate_rewards" and not recorder.discarding:
            name = distinct(name, stack[-1])
            # Async ones run side by side, on a thread of their own.
            own = steps.begin_rl_part(f"{REWARD} {name}") or _outbox.begin(f"{REWARD} {name} (async)", stack[-1])
            context._steplens = as_rl_part(own, REWARD, name)

    def leave(context: Any, *_: object) -> None:
        if span := vars(context).pop("_steplens", None):
            if span in recorder.stack:
                recorder.close(span)
            else:
                _outbox.send(span)

    feature.patch(module.ProfilingContext, "__enter__", enter)
    feature.patch(module.ProfilingContext, "__exit__", leave)


class _Trainer:
    def __init__(self, core: Core, feature: Feature) -> None:
        self._core = core
        self._feature = feature
        self._batch = _Batch()
        # The step of the last batch, and the number of batches before it in that step.
        self._step = -1
        self._earlier = 0

    def attach(self, trainer: Any) -> None:
        feature, steps, close = self._feature, self._core.steps, self._core.recorder.close

        def begin_log_probs(*_: object, **__: object) -> Span | None:
            return None if self._core.torch.is_grad_enabled() else steps.begin_rl_part(LOG_PROBS)

        feature.patch(trainer, "_generate_single_turn", self._begin_turn, self._end_turn)
        feature.patch(trainer, "_generate", self._begin_batch, close)
        feature.watch(trainer, "_generate", self._note_completions)
        feature.patch(trainer, "_calculate_rewards", lambda *_, **__: steps.begin_rl_part(REWARD), close)
        feature.watch(trainer, "_calculate_rewards", self._send_rollouts)
        feature.patch(trainer, "_get_per_token_logps_and_entropies", begin_log_probs, close)
        if hasattr(trainer, "_tool_call_loop"):
            feature.patch(trainer, "_tool_call_loop", self._begin_tools, close)

    def _begin_batch(self, trainer: Any, *_: object, **__: object) -> Span | None:
        self._batch = _Batch()
        if _uses_server(trainer):
            self._core.setup.set_separate_generators()
        # The job's own function generates, and nothing says when each completion ended.
        return (
            self._core.steps.begin_rl_part(GENERATION, trains=True) if getattr(trainer, "rollout_func", None) else None
        )

    def _begin_turn(self, *_: object, **__: object) -> Span | None:
        return self._core.steps.begin_rl_part(GENERATION, trains=True)

    def _end_turn(self, span: Span) -> None:
        self._core.recorder.close(span)
        # The sync of weights comes first within it.
        start = max(span.start, self._core.steps.last_weight_sync_end())
        self._batch.start = self._batch.start or start
        self._batch.nanoseconds += span.end - start

    def _begin_tools(self, trainer: Any, *_: object, **__: object) -> Span | None:
        span = self._core.steps.begin_rl_part(TOOLS)
        if span and not self._core.recorder.discarding:
            # The trainer makes these anew for each batch.
            for tools in (*trainer._sync_tool_dicts, *trainer._async_tool_dicts):
                tools.update({name: self._timed(name, tool, span) for name, tool in tools.items()})
        return span

    def _timed(self, name: str, tool: Callable[..., Any], loop: Span) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(tool):
            return self._feature.around_async(
                tool, lambda *_, **__: as_rl_part(_outbox.begin(f"tool {name} (async)", loop), TOOLS, name), _send
            )

        def begin(*_: object, **__: object) -> Span | None:
            span = self._core.steps.begin_rl_part(f"tool {name}")
            return span and as_rl_part(span, TOOLS, name)

        return self._feature.around(tool, begin, self._core.recorder.close)

    def _note_completions(self, result: Any, arguments: tuple[Any, ...]) -> None:
        trainer, batch, (prompts, completions) = arguments[0], self._batch, result[:2]
        # GRPO's third result marks the tokens that the model wrote, where tools wrote others.
        masks = result[2] if len(result) > 3 and result[2] is not None else None
        batch.prompts = [len(ids) for ids in prompts]
        batch.completions = [sum(mask) for mask in masks] if masks else [len(ids) for ids in completions]
        batch.ended = [len(ids) < (trainer.max_completion_length or math.inf) for ids in completions]

    def _send_rollouts(self, rewards: Any, arguments: tuple[Any, ...]) -> None:
        """Send a rollout for each completion. A batch is generated as one, so their ends are worked out from tokens."""
        trainer = arguments[0]
        batch = self._batch
        core = self._core
        self._batch = _Batch()
        if core.recorder.discarding or not batch.nanoseconds or not any(batch.completions):
            return
        step = core.recorder.iteration
        count = len(batch.completions)
        longest = max(batch.completions)
        rank = trainer.accelerator.process_index
        total = len(rewards)
        worker = f"rank {rank}"
        if _generates_in_step_with_peers(trainer):
            longest = max(longest, int(trainer._metrics["train"]["completions/max_length"][-1]))
            worker = "vLLM server" if _uses_server(trainer) else "all ranks"
        core.steps.signals.add(GENERATED, longest)
        self._step, self._earlier = step, self._earlier + 1 if step == self._step else 0
        weights = trainer.reward_weights.tolist()
        # The trainer has read these already, so this waits for no GPU.
        for i, row in enumerate(rewards.tolist()[rank * count : (rank + 1) * count]):
            number = self._earlier * total + rank * count + i
            tokens = batch.completions[i]
            # A function that does not apply gives NaN.
            reward = sum(value * weight for value, weight in zip(row, weights, strict=True) if not math.isnan(value))
            span = _outbox.begin(ROLLOUT)
            span.start, span.end = batch.start, batch.start + batch.nanoseconds * max(tokens, 1) // longest
            span.attributes = {
                "steplens.rollout.id": f"{step}-{number}",
                "steplens.rollout.group": f"{step}-{number // trainer.num_generations}",
                "steplens.rollout.step": step,
                "steplens.rollout.batch": self._earlier,
                "steplens.rollout.root": True,
                "steplens.rollout.stage": GENERATION,
                "steplens.rollout.inferred": True,
                "steplens.rollout.worker": worker,
                "steplens.rollout.finish_reason": "stop" if batch.ended[i] else "length",
                "steplens.rollout.reward": float(reward),
                "gen_ai.usage.input_tokens": batch.prompts[i],
                "gen_ai.usage.output_tokens": tokens,
            }
            _outbox.send(span)


def _send(span: Span, _: object) -> None:
    _outbox.note_error(span, raised())
    _outbox.send(span)


def _uses_server(trainer: Any) -> bool:
    return bool(trainer.use_vllm and trainer.vllm_mode == "server")


def _generates_in_step_with_peers(trainer: Any) -> bool:
    """Whether a rank's generation lasts until the longest completion of any rank has ended."""
    if trainer.use_vllm:
        return _uses_server(trainer) or trainer.args.vllm_tensor_parallel_size > 1
    zero = getattr(getattr(trainer.accelerator.state, "deepspeed_plugin", None), "zero_stage", 0)
    return bool(trainer.is_fsdp_enabled or zero == 3)


ADAPTER = Adapter(
    packages=["trl"],
    modules={
        "trl.extras.profiling": attach_profiling,
        "trl.trainer.grpo_trainer": attach_grpo,
        "trl.trainer.rloo_trainer": attach_rloo,
    },
)
