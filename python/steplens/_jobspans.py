"""Watches the spans of the job's own OpenTelemetry SDK, as nemo-lens and Megatron make them.

They are only read. A hang is then reported in the job's own words, and the hook leaves out each
kind of span that the job makes itself. What it adds goes under the job's resource, so that
steplens sees one process.

On a GPU they are timed with events too. That time is known only after the job has sent its span,
so it follows on one of ours with the same start and end.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import _names, _settings, _span, _start, _state
from ._span import Span

if TYPE_CHECKING:
    from ._hook import Hook

# Names may hold ids, so the table of those seen needs a bound.
_MAX_NAMES = 1024


class JobSpans:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self.reset()

    def reset(self) -> None:
        self._kinds: dict[str, str] = {}
        self._open: dict[int, tuple[Span, str]] = {}
        # The last resource seen, and whether its spans are stored with ours.
        self._resource: object = None
        self._shared = False
        # A step whose number may be set after it has started.
        self._unnumbered: Any = None
        self._between_steps: Span | None = None

    def attach(self, sdk: Any) -> None:
        with self._hook.part("watching of the job's own spans") as part:
            part.patch(sdk.Span, "start", lambda span, *_, **__: span, self._started)
            part.patch(sdk.Span, "end", self._ending, self._ended)

    def read_iteration(self) -> None:
        step = self._unnumbered
        if step is not None:
            attributes = step.attributes
            for key in _names.ITERATION_KEYS:
                number = attributes.get(key)
                if isinstance(number, int) and 0 <= number < 2**62:
                    self._unnumbered = None
                    self._hook.steps.set_iteration(number)
                    return

    def _started(self, theirs: Any) -> None:
        hook, recorder = self._hook, self._hook.recorder
        if not hook.on_training_thread():
            return
        if theirs.resource is not self._resource:
            self._resource = theirs.resource
            attributes = dict(theirs.resource.attributes)
            self._shared = _start.exporting and _settings.job_exports_here() and hook.share_resource(attributes)
        if not self._shared or len(recorder.job_spans) >= len(_state.JOB_SLOTS) or not recorder.is_mine():
            return
        name, context, now = theirs.name, theirs.get_span_context(), recorder.now()
        kind = self._kinds.get(name)
        if kind is None:
            kind = self._learn(name)
        id = int.from_bytes(context.span_id.to_bytes(8, "big"), "little")
        span = Span(name, now, context.trace_id.to_bytes(16, "big"), id, 0, recorder.iteration)
        span.waits = kind == _names.WAIT
        if kind == _span.STEP:
            self._unnumbered = theirs
            recorder.set_root(None)
            hook.steps.breaks.end_startup(now)
            self._end_between_steps(theirs.start_time)
        if recorder.device.on:
            recorder.device.begin(span, recorder.stack[0] if recorder.stack else None, kind)
            # A span on a side stream is still the job's, and only has no device time.
            span.hidden = False
        self.read_iteration()
        self._open[context.span_id] = (span, kind)
        recorder.add_job_span(span)
        recorder.state.words[_state.PROGRESS] = now

    def _learn(self, name: str) -> str:
        kind = _names.kind_of(name)
        if len(self._kinds) < _MAX_NAMES:
            self._kinds[name] = kind
        if kind not in ("", _names.WAIT):
            self._hook.recorder.duplicates.add(kind)
        if kind == _span.STEP:
            self._hook.steps.leave_counting_to_job()
        return kind

    def _ending(self, theirs: Any, *_: object, **__: object) -> tuple[Any, Span, bool] | None:
        known = self._open.pop(theirs.get_span_context().span_id, None) if self._open else None
        if known is None:
            return None
        (span, kind), recorder = known, self._hook.recorder
        state, now = recorder.state, recorder.now()
        recorder.remove_job_span(span)
        state.words[_state.PROGRESS] = now
        if span.waits and recorder.count_collectives:
            state.words[_state.COLLECTIVES] = recorder.count_collectives()
        if span.first_event is not None:
            recorder.device.end(span, record=self._hook.on_training_thread())
        # A step that an exception ends is still the one to name.
        ends_step = kind == _span.STEP and sys.exc_info()[0] is None
        if kind == _span.STEP:
            self.read_iteration()
            self._unnumbered = None
        if ends_step:
            self._hook.steps.end_job_step(span, now)
        return theirs, span, ends_step

    def _ended(self, ending: tuple[Any, Span, bool]) -> None:
        (theirs, span, ends_step), recorder = ending, self._hook.recorder
        if spool := _start.spool:
            # The job sends its own span elsewhere, and the hook makes none of that kind.
            copy = Span(span.name, theirs.start_time, span.trace, span.id, 0, span.iteration)
            copy.end, copy.attributes = theirs.end_time, {"dl.iteration": span.iteration} if ends_step else None
            spool.job_spans.append(copy)
        if span.last_event is not None:
            # Until the GPU has passed it, it has the job's name, for the report of a stall.
            carrier = recorder.new_root(span.name, theirs.start_time)
            carrier.once_passed = lambda: setattr(carrier, "name", _span.DEVICE_TIME)
            carrier.trace, carrier.parent, carrier.end = span.trace, span.id, theirs.end_time
            carrier.first_event, carrier.last_event = span.first_event, span.last_event
            carrier.last_mark, carrier.only_times = span.last_mark, True
            recorder.device.defer(carrier)
        if ends_step and self._hook.on_training_thread():
            if recorder.device.on:
                self._between_steps = recorder.new_root(_span.BETWEEN_STEPS, theirs.end_time)
                recorder.device.begin(self._between_steps, None)
            self._hook.after_step()

    def _end_between_steps(self, end: int) -> None:
        """Else that time would be the host's, which may only have waited for the GPU, or been hidden by it."""
        span, self._between_steps = self._between_steps, None
        if span:
            self._hook.recorder.device.end_between_steps(span, end)
