"""Keeps the times in which a job does not step: its start-up, its saves and evaluations, and a notebook's idling.

The end of each is known only once something else begins, so its span waits here until then.
"""

from __future__ import annotations

from collections import deque

from ._recorder import Recorder
from ._span import CHECKPOINT, IDLE, STARTUP, Span

# A save is often several files, and gathering the next one takes time.
_MAX_SAVE_GAP_NANOSECONDS = 1_000_000_000


def _name_at(spans: deque[Span], time: int) -> str:
    return next((span.name for span in spans.copy() if span.start <= time < (span.end or time + 1)), "")


class Breaks:
    def __init__(self, recorder: Recorder, began: int) -> None:
        """began is when the process began."""
        self._recorder = recorder
        # The latest breaks, for the sampler, which assigns its samples a step later. An end of 0 means still open.
        self._recent: deque[Span] = deque(maxlen=16)
        # The same for phases that are recognised only afterwards, or whose span is not open throughout.
        self._phases: deque[Span] = deque(maxlen=256)
        self._startup: Span | None = self._begin(STARTUP, began)
        self._save: Span | None = None
        self._idle: Span | None = None

    def _begin(self, name: str, start: int) -> Span:
        span = self._recorder.new_root(name, start)
        self._recent.append(span)
        return span

    def name_at(self, time: int) -> str:
        """The break that the job was in at a recent time, or ""."""
        return _name_at(self._recent, time)

    def phase_at(self, time: int) -> str:
        return _name_at(self._phases, time)

    def note_phase(self, span: Span) -> None:
        self._phases.append(span)

    def note_break(self, span: Span) -> None:
        """Note a save or an evaluation that has begun. It ends the start-up."""
        self._limit_startup(span.start)
        self._recent.append(span)

    def _limit_startup(self, end: int) -> None:
        if self._startup and not self._startup.end:
            self._startup.end = max(end, self._startup.start)

    def restart_startup(self, now: int) -> None:
        """Until it trains, a notebook starts anew with each cell."""
        if self._startup:
            self._startup.start, self._startup.end = now, 0

    def end_startup(self, end: int) -> None:
        """Send the start-up, once the job is known to train."""
        if self._startup:
            self._limit_startup(end)
            self._recorder.queue.append(self._startup)
            self._startup = None

    def add_startup(self, start: int, end: int) -> None:
        """Send the start-up of a later training in this process."""
        span = self._begin(STARTUP, start)
        span.end = end
        self._recorder.queue.append(span)

    def exclude_from_budget(self) -> Span:
        """Have the samples from now until the span's end left out of the budget. The span is not sent."""
        return self._begin(IDLE, self._recorder.now())

    def begin_save(self) -> Span:
        recorder, earlier = self._recorder, self._save
        if earlier and recorder.now() - earlier.end <= max(_MAX_SAVE_GAP_NANOSECONDS, earlier.end - earlier.start):
            self._save = None
            earlier.end = 0
            return recorder.enter(earlier)
        self.end_all()
        span = recorder.open(CHECKPOINT)
        self.note_break(span)
        return span

    def may_be_saving(self) -> bool:
        """Whether nothing has begun since a file was saved."""
        return self._save is not None

    def end_save(self, span: Span) -> None:
        self._recorder.close(span, send=False)
        self._save = span

    def begin_idle(self) -> None:
        if not self._idle:
            self.end_all()
            self._idle = self._begin(IDLE, self._recorder.now())

    def end_all(self) -> None:
        """End and send the save or the idle time, because something else begins."""
        if self._idle:
            self._idle.end = self._recorder.now()
        for span in (self._save, self._idle):
            if span and span.last_event is not None:
                self._recorder.device.defer(span)
            elif span and not span.hidden:
                self._recorder.queue.append(span)
        self._save = self._idle = None
