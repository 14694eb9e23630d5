"""A thread that sends the spans that have ended, and reports those that stay open."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from . import _machine, _otlp, _sender, _settings, _spool, _state
from ._features import Feature
from ._recorder import Recorder

# A killed process loses this much, and a server gets a request from each rank this often.
_TICK_SECONDS = 1.0
_SEND_SECONDS = 5.0
# The longest that the hook delays a process's exit. A launcher may be busy but is always there, so it gets longer.
_FLUSH_SECONDS = 10.0 if _settings.launcher_folder() else 3.0
# About 100 kB, and a few milliseconds with the GIL.
_SPANS_PER_REQUEST = 1024


class Inspector(Protocol):
    """What the watchdog asks of the rest of the hook, from its own thread."""

    def before_stall_report(self) -> None: ...

    def open_span_attributes(self) -> dict[str, object]:
        """The attributes that every report of an open span has."""

    def stall_attributes(self) -> dict[str, object]:
        """The attributes that the innermost span also has in a stall."""


class Watchdog:
    def __init__(self, recorder: Recorder, resource: dict[str, object], inspector: Inspector) -> None:
        self.set_resource(resource)
        self._recorder = recorder
        self._inspector = inspector
        self._sender = _sender.Sender()
        self._sending = threading.Lock()
        self._stopped = threading.Event()
        self._stall_nanoseconds = int(_settings.stall_seconds() * 1e9)
        self._reported_at = 0
        self._reported_progress = 0
        self._reporting = Feature("reporting of hangs")

    def set_resource(self, resource: dict[str, object]) -> None:
        self._attributes = resource
        self.resource = _otlp.resource(resource)

    def start(self, on_waking: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(on_waking,), name="steplens", daemon=True).start()

    def flush(self, event: bytes, stop: bool) -> None:
        """Send what is queued and then the event, from the caller's thread."""
        if stop:
            self._stopped.set()
        if self._sending.acquire(timeout=_FLUSH_SECONDS / 2):
            try:
                self._encode_queued()
                self._add_events([event])
                self._sender.send(_FLUSH_SECONDS / 2, urgent=True, last_chance=stop)
            finally:
                self._sending.release()

    def encode_queued(self) -> None:
        """Move what is queued to the recording and the backlog, from the caller's thread. It sends nothing."""
        if self._sending.acquire(timeout=_SEND_SECONDS + 1):
            try:
                self._encode_queued()
            finally:
                self._sending.release()

    def add_to_recording(self, events: list[bytes]) -> None:
        if spool := _spool.current:
            spool.add("logs", self._attributes, events)

    def _add_events(self, events: list[bytes]) -> None:
        self.add_to_recording(events)
        if _sender.exporting:
            self._sender.add("logs", _otlp.request(self.resource, events))

    def _run(self, on_waking: Callable[[], None]) -> None:
        with Feature("sending"):
            _machine.block_signals()
            dumps_stacks = False
            with Feature("reading of stacks while the GIL is held"):
                dumps_stacks = self._register_stack_dump()
            words = self._recorder.state.words
            while True:
                words[_state.HEARTBEAT] = self._recorder.now()
                if dumps_stacks:
                    still_ours = signal.getsignal(signal.SIGURG) == signal.SIG_DFL
                    words[_state.STACK_THREAD] = threading.get_native_id() if still_ours else 0
                if self._stopped.wait(min(_TICK_SECONDS, self._stall_nanoseconds / 4e9)):
                    return
                on_waking()
                # A little before the stall is reported, so that the launcher has both by then.
                if (
                    words[_state.PROGRESS]
                    and self._recorder.now() - words[_state.PROGRESS] >= self._stall_nanoseconds * 0.7
                ):
                    self._inspector.before_stall_report()
                with self._sending:
                    # If a recording ended while this waited for the lock, the queue is the next recording's.
                    if self._stopped.is_set():
                        return
                    self._encode_queued()
                    if self._reporting.on:
                        with self._reporting:
                            self._report_open_spans()
                    self._sender.send(_SEND_SECONDS)
                    words[_state.REPORTED] = self._reported_progress

    def _register_stack_dump(self) -> bool:
        """Have SIGURG write the stacks to a file for the launcher, and return whether that could be arranged."""
        # When native code holds the GIL this thread cannot run, but a C signal handler on it can.
        # SIGURG does nothing by default, and the launcher aims it at this thread alone.
        prefix = self._recorder.state.prefix
        if not prefix or sys.platform != "linux" or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
            return False
        stacks = os.open(prefix + ".stacks", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(signal.SIGURG, stacks, all_threads=True, chain=True)
        return True

    def _encode_queued(self) -> None:
        queue = self._recorder.queue
        left = len(queue)
        while True:
            spans = [queue.popleft() for _ in range(min(left, _SPANS_PER_REQUEST))]
            if spool := _spool.current:
                spool.add_spans(self._attributes, spans)
            if spans and _sender.exporting:
                self._sender.add("traces", _otlp.request(self.resource, map(_otlp.span, spans)))
            left -= len(spans)
            if not left:
                break
        if events := self._recorder.events:
            self._add_events([events.popleft() for _ in range(len(events))])

    def _report_open_spans(self) -> None:
        recorder = self._recorder
        now = recorder.now()
        progress = recorder.state.words[_state.PROGRESS]
        stalled = now - progress >= self._stall_nanoseconds
        newly_stalled = stalled and progress != self._reported_progress
        if now - self._reported_at < self._stall_nanoseconds and not newly_stalled:
            return
        open_spans = recorder.open_spans()
        spans = [span for span in open_spans if now - span.start >= self._stall_nanoseconds]
        if not spans:
            return
        # A step becomes old enough to report just before the span that is stuck in it. If a report
        # of the step alone were the last, the rank would seem to be in no phase.
        stalling = now - progress >= self._stall_nanoseconds / 2
        if stalling:
            spans = open_spans
        self._reported_at = now
        shared: dict[str, object] = {
            **self._inspector.open_span_attributes(),
            "steplens.idle_seconds": (now - progress) / 1e9,
        }
        if recorder.state.words[_state.ITERATION] >= 0:
            shared["dl.iteration"] = recorder.iteration
        innermost: dict[str, object] = {}
        if stalled:
            self._reported_progress = progress
        if stalling:
            innermost = self._inspector.stall_attributes()
            if on_device := recorder.device.running_span(open_spans):
                innermost["steplens.device.span.name"] = on_device.name
                innermost["steplens.device.behind"] = bool(on_device.end)
        events = []
        for span in spans:
            own = {"steplens.span.name": span.name, "steplens.span.start_unix_nano": span.start}
            attributes = {**own, **shared, **(innermost if span is spans[-1] else {})}
            events.append(_otlp.event("steplens.span.open", now, attributes, span))
        self._add_events(events)
