"""Times spans on the GPU with pairs of CUDA events, and never waits for one.

The host runs ahead of the GPU, so a span that has ended waits here until its last event has
happened. The training thread looks at the start of each step. Nothing touches CUDA until the job
has run a backward pass on it, or while a CUDA graph is being captured, which a query would break.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ._parts import Part
from ._span import Span

# Several steps of a large sharded model. Past it, spans go out without device time.
MAX_PENDING = 8192


class DeviceClock:
    def __init__(self, emit: Callable[[Span], None]) -> None:
        self.on = False
        self._emit = emit
        self._part = Part("GPU timing")
        self._cuda: Any = None
        self._index = 0
        self._pending: deque[Span] = deque()
        self._spare: list[Any] = []
        self._stream: Any = None
        self._total_memory = 0
        self._capturing = False
        # Held by the hook's other threads while they query events, so that no capture begins meanwhile.
        self._query_lock = threading.Lock()

    def use(self, cuda: Any, index: int) -> bool:
        """Time on this GPU, which the job has initialized. Only the first call counts, and returns True."""
        if self._cuda is not None:
            return False
        self._cuda, self._index, self.on = cuda, index, True
        return True

    def begin_capture(self) -> None:
        # Bounded: the watchdog may itself be stuck in the driver.
        locked = self._query_lock.acquire(timeout=1)
        self._capturing = True
        if locked:
            self._query_lock.release()

    def end_capture(self) -> None:
        self._capturing = False

    def begin(self, span: Span, outermost: Span | None) -> None:
        try:
            if self.usable():
                stream = self._cuda.current_stream(self._index)
                if outermost is not None and outermost.stream is not None and stream != outermost.stream:
                    # Work on a side stream overlaps the phase. What it costs shows where the phase waits for it.
                    span.hidden = True
                else:
                    span.stream = stream
                    span.first_event = self._record(stream)
        except Exception as error:
            self._fail(error)

    def end(self, span: Span) -> None:
        try:
            if self.usable():
                span.last_event = self._record(span.stream)
        except Exception as error:
            self._fail(error)

    def defer(self, span: Span) -> None:
        """Emit the span once the GPU has passed it."""
        pending = self._pending
        pending.append(span)
        if len(pending) > MAX_PENDING or not self.on:
            self.collect()
            while len(pending) > (MAX_PENDING // 2 if self.on else 0):
                self._emit_untimed()

    def collect(self) -> None:
        """Emit the spans that the GPU has passed."""
        pending = self._pending
        try:
            if not pending or not self.usable():
                return
            while pending and pending[0].last_event.query():
                span = pending[0]
                span.device_seconds = span.first_event.elapsed_time(span.last_event) / 1000
                self._spare += (span.first_event, span.last_event)
                span.first_event = span.last_event = None
                if span.once_passed:
                    span.once_passed()
                self._emit(pending.popleft())
        except Exception as error:
            self._fail(error)

    def drain(self) -> None:
        """Emit every span, with device time if it is known by now."""
        self.collect()
        while self._pending:
            self._emit_untimed()

    def position(self, open_spans: list[Span]) -> Span | None:
        """The innermost span that the GPU has begun and not finished. For the watchdog, in a stall."""
        if not self.on:
            return None
        with self._query_lock:
            if self._capturing:
                return None
            # In the order in which they end, so the first match is the innermost.
            spans = [*self._pending.copy(), *reversed(open_spans)]
            with self._part, self._cuda.device(self._index):
                for span in spans:
                    first, last = span.first_event, span.last_event
                    if first is not None and first.query() and (last is None or not last.query()):
                        return span
        return None

    def is_busy(self) -> bool:
        """Whether the training stream still has work, so that the host loses nothing. For the sampler."""
        if not self.on or self._stream is None:
            return False
        with self._query_lock:
            if not self._capturing:
                with self._part, self._cuda.device(self._index):
                    return not self._stream.query()
        return False

    def memory(self) -> tuple[int, int]:
        """The bytes that tensors hold, and those that were free at the peak. The allocator knows both."""
        self._total_memory = self._total_memory or self._cuda.get_device_properties(self._index).total_memory
        allocated = self._cuda.memory_stats_as_nested_dict(self._index)["allocated_bytes"]["all"]
        return allocated["current"], max(self._total_memory - allocated["peak"], 0)

    def usable(self) -> bool:
        return self.on and not self._capturing and not self._cuda.is_current_stream_capturing()

    def _record(self, stream: Any) -> Any:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(stream)
        self._stream = stream
        return event

    def _emit_untimed(self) -> None:
        span = self._pending.popleft()
        span.first_event = span.last_event = None
        self._emit(span)

    def _fail(self, error: Exception) -> None:
        self.on = False
        self._part.fail(error)
        self.drain()
