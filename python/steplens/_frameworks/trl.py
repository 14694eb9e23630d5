"""TRL's GRPO and RLOO trainers: a step's parts, each reward function and tool, and a rollout for each completion."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import _outbox
from .._parts import Part, raised
from .._span import GENERATION, LOG_PROBS, REWARD, ROLLOUT, TOOLS, WEIGHT_SYNC, Span, as_part
from .._work import GENERATED

if TYPE_CHECKING:
    from .._hook import Hook


@dataclass(slots=True)
class _Batch:
    """What one rank generated for one step."""

    start: int = 0
    nanoseconds: int = 0
    prompts: list[int] = field(default_factory=list)
    completions: list[int] = field(default_factory=list)
    ended: list[bool] = field(default_factory=list)


def attach_grpo(hook: Hook, part: Part, module: Any) -> None:
    _Trainer(hook, part).attach(module.GRPOTrainer)


def attach_rloo(hook: Hook, part: Part, module: Any) -> None:
    _Trainer(hook, part).attach(module.RLOOTrainer)


def attach_profiling(hook: Hook, part: Part, module: Any) -> None:
    """The trainers time each reward function and the sync of weights with this class, as Trainer.name."""
    steps, recorder = hook.steps, hook.recorder
    # The names that the latest span of rewards has had. All lambdas have one, and so do the partials of a function.
    seen: dict[int, list[str]] = {}

    def distinct(name: str, rewards: Span) -> str:
        if rewards.id not in seen:
            seen.clear()
        names = seen.setdefault(rewards.id, [])
        names.append(name)
        return name if names.count(name) == 1 else f"{name}#{names.count(name)}"

    def enter(context: Any) -> None:
        name, stack = context.name.partition(".")[2], recorder.stack
        if name == "sync_weights":
            context._steplens = None if stack and stack[-1].name == WEIGHT_SYNC else steps.begin_part(WEIGHT_SYNC)
        elif stack and stack[-1].name == REWARD and name != "_calculate_rewards" and not recorder.discarding:
            name = distinct(name, stack[-1])
            # Async ones run side by side, on a thread of their own.
            own = steps.begin_part(f"{REWARD} {name}") or _outbox.begin(f"{REWARD} {name} (async)", stack[-1])
            context._steplens = as_part(own, REWARD, name)

    def leave(context: Any, *_: object) -> None:
        if span := vars(context).pop("_steplens", None):
            (recorder.close if span in recorder.stack else _outbox.send)(span)

    part.patch(module.ProfilingContext, "__enter__", enter)
    part.patch(module.ProfilingContext, "__exit__", leave)


class _Trainer:
    def __init__(self, hook: Hook, part: Part) -> None:
        self._hook, self._part = hook, part
        self._batch = _Batch()
        # The step of the last batch, and the number of batches before it in that step.
        self._step, self._earlier = -1, 0

    def attach(self, trainer: Any) -> None:
        part, steps, close = self._part, self._hook.steps, self._hook.recorder.close

        def begin_log_probs(*_: object, **__: object) -> Span | None:
            return None if self._hook.torch.is_grad_enabled() else steps.begin_part(LOG_PROBS)

        part.patch(trainer, "_generate_single_turn", self._begin_turn, self._end_turn)
        part.patch(trainer, "_generate", self._begin_batch, close)
        part.watch(trainer, "_generate", self._note_completions)
        part.patch(trainer, "_calculate_rewards", lambda *_, **__: steps.begin_part(REWARD), close)
        part.watch(trainer, "_calculate_rewards", self._send_rollouts)
        part.patch(trainer, "_get_per_token_logps_and_entropies", begin_log_probs, close)
        if hasattr(trainer, "_tool_call_loop"):
            part.patch(trainer, "_tool_call_loop", self._begin_tools, close)

    def _begin_batch(self, trainer: Any, *_: object, **__: object) -> Span | None:
        self._batch = _Batch()
        if _uses_server(trainer):
            self._hook.setup.describe("steplens.generators", "separate")
        # The job's own function generates, and nothing says when each completion ended.
        return self._hook.steps.begin_part(GENERATION, trains=True) if getattr(trainer, "rollout_func", None) else None

    def _begin_turn(self, *_: object, **__: object) -> Span | None:
        return self._hook.steps.begin_part(GENERATION, trains=True)

    def _end_turn(self, span: Span) -> None:
        self._hook.recorder.close(span)
        # The sync of weights comes first within it.
        start = max(span.start, self._hook.steps.synced_until())
        self._batch.start = self._batch.start or start
        self._batch.nanoseconds += span.end - start

    def _begin_tools(self, trainer: Any, *_: object, **__: object) -> Span | None:
        span = self._hook.steps.begin_part(TOOLS)
        if span and not self._hook.recorder.discarding:
            # The trainer makes these anew for each batch.
            for tools in (*trainer._sync_tool_dicts, *trainer._async_tool_dicts):
                tools.update({name: self._timed(name, tool, span) for name, tool in tools.items()})
        return span

    def _timed(self, name: str, tool: Callable[..., Any], loop: Span) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(tool):
            return self._part.around_async(
                tool, lambda *_, **__: as_part(_outbox.begin(f"tool {name} (async)", loop), TOOLS, name), _send
            )

        def begin(*_: object, **__: object) -> Span | None:
            span = self._hook.steps.begin_part(f"tool {name}")
            return span and as_part(span, TOOLS, name)

        return self._part.around(tool, begin, self._hook.recorder.close)

    def _note_completions(self, result: Any, arguments: tuple[Any, ...]) -> None:
        trainer, batch, (prompts, completions) = arguments[0], self._batch, result[:2]
        # GRPO's third result marks the tokens that the model wrote, where tools wrote others.
        masks = result[2] if len(result) > 3 and result[2] is not None else None
        batch.prompts = [len(ids) for ids in prompts]
        batch.completions = [sum(mask) for mask in masks] if masks else [len(ids) for ids in completions]
        batch.ended = [len(ids) < (trainer.max_completion_length or math.inf) for ids in completions]

    def _send_rollouts(self, rewards: Any, arguments: tuple[Any, ...]) -> None:
        """A batch is generated as one. Each completion is taken to have ended with its last token."""
        trainer, batch, hook = arguments[0], self._batch, self._hook
        self._batch = _Batch()
        if hook.recorder.discarding or not batch.nanoseconds or not any(batch.completions):
            return
        step, count, longest = hook.recorder.iteration, len(batch.completions), max(batch.completions)
        rank, total = trainer.accelerator.process_index, len(rewards)
        worker = f"rank {rank}"
        if _generates_in_step_with_peers(trainer):
            longest = max(longest, int(trainer._metrics["train"]["completions/max_length"][-1]))
            worker = "vLLM server" if _uses_server(trainer) else "all ranks"
        hook.steps.work.add(GENERATED, longest)
        self._step, self._earlier = step, self._earlier + 1 if step == self._step else 0
        weights = trainer.reward_weights.tolist()
        # The trainer has read these already, so this waits for no GPU.
        for i, row in enumerate(rewards.tolist()[rank * count : (rank + 1) * count]):
            number, tokens = self._earlier * total + rank * count + i, batch.completions[i]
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
                # A function that does not apply gives NaN.
                "steplens.rollout.reward": float(sum(r * w for r, w in zip(row, weights, strict=True) if r == r)),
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
