"""Keeps the open spans of the training thread, and queues them as they end.

This is the hot path: it reads the clock, writes a few words and appends to a queue.
The watchdog thread does the encoding and sending.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable
from threading import get_ident, get_native_id, main_thread

from . import _settings, _state
from ._device import DeviceClock
from ._journal import JournalQueue
from ._span import Span
from ._state import COLLECTIVES, PROGRESS, State

# Over a minute of the busiest job's spans, and some 20 MB. Past it the oldest go.
_MAX_QUEUED = 100_000
_MAX_EVENTS = 256
# Trace samplers use the end of a trace id as a random number. Multiplying a count by this odd number
# spreads it evenly, and gives no id twice.
_SCATTER = 0x9E3779B97F4A7C15


class Recorder:
    """Used by the training thread, or by autograd's while that one waits. The watchdog only reads."""

    def __init__(self, start: Callable[[], bool], clock: Callable[[], int] = time.monotonic_ns) -> None:
        """start is called before the first span, so that processes which only import torch pay nothing.

        It returns whether this process is to be recorded.
        """
        self._start = start
        self._clock = clock
        self.reset()
        self.training_thread = main_thread().ident or 0

    def reset(self) -> None:
        """Drop all state. No thread is the training thread afterwards."""
        self.training_thread = self.native_training_thread = 0
        self.started = False
        self.state = State()
        self.stack: list[Span] = []
        # The step or evaluation that outermost phases belong to.
        self.root: Span | None = None
        # Spans that may yet turn out to be part of an evaluation, while that is undecided.
        self.held: list[Span] | None = None
        will_be_killed = _settings.is_rays_worker() and _settings.launcher_folder()
        self.queue: deque[Span] = JournalQueue() if will_be_killed else deque(maxlen=_MAX_QUEUED)
        # Encoded log events.
        self.events: deque[bytes] = deque(maxlen=_MAX_EVENTS)
        # Set during an evaluation whose ends a framework gives. Its passes show progress, and are not sent.
        self.discarding = False
        # When a garbage collection that is under way began, or 0.
        self.collecting_since = 0
        self.device = DeviceClock(self.queue.append)
        self.iteration = 0
        self.count_collectives: Callable[[], int] | None = None
        # The open spans of the job's own SDK, and its open blocks.
        self.job_spans: list[Span] = []
        # The names of the hook's spans that are hidden, because the job has spans of its own for the same thing.
        self.replaced_names: set[str] = set()
        self.block_names: set[str] = set()
        # Lengths come from the monotonic clock, so a step in the wall clock cannot bend them.
        self._epoch = time.time_ns() - self._clock()
        # From the system, since the job's generators are seeded and must not advance.
        self._salt = os.urandom(8)
        self._last_id = int.from_bytes(os.urandom(7), "little")

    def now(self) -> int:
        return self._clock() + self._epoch

    def should_record(self) -> bool:
        """Whether the caller is the training thread of a process that is recorded. The first call starts the hook."""
        return get_ident() == self.training_thread and (self.started or self._start())

    def set_training_thread(self) -> None:
        """Make the caller the training thread."""
        self.training_thread = get_ident()
        self.native_training_thread = get_native_id()
        self.state.words[_state.TRAINING_THREAD] = self.training_thread

    def new_root(self, name: str, start: int) -> Span:
        """Make a span that begins a trace."""
        self._last_id = id = self._last_id + 1
        span = Span(name, start, self._salt + (id * _SCATTER % 2**64).to_bytes(8, "big"), id, 0, self.iteration)
        span.hidden = name in self.replaced_names
        return span

    def set_root(self, span: Span | None) -> None:
        self.root = span
        if span is None:
            self.state.clear_slot(_state.ROOT_SLOT)
        else:
            self.state.write_slot(_state.ROOT_SLOT, span)

    def child(self, name: str, start: int) -> Span:
        """Make a span inside the innermost open one."""
        stack, job_spans = self.stack, self.job_spans
        parent = stack[-1] if stack else self.root
        if job_spans and (parent is None or parent.hidden or job_spans[-1].start > parent.start):
            parent = job_spans[-1]
        if parent is None or (parent.hidden and not stack):
            return self.new_root(name, start)
        self._last_id = id = self._last_id + 1
        span = Span(name, start, parent.trace, id, parent.parent if parent.hidden else parent.id, self.iteration)
        span.hidden = name in self.replaced_names or (parent.is_wait and not parent.hidden)
        return span

    def open(self, name: str, on_device: bool = True) -> Span:
        span = self.child(name, self._clock() + self._epoch)
        if on_device and self.device.on and not span.hidden:
            self.device.begin(span, self.stack[0] if self.stack else None)
        return self.enter(span)

    def enter(self, span: Span) -> Span:
        """Make a span the innermost open one."""
        stack, state = self.stack, self.state
        stack.append(span)
        if not span.hidden and len(stack) in _state.PHASE_SLOTS:
            state.write_slot(len(stack), span)
        state.words[PROGRESS] = self._clock() + self._epoch
        return span

    def close(self, span: Span, send: bool = True) -> None:
        """End a span, and any that an exception left open inside it."""
        stack, state = self.stack, self.state
        if span not in stack:
            return
        now = self._clock() + self._epoch
        while True:
            if len(stack) in _state.PHASE_SLOTS:
                state.clear_slot(len(stack))
            top = stack.pop()
            top.end = now
            if top.first_event is not None:
                self.device.end(top)
            if send or top is not span:
                self.finish(top)
            if top is span:
                break
        state.words[PROGRESS] = now
        if span.is_wait and self.count_collectives:
            state.words[COLLECTIVES] = self.count_collectives()

    def add_job_span(self, span: Span) -> None:
        self.state.write_slot(_state.JOB_SLOTS[len(self.job_spans)], span)
        self.job_spans.append(span)

    def remove_job_span(self, span: Span) -> None:
        """The job's spans may end in any order."""
        spans, state = self.job_spans, self.state
        place = spans.index(span)
        del spans[place]
        for i in range(place, len(spans)):
            state.write_slot(_state.JOB_SLOTS[i], spans[i])
        state.clear_slot(_state.JOB_SLOTS[len(spans)])

    def detach_open_blocks(self) -> None:
        """Take the blocks that are still open at a step's end out of the steps, whose own time they would hide."""
        for span in [span for span in self.job_spans if span.is_block]:
            self.remove_job_span(span)
            self.device.end(span, record=False)
            span.name = f"{span.name} (across steps)"
            span.first_event = None
            span.parent = 0

    def finish(self, span: Span) -> None:
        """Pass on a span that has ended."""
        if span.hidden or (self.discarding and not span.is_block):
            return
        if self.held is not None:
            self.held.append(span)
        elif span.last_event is None:
            self.queue.append(span)
        else:
            self.device.defer(span)

    def release(self) -> None:
        """Pass on the held spans, and stop holding new ones."""
        held, self.held = self.held, None
        for span in held or ():
            self.finish(span)

    def open_spans(self) -> list[Span]:
        """The open spans that are not hidden, outermost first."""
        spans = [span for span in (*self.job_spans, *self.stack) if not span.hidden]
        if root := self.root:
            spans.append(root)
        return sorted(spans, key=lambda span: span.start)
