"""Watches the spans of the job's own OpenTelemetry SDK, as nemo-lens and Megatron make them.

They are only read. A hang is then reported in the job's own words, and the hook leaves out each
kind of span that the job makes itself. What it adds goes under the job's resource, so that
steplens sees one process.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from . import _names, _settings, _span, _state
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

    def attach(self, sdk: Any) -> None:
        with self._hook.part("watching of the job's own spans") as part:
            part.patch(sdk.Span, "start", lambda span, *_, **__: span, self._started)
            part.patch(sdk.Span, "end", self._ending)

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
            self._shared = _settings.job_exports_here() and hook.share_resource(attributes)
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
        self.read_iteration()
        self._open[context.span_id] = (span, kind)
        recorder.state.show(_state.JOB_SLOTS[len(recorder.job_spans)], span)
        recorder.job_spans.append(span)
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

    def _ending(self, theirs: Any, *_: object, **__: object) -> None:
        known = self._open.pop(theirs.get_span_context().span_id, None) if self._open else None
        if known is None:
            return
        (span, kind), recorder = known, self._hook.recorder
        spans, state, now = recorder.job_spans, recorder.state, recorder.now()
        # They need not end in order.
        place = spans.index(span)
        del spans[place]
        for i in range(place, len(spans)):
            state.show(_state.JOB_SLOTS[i], spans[i])
        state.clear(_state.JOB_SLOTS[len(spans)])
        state.words[_state.PROGRESS] = now
        if span.waits and recorder.count_collectives:
            state.words[_state.COLLECTIVES] = recorder.count_collectives()
        if kind == _span.STEP:
            self.read_iteration()
            self._unnumbered = None
            # A step that an exception ends is still the one to name.
            if sys.exc_info()[0] is None:
                self._hook.steps.end_job_step(span, now)
