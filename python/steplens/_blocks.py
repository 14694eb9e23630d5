"""Records the phases and figures that the job names itself.

A block is kept among the job's own spans, and not on the hook's stack, so that the passes within it are still timed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _names, _outbox, _span, _state
from ._parts import Part, warn
from ._span import FIGURE, Span

if TYPE_CHECKING:
    from ._hook import Hook

# Names that hold ids must not fill the memory, or the report.
_MAX_NAMES, _MAX_LENGTH = 256, 100
_OTHERS = "other blocks"
# A span with one of these roles would be taken for a step, or for no phase at all.
_NO_PHASE = ("step", "job", "idle")


class Token:
    """An open block."""

    __slots__ = ("_close", "_part")

    def __init__(self, part: Part, close: Callable[[BaseException | None], object]) -> None:
        self._part, self._close = part, close

    def end(self, error: BaseException | None) -> None:
        with self._part:
            self._close(None if isinstance(error, (StopIteration, GeneratorExit)) else error)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)


class Blocks:
    """There is a new one each time that the hook is turned on."""

    def __init__(self, hook: Hook) -> None:
        self._hook, self._recorder, self._steps = hook, hook.recorder, hook.steps
        self._timing, self._reading = Part("timing of named blocks"), Part("recording of figures")
        # For each name, the one that its span gets, and which of the hook's spans it stands for.
        self._known: dict[str, tuple[str, str]] = {}
        self._figures: set[str] = set()
        self._refused: set[str] = set()

    def begin(self, name: str, concurrent: bool) -> Token | None:
        if self._timing.on:
            with self._timing:
                close = self._begin(*(self._known.get(name) or self._learn(name)), concurrent)
                return Token(self._timing, lambda error: close(error) if self._hook.blocks is self else None)
        return None

    def _learn(self, name: str) -> tuple[str, str]:
        if len(self._known) >= _MAX_NAMES:
            self._refuse(_OTHERS, f"blocks have over {_MAX_NAMES} names, so the rest are called {_OTHERS!r}")
            return _OTHERS, ""
        shown = name[:_MAX_LENGTH] or _OTHERS
        kind = _names.kind_of(shown) if shown == _span.STEP or _names.role_of(shown) not in _NO_PHASE else ""
        self._known[name] = known = (f"{shown} (block)" if _names.role_of(shown) in _NO_PHASE else shown, kind)
        return known

    def _refuse(self, what: str, why: str) -> None:
        if what not in self._refused and len(self._refused) < _MAX_NAMES:
            self._refused.add(what)
            warn(why)

    def _begin(self, name: str, kind: str, concurrent: bool) -> Callable[[BaseException | None], object]:
        recorder, steps = self._recorder, self._steps
        if concurrent or not self._hook.acts_for_training_thread() or len(recorder.job_spans) >= len(_state.JOB_SLOTS):
            return functools.partial(self._end_aside, _outbox.begin(f"{name} (async)"))
        if kind == _span.STEP and not steps.job_counts:
            finished = steps.begin_marked_step()
            return lambda error: steps.end_marked_step(finished, whole=error is None)
        if kind == _span.EVALUATE and (evaluation := steps.begin_evaluation()):
            return lambda _: steps.end_evaluation(evaluation)
        if kind == _span.CHECKPOINT and (save := steps.begin_checkpoint()):
            return lambda _: steps.end_checkpoint(save)
        span = recorder.child(name, recorder.now())
        span.named = True
        if recorder.device.on:
            recorder.device.begin(span, recorder.stack[0] if recorder.stack else None)
        # The hook's spans of some kinds give way to the job's, and those on a side stream are hidden. This is neither.
        span.hidden = False
        recorder.add_job_span(span)
        return functools.partial(self._end, span, recorder.root)

    def _end(self, span: Span, root: Span | None, error: BaseException | None) -> None:
        recorder = self._recorder
        if span not in recorder.job_spans:
            self._end_aside(span, error)
            return
        recorder.remove_job_span(span)
        span.end = recorder.now()
        _outbox.note_error(span, error)
        if span.first_event is not None:
            recorder.device.end(span, record=self._hook.acts_for_training_thread())
        # A step that was only guessed at is not sent if a save or an evaluation took its place.
        if root is not None and root is not recorder.root and span.parent == root.id:
            span.parent = 0
        recorder.finish(span)
        self._steps.after_block()

    def _end_aside(self, span: Span, error: BaseException | None) -> None:
        _outbox.note_error(span, error)
        span.end = self._recorder.now()
        self._recorder.queue.append(span)

    def note_figure(self, name: str, value: Any) -> None:
        if not self._reading.on:
            return
        with self._reading:
            name, steps, recorder = str(name)[:_MAX_LENGTH], self._steps, self._recorder
            if name not in self._figures and len(self._figures) >= _MAX_NAMES:
                self._refuse(FIGURE, f"figures have over {_MAX_NAMES} names, so the rest are left out")
                return
            self._figures.add(name)
            step = steps.just_finished()
            span = _outbox.begin(FIGURE, step or recorder.root)
            span.start = span.end = step.end - 1 if step else recorder.now()
            attributes: dict[str, object] = {"steplens.figure.name": name}
            span.attributes = attributes
            try:
                if getattr(value, "is_cuda", False):
                    self._send_later(span, attributes, value)
                    return
                attributes["steplens.figure.value"] = float(value.detach() if hasattr(value, "detach") else value)
            except (TypeError, ValueError, RuntimeError, OverflowError):
                self._refuse(name, f"the figure {name!r} is left out: it is no single number, but a {type(value)}")
                return
            recorder.queue.append(span)

    def _send_later(self, span: Span, attributes: dict[str, object], tensor: Any) -> None:
        device = self._recorder.device
        if self._hook.acts_for_training_thread() and device.usable():
            read = self._steps.work.read_later(tensor)
            device.begin(span, None)
            device.end(span)
            if span.last_event is not None:
                span.only_times, span.once_passed = True, lambda: attributes.update({"steplens.figure.value": read()})
                device.defer(span)
