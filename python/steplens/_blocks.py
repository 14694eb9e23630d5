"""Records the phases and figures that the job names itself.

A block is kept among the job's own spans, and not on the hook's stack, so that the passes within it are still timed.
It does not count as progress, since a job that hangs may be polling in one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import _names, _outbox, _state
from ._core import Core
from ._features import Feature, warn
from ._span import FIGURE, Span

# Names that hold ids must not fill the memory, or the report.
_MAX_NAMES = 256
_MAX_LENGTH = 100
_OTHERS = "other blocks"
# A span with one of these roles would be taken for a step, or for no phase at all.
_NO_PHASE = ("step", "job", "idle")
# A block with one of these roles lies between steps.
_BREAKS = ("checkpoint", "evaluate", "startup")


class OpenBlock:
    __slots__ = ("_close", "_feature")

    def __init__(self, feature: Feature, close: Callable[[BaseException | None], object]) -> None:
        self._feature = feature
        self._close = close

    def end(self, error: BaseException | None) -> None:
        with self._feature:
            self._close(None if isinstance(error, (StopIteration, GeneratorExit)) else error)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)


class Blocks:
    """Records blocks and figures. There is a new one each time that the hook is turned on."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._recorder = core.recorder
        self._steps = core.steps
        # False once the hook has been turned off. Blocks that are still open then are dropped.
        self.on = True
        self._timing = Feature("timing of named blocks")
        self._reading = Feature("recording of figures")
        # For each block's name, the name of its span and its role.
        self._known: dict[str, tuple[str, str]] = {}
        self._figures: set[str] = set()
        self._warned: set[str] = set()

    def begin(self, name: str, concurrent: bool) -> OpenBlock | None:
        if self._timing.on:
            with self._timing:
                close = self._begin(*(self._known.get(name) or self._add_name(name)), concurrent)
                return OpenBlock(self._timing, lambda error: close(error) if self.on else None)
        return None

    def _add_name(self, name: str) -> tuple[str, str]:
        if len(self._known) >= _MAX_NAMES:
            self._warn_once(_OTHERS, f"blocks have over {_MAX_NAMES} names, so the rest are called {_OTHERS!r}")
            return _OTHERS, ""
        shown = name[:_MAX_LENGTH] or _OTHERS
        role = _names.role_of(shown)
        self._known[name] = known = (f"{shown} (block)" if role in _NO_PHASE else shown, role)
        self._recorder.block_names.add(known[0])
        return known

    def _warn_once(self, what: str, why: str) -> None:
        if what not in self._warned and len(self._warned) < _MAX_NAMES:
            self._warned.add(what)
            warn(why)

    def _begin(self, name: str, role: str, concurrent: bool) -> Callable[[BaseException | None], object]:
        recorder, steps = self._recorder, self._steps
        if concurrent or not self._core.acts_for_training_thread() or len(recorder.job_spans) >= len(_state.JOB_SLOTS):
            return functools.partial(self._end_async, _outbox.begin(f"{name} (async)"))
        if role == "data":
            steps.note_data_block()
        span = recorder.child(name, recorder.now())
        span.is_block = True
        if recorder.device.on:
            recorder.device.begin(span, recorder.stack[0] if recorder.stack else None)
        # A block is always sent, even if the job has a span of its kind or it began on a side stream.
        span.hidden = False
        recorder.add_job_span(span)
        return functools.partial(self._end, span, recorder.root, steps.trained_passes if role in _BREAKS else None)

    def _end(self, span: Span, root: Span | None, passes_before: int | None, error: BaseException | None) -> None:
        """passes_before is the count of training passes at its start, if the block is named like a save or the like."""
        recorder = self._recorder
        if span not in recorder.job_spans:
            self._end_async(span, error)
            return
        recorder.remove_job_span(span)
        span.end = recorder.now()
        _outbox.note_error(span, error)
        if span.first_event is not None:
            recorder.device.end(span, record=self._core.acts_for_training_thread())
        # The parent was a tentative step, which is never sent because a save or an evaluation took its place.
        if root is not None and root is not recorder.root and span.parent == root.id:
            span.parent = 0
        # A block called "checkpoint" may be activation checkpointing. It is a save only if nothing trained within it.
        is_break = passes_before == self._steps.trained_passes and not recorder.stack
        if passes_before is not None and not is_break:
            span.name += " (block)"
        recorder.finish(span)
        if is_break:
            self._steps.after_break_block(span)
        self._steps.after_block()

    def _end_async(self, span: Span, error: BaseException | None) -> None:
        _outbox.note_error(span, error)
        span.end = self._recorder.now()
        self._recorder.queue.append(span)

    def note_figure(self, name: str, value: Any) -> None:
        if not self._reading.on:
            return
        with self._reading:
            name = str(name)[:_MAX_LENGTH]
            steps = self._steps
            recorder = self._recorder
            if name not in self._figures and len(self._figures) >= _MAX_NAMES:
                self._warn_once(FIGURE, f"figures have over {_MAX_NAMES} names, so the rest are left out")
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
                self._warn_once(name, f"the figure {name!r} is left out: it is no single number, but a {type(value)}")
                return
            recorder.queue.append(span)

    def _send_later(self, span: Span, attributes: dict[str, object], tensor: Any) -> None:
        device = self._recorder.device
        if self._core.acts_for_training_thread() and device.usable():
            read = self._steps.signals.read_later(tensor)
            device.begin(span, None)
            device.end(span)
            if span.last_event is not None:
                span.needs_device_time = True
                span.on_gpu_done = lambda: attributes.update({"steplens.figure.value": read()})
                device.defer(span)
