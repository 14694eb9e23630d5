"""Times spans on the GPU with pairs of CUDA events, and never waits for one.

The host runs ahead of the GPU, so a span that has ended waits here until its last event has
happened. The training thread checks for that at the start of each step. Nothing touches CUDA until the job
has run a backward pass on it, or while a CUDA graph is being captured, which a query would break.

The events also say where the GPU is: between the last that has happened and the next. The sampler
asks that, and whether the stream is empty, which gives the share of each phase in which it idled.
"""

from __future__ import annotations

import bisect
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._features import Feature
from ._span import BACKWARD, BETWEEN_STEPS, FORWARD, GRAPH_REPLAY, OPTIMIZER, STEP, Span

# The spans of several steps of a large sharded model. Beyond it, spans are sent without their device time.
MAX_PENDING = 8192
_TRAINING = (STEP, FORWARD, BACKWARD, OPTIMIZER, GRAPH_REPLAY)


class RecordedEvent(NamedTuple):
    """An event, with the phase that the GPU is in once it has passed that. A step's own time is ""."""

    number: int
    event: Any
    phase: str


class Memory(NamedTuple):
    """Bytes as the allocator counts them. free is what was left at the peak, and retries is a running total."""

    used: int
    peak: int
    free: int
    retries: int


class DeviceClock:
    def __init__(self, emit: Callable[[Span], None]) -> None:
        self.on = False
        self._emit = emit
        self._feature = Feature("GPU timing")
        self._cuda: Any = None
        self._index = 0
        self._pending: deque[Span] = deque()
        self._spare: list[Any] = []
        # The stream of the last event, and that of the last pass.
        self._stream: Any = None
        self._training_stream: Any = None
        # The phases that have a first event and no last.
        self._open: list[Span] = []
        # The events that may not have happened yet, and the phase that the GPU was in before the first of them.
        self._recorded: deque[RecordedEvent] = deque(maxlen=2 * MAX_PENDING)
        self._last_number = 0
        self._phase_before = ""
        self._total_memory = 0
        self._capturing = False
        # Held by the hook's other threads while they query events, so that no capture begins meanwhile.
        self._query_lock = threading.Lock()

    def use(self, cuda: Any, index: int) -> bool:
        """Time on this GPU, which the job has initialized. Only the first call counts, and returns True."""
        if self._cuda is not None:
            return False
        self._cuda = cuda
        self._index = index
        self.on = True
        return True

    def begin_capture(self) -> None:
        # The wait is bounded, because the watchdog may be stuck in the driver with the lock.
        locked = self._query_lock.acquire(timeout=1)
        self._capturing = True
        if locked:
            self._query_lock.release()

    def end_capture(self) -> None:
        self._capturing = False

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[bool]:
        """A context that says whether events may be queried, and in which no capture can begin."""
        # The wait is bounded, because another thread may be stuck in the driver with the lock.
        if not self._query_lock.acquire(timeout=1):
            yield False
            return
        try:
            yield not self._capturing
        finally:
            self._query_lock.release()

    def index(self) -> int:
        return self._index

    def begin(self, span: Span, outermost: Span | None, kind: str = "") -> None:
        """Record a span's first event. For one of the job's own spans, kind names the hook's span that it replaces."""
        try:
            if self.usable():
                stream = self._cuda.current_stream(self._index)
                if outermost is not None and outermost.stream is not None and stream != outermost.stream:
                    # Work on a side stream overlaps the phase. What it costs shows where the phase waits for it.
                    span.hidden = True
                    return
                if (kind or span.name) in _TRAINING or self._training_stream is None:
                    self._training_stream = stream
                # A fetch on a side stream is timed on the training stream: only a delay there is a cost.
                span.stream = self._training_stream
                if span.name != STEP:
                    self._open.append(span)
                span.first_event = self._record(span.stream)
        except Exception as error:
            self._fail(error)

    def resume(self, span: Span) -> None:
        """Go on with a span that has ended. It will get a later last event."""
        try:
            if self.usable():
                self._open.append(span)
                self._record(span.stream)
        except Exception as error:
            self._fail(error)

    def end(self, span: Span, record: bool = True) -> None:
        try:
            if span in self._open:
                self._open.remove(span)
            if record and self.usable():
                span.last_event = self._record(span.stream)
                span.last_event_number = self._last_number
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

    def end_between_steps(self, span: Span, end: int) -> None:
        """End a span that is sent only to give the GPU's time from a step to whatever follows it."""
        self.end(span, record=span.first_event is not None)
        span.name = BETWEEN_STEPS
        span.end = end
        span.needs_device_time = True
        if span.last_event is not None:
            self.defer(span)

    def collect(self) -> None:
        """Emit the spans that the GPU has passed."""
        pending = self._pending
        try:
            if not pending or not self.usable():
                return
            while pending and pending[0].last_event.query():
                span = pending[0]
                span.device_seconds = span.first_event.elapsed_time(span.last_event) / 1000
                while self._recorded and self._recorded[0].number <= span.last_event_number:
                    self._phase_before = self._recorded.popleft().phase
                self._spare += (span.first_event, span.last_event)
                span.first_event = span.last_event = None
                if span.on_gpu_done:
                    span.on_gpu_done()
                self._emit(pending.popleft())
        except Exception as error:
            self._fail(error)

    def wait(self, seconds: float) -> None:
        """Give the GPU that long at most to pass the spans that have ended."""
        deadline = time.monotonic() + seconds
        while self._pending and self.usable() and time.monotonic() < deadline:
            time.sleep(0.002)
            self.collect()

    def drain(self) -> None:
        """Emit every span, with device time if it is known by now."""
        self.collect()
        while self._pending:
            self._emit_untimed()

    def running_span(self, open_spans: list[Span]) -> Span | None:
        """The innermost span that the GPU has begun and not finished. For the watchdog, in a stall."""
        if not self.on:
            return None
        with self.outside_capture() as is_outside:
            if not is_outside:
                return None
            # In the order in which they end, so the first match is the innermost.
            spans = [*self._pending.copy(), *reversed(open_spans)]
            with self._feature, self.selected():
                for span in spans:
                    first, last = span.first_event, span.last_event
                    if first is not None and first.query() and (last is None or not last.query()):
                        return span
        return None

    def sample(self) -> tuple[str, bool] | None:
        """For the sampler: the phase that the GPU is in and whether it has work there, or None if that is unknown."""
        if not self.on or self._stream is None or not self._feature.on:
            return None
        with self._query_lock:
            if not self._capturing:
                with self._feature, self.selected():
                    busy = not self._stream.query()
                    before = self._phase_before
                    recorded = self._recorded.copy()
                    passed = (
                        bisect.bisect(recorded, False, key=lambda each: not each.event.query())
                        if busy
                        else len(recorded)
                    )
                    return recorded[passed - 1].phase if passed else before, busy
        return None

    def memory(self) -> Memory:
        self._total_memory = self._total_memory or self._cuda.get_device_properties(self._index).total_memory
        stats = self._cuda.memory_stats_as_nested_dict(self._index)
        allocated = stats["allocated_bytes"]["all"]
        free = max(self._total_memory - allocated["peak"], 0)
        return Memory(allocated["current"], allocated["peak"], free, stats["num_alloc_retries"])

    def selected(self) -> Any:
        """A context in which the job's GPU is the current one, so that no other is initialized."""
        return self._cuda.device(self._index)

    def usable(self) -> bool:
        return self.on and not self._capturing and not self._cuda.is_current_stream_capturing()

    def _record(self, stream: Any) -> Any:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(stream)
        self._stream = stream
        self._last_number = self._last_number + 1
        self._recorded.append(RecordedEvent(self._last_number, event, self._open[-1].name if self._open else ""))
        return event

    def _emit_untimed(self) -> None:
        span = self._pending.popleft()
        span.first_event = span.last_event = None
        if not span.needs_device_time:
            self._emit(span)

    def _fail(self, error: Exception) -> None:
        self.on = False
        self._feature.fail(error)
        self.drain()
