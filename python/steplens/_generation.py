"""Tells a hand-written RL loop's generation from evaluation, and makes one span of its passes.

Both run the model without gradients, and mostly in eval mode. Passes are generation if each reads one token more than
the last, as in decoding, and nothing says that they evaluate. Once training has begun they must also
feed the steps: they came before the first step, or they decode, and they come again soon or have been trained on.
"""

from __future__ import annotations

from dataclasses import dataclass
from threading import get_ident
from typing import Any

from ._breaks import Breaks
from ._recorder import Recorder
from ._span import FORWARD, GENERATION, Span
from ._state import PROGRESS
from ._step_signals import GENERATED, StepSignals

# PPO trains a few steps on what it has generated. An evaluation is rarer than that.
_MAX_STEPS_FED = 8
# An evaluation fetches a batch for each pass.
_MIN_PASSES_FOR_A_FETCH = 4
# A pause of this many times a pass, and of at least these nanoseconds, is other work, such as the reward.
_PAUSE_IN_PASSES = 10
_MIN_PAUSE_NANOSECONDS = 50_000_000


@dataclass(slots=True)
class _Inference:
    """The passes without gradients between two trainings."""

    # The number of steps that had been finished, and the id of the first module.
    after: int
    module: int
    generates: bool
    passes: int = 0
    decodes: bool = False
    # Batches that were fetched after its first pass.
    fetches: int = 0
    # The tokens of a decoded sequence, with its prompt, and whether the next training read as many.
    length: int = 0
    trained_on: bool = False

    def predicts_generation(self, after: int, module: int) -> bool:
        """Whether passes that begin after so many steps generate, if these were the last."""
        gap = after - self.after
        if self.generates or self.trained_on:
            return self.trained_on or gap <= _MAX_STEPS_FED
        if not self.decodes and self.fetches * _MIN_PASSES_FOR_A_FETCH > self.passes:
            return False
        came_first = self.after == 0 and module == self.module
        return (gap == 1 and (came_first or self.decodes)) or (gap <= _MAX_STEPS_FED and came_first and self.decodes)


class Generation:
    def __init__(self, torch: Any, recorder: Recorder, breaks: Breaks, signals: StepSignals) -> None:
        self._tensor = torch.Tensor
        self._integers = (torch.int64, torch.int32)
        self._recorder = recorder
        self._breaks = breaks
        self._signals = signals
        self._current: _Inference | None = None
        self._last: _Inference | None = None
        # Whether the job's generation decodes, so that passes for log probabilities are no part of it.
        self._job_decodes = False
        # A pass that has ended, and that the next may extend. With it come the number of passes in it.
        self._span: Span | None = None
        self._passes = self._prompt = 0
        # The module and batch shape of the last pass, if that read tokens, and whether it followed the one before.
        self._shape: tuple[int, int, int] | None = None
        self._decoding = False
        # Whether the last pass may be the first of a generation.
        self._may_begin_generation = False
        # Counts the passes that were generation. The Ray adapter reads it before and after each call.
        self.generated = 0

    def is_expected(self) -> bool:
        """Whether the passes since the last training feed the next step."""
        return self._current is not None and self._current.generates

    def is_sample(self) -> bool:
        """Whether the last pass decodes but feeds no step, as when a job prints a sample of its text."""
        return self._decoding and not self.is_expected()

    def note_gradients(self, module: Any, args: Any, kwargs: Any) -> None:
        """A pass with gradients is about to begin."""
        current, span = self._current, self._span
        if current:
            # The process is an actor whose passes were taken for generation only because it had not trained yet.
            if span and not (current.decodes or current.generates):
                span.name = FORWARD
            self.flush()
            shape = self._shape_of(module, args, kwargs)
            current.trained_on = bool(current.length and shape and abs(shape[2] - current.length) <= 1)
        self.note_training()

    def note_fetch(self) -> None:
        self._shape = None
        if self._current:
            self._current.fetches += 1

    def note_training(self) -> None:
        self._shape = None
        if self._current:
            self._last, self._current = self._current, None

    def note_pass(self, module: Any, args: Any, kwargs: Any, finished: int, may_evaluate: bool, serves: bool) -> bool:
        """Take a pass without gradients, and return whether it extends the last one's span.

        serves says that the process is an actor that has never trained, and so has nothing to evaluate.
        """
        shape = self._shape_of(module, args, kwargs)
        before = self._shape
        self._shape = shape
        self._may_begin_generation = serves or shape is not None
        self._decoding = bool(shape and before and _follows(before, shape, self._decoding))
        if self._current is None and (may_evaluate or serves or self._decoding):
            last = self._last
            generates = finished > 0 and bool(last and last.predicts_generation(finished, id(module)))
            self._current = _Inference(finished, id(module), generates)
            self._job_decodes = bool(last and last.decodes)
        if current := self._current:
            current.passes = current.passes + 1
            current.decodes = current.decodes or self._decoding
        span = self._span
        if span is None or (serves and shape is None):
            return span is not None
        if self._decoding:
            # After the first pass, the host may have waited for a GPU to read the prompt.
            return self._passes == 1 or not self._has_paused(span)
        return span.name == GENERATION and self.is_expected() and not self._job_decodes and not self._has_paused(span)

    def _has_paused(self, span: Span) -> bool:
        pause = self._recorder.now() - span.end
        return pause > _MIN_PAUSE_NANOSECONDS and pause > _PAUSE_IN_PASSES * (span.end - span.start) // self._passes

    def _shape_of(self, module: object, args: Any, kwargs: Any) -> tuple[int, int, int] | None:
        batch = kwargs.get("input_ids", args[0] if args else None)
        if isinstance(batch, self._tensor) and batch.dtype in self._integers and batch.dim() == 2:
            return id(module), batch.shape[0], batch.shape[1]
        return None

    def begin_token(self, module: object, args: Any, kwargs: Any) -> bool:
        """The fast path for a pass that goes on decoding. It returns False for any other, and for any on a GPU."""
        span, before, recorder = self._span, self._shape, self._recorder
        if not (span and before and self._decoding) or recorder.stack or get_ident() != recorder.training_thread:
            return False
        shape = self._shape_of(module, args, kwargs)
        if span.first_event is not None or not (shape == before or (shape and _follows(before, shape, True))):
            return False
        if self._has_paused(span):
            return False
        self._shape = shape
        self._passes = self._passes + 1
        span.end = 0
        recorder.stack.append(span)
        return True

    def end_token(self) -> None:
        recorder = self._recorder
        if span := self._span:
            recorder.state.words[PROGRESS] = span.end = recorder.now()
            recorder.stack.clear()

    def begin(self, may_evaluate: bool) -> Span:
        """Open the span of a pass that extends no other."""
        generates = may_evaluate and self.is_expected() and not self._job_decodes
        span = self._recorder.open(GENERATION if generates else FORWARD)
        if generates or self._may_begin_generation:
            self._span = span
            self._passes = 1
            self._prompt = self._shape[2] if self._shape else 0
        if generates:
            self._breaks.note_phase(span)
        return span

    def extend_span(self) -> Span | None:
        span, recorder = self._span, self._recorder
        if span:
            if span.name != GENERATION:
                span.name = GENERATION
                self._breaks.note_phase(span)
            self._passes += 1
            if span.first_event is not None:
                recorder.device.resume(span)
            span.end = 0
            recorder.enter(span)
        return span

    def end(self, span: Span) -> bool:
        """Close a pass, and return whether it generated."""
        self._recorder.close(span, send=span is not self._span)
        return span.name == GENERATION

    def flush(self) -> None:
        """Send the span that a later pass could have extended, because something else begins."""
        span, self._span = self._span, None
        if span is None or not span.end:
            return
        if span.name == GENERATION:
            self.generated += self._passes
            self._signals.add(GENERATED, self._passes)
            if self._current and self._current.decodes:
                self._current.length = self._prompt + self._passes
        self._recorder.finish(span)


def _follows(before: tuple[int, int, int], shape: tuple[int, int, int], was_decoding: bool) -> bool:
    """Whether a pass decodes. With a cache it reads one token, and without it one more than the last, up to a limit."""
    length = shape[2]
    last = before[2]
    grows = length == last + 1 or (length == 1 and last > 1) or (was_decoding and length == last)
    return grows and shape[0] == before[0] and shape[1] <= before[1]
