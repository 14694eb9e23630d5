"""Watches the spans of the job's own OpenTelemetry SDK, as nemo-lens and Megatron make them.

They are only read. A hang is then reported in the job's own words, and the hook leaves out each
kind of span that the job makes itself. What it adds goes under the job's resource, so that
steplens sees one process.

On a GPU they are timed with events too. That time is known only after the job has sent its span,
so it follows on one of ours with the same start and end.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from . import _names, _sender, _settings, _span, _spool, _state
from ._core import Core
from ._span import Span

# Names may hold ids, so the table of those seen needs a bound.
_MAX_NAMES = 1024


class JobSpans:
    def __init__(
        self, core: Core, share_resource: Callable[[dict[str, object]], bool], after_step: Callable[[], None]
    ) -> None:
        """share_resource gets the job's resource, and returns whether the hook will send under it."""
        self._core = core
        self._share_resource = share_resource
        self._after_step = after_step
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
        with self._core.feature("watching of the job's own spans") as feature:
            feature.patch(sdk.Span, "start", lambda span, *_, **__: span, self._started)
            feature.patch(sdk.Span, "end", self._ending, self._ended)

    def read_iteration(self) -> None:
        step = self._unnumbered
        if step is not None:
            attributes = step.attributes
            for key in _names.ITERATION_KEYS:
                number = attributes.get(key)
                if isinstance(number, int) and 0 <= number < 2**62:
                    self._unnumbered = None
                    self._core.steps.set_iteration(number)
                    return

    def _started(self, sdk_span: Any) -> None:
        core, recorder = self._core, self._core.recorder
        if not core.on_training_thread():
            return
        if sdk_span.resource is not self._resource:
            self._resource = sdk_span.resource
            attributes = dict(sdk_span.resource.attributes)
            self._shared = _sender.exporting and _settings.job_exports_here() and self._share_resource(attributes)
        if not self._shared or len(recorder.job_spans) >= len(_state.JOB_SLOTS) or not recorder.should_record():
            return
        name = sdk_span.name
        context = sdk_span.get_span_context()
        now = recorder.now()
        kind = self._kinds.get(name)
        if kind is None:
            kind = self._add_name(name)
        id = int.from_bytes(context.span_id.to_bytes(8, "big"), "little")
        span = Span(name, now, context.trace_id.to_bytes(16, "big"), id, 0, recorder.iteration)
        span.is_wait = kind == _names.WAIT
        if kind == _span.STEP:
            self._unnumbered = sdk_span
            recorder.set_root(None)
            core.steps.breaks.end_startup(now)
            self._end_between_steps(sdk_span.start_time)
        if recorder.device.on:
            recorder.device.begin(span, recorder.stack[0] if recorder.stack else None, kind)
            # A span on a side stream is still the job's, and only has no device time.
            span.hidden = False
        self.read_iteration()
        self._open[context.span_id] = (span, kind)
        recorder.add_job_span(span)
        recorder.state.words[_state.PROGRESS] = now

    def _add_name(self, name: str) -> str:
        kind = _names.kind_of(name)
        if len(self._kinds) < _MAX_NAMES:
            self._kinds[name] = kind
        if kind not in ("", _names.WAIT):
            self._core.recorder.replaced_names.add(kind)
        if kind == _span.STEP:
            self._core.steps.use_job_steps()
        return kind

    def _ending(self, sdk_span: Any, *_: object, **__: object) -> tuple[Any, Span, bool] | None:
        known = self._open.pop(sdk_span.get_span_context().span_id, None) if self._open else None
        if known is None:
            return None
        (span, kind), recorder = known, self._core.recorder
        state = recorder.state
        now = recorder.now()
        recorder.remove_job_span(span)
        state.words[_state.PROGRESS] = now
        if span.is_wait and recorder.count_collectives:
            state.words[_state.COLLECTIVES] = recorder.count_collectives()
        if span.first_event is not None:
            recorder.device.end(span, record=self._core.on_training_thread())
        # A step that ends in an exception stays the current one, so that the crash is reported in it.
        ends_step = kind == _span.STEP and sys.exc_info()[0] is None
        if kind == _span.STEP:
            self.read_iteration()
            self._unnumbered = None
        if ends_step:
            self._core.steps.end_job_step(span, now)
        return sdk_span, span, ends_step

    def _ended(self, ending: tuple[Any, Span, bool]) -> None:
        (sdk_span, span, ends_step), recorder = ending, self._core.recorder
        if spool := _spool.current:
            # The job sends its own span elsewhere, and the hook makes none of that kind.
            copy = Span(span.name, sdk_span.start_time, span.trace, span.id, 0, span.iteration)
            copy.end = sdk_span.end_time
            copy.attributes = {"dl.iteration": span.iteration} if ends_step else None
            spool.job_spans.append(copy)
        if span.last_event is not None:
            # It carries the device time. Until the GPU has passed it, it has the job's name, for reports of stalls.
            carrier = recorder.new_root(span.name, sdk_span.start_time)
            carrier.on_gpu_done = lambda: setattr(carrier, "name", _span.DEVICE_TIME)
            carrier.trace = span.trace
            carrier.parent = span.id
            carrier.end = sdk_span.end_time
            carrier.first_event, carrier.last_event = span.first_event, span.last_event
            carrier.last_event_number = span.last_event_number
            carrier.needs_device_time = True
            recorder.device.defer(carrier)
        if ends_step and self._core.on_training_thread():
            if recorder.device.on:
                self._between_steps = recorder.new_root(_span.BETWEEN_STEPS, sdk_span.end_time)
                recorder.device.begin(self._between_steps, None)
            self._after_step()

    def _end_between_steps(self, end: int) -> None:
        """Give the time between two steps as the GPU had it. The host may only have waited, or run ahead."""
        span, self._between_steps = self._between_steps, None
        if span:
            self._core.recorder.device.end_between_steps(span, end)
