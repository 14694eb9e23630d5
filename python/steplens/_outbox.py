"""Passes on the spans that are no phase of the training thread, such as rollouts and Ray's calls. It needs no PyTorch.

Ray and TRL end their workers with a signal, so there a span is written to the launcher's folder the moment that it
ends, and not sent a second later. internal/launch/journal.go reads those files. Each is export requests end to end,
and is locked until its process dies or begins another.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from typing import Any

from . import _otlp, _settings
from ._parts import Part
from ._span import Span

_FILE_BYTES = 1 << 20
# Files that the launcher has yet to read. With more it has stopped, and spans are dropped.
_MAX_UNREAD = 8
# A message can hold a whole prompt.
_MAX_MESSAGE = 300

_EPOCH = time.time_ns() - time.monotonic_ns()


def now() -> int:
    hook = current_hook()
    return int(hook.recorder.now()) if hook else time.monotonic_ns() + _EPOCH


def current_hook() -> Any:
    """The hook of this process, or None until PyTorch has been imported."""
    return getattr(sys.modules.get(f"{__package__}._hook"), "current", None)


def begin(name: str, parent: Span | None = None) -> Span:
    """Ids come from the system, since the job's generators are seeded and must not advance."""
    trace, id = parent.trace if parent else os.urandom(16), int.from_bytes(os.urandom(8), "little")
    return Span(name, now(), trace, id, parent.id if parent else 0, 0)


def note_error(span: Span, error: BaseException | None) -> None:
    if error is not None:
        from ._exits import describe

        described = describe(error)
        span.error = str(described["exception.message"])[:_MAX_MESSAGE] or type(error).__name__
        span.attributes = {**(span.attributes or {}), "error.type": type(error).__name__}


def send(span: Span) -> None:
    """For any thread. It ends the span, unless that has an end."""
    span.end = span.end or now()
    hook = current_hook()
    if _settings.launcher_folder() and not (hook and hook.steps.has_trained):
        journal.write(span)
    elif hook and (hook.recorder.started or hook.recorder.is_mine()):
        hook.recorder.queue.append(span)


class Journal:
    def __init__(self) -> None:
        self._part = Part("writing of spans for the launcher")
        self.reset()

    def reset(self) -> None:
        # A garbage collection may end, and so write its span, within a write.
        self._lock = threading.RLock()
        self._file, self._size = -1, _FILE_BYTES
        self._paths: deque[str] = deque(maxlen=_MAX_UNREAD)
        self.resource = b""

    def write(self, span: Span) -> None:
        with self._lock, self._part:
            if self._part.on and (self._size < _FILE_BYTES or self._begin_file()):
                self.resource = self.resource or _otlp.resource(_settings.resource())
                request = _otlp.request(self.resource, [_otlp.span(span)])
                self._size += len(request)
                if os.write(self._file, request) < len(request):
                    raise OSError("the disk is full")

    def _begin_file(self) -> bool:
        import fcntl

        if len(self._paths) == _MAX_UNREAD and os.path.exists(self._paths[0]):
            return False
        path = f"{_settings.launcher_folder()}/{os.getpid()}-{time.monotonic_ns()}.spans"
        file = os.open(path + ".new", os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.replace(path + ".new", path)
        if self._file >= 0:
            os.close(self._file)
        self._file, self._size = file, 0
        self._paths.append(path)
        return True


class WrittenQueue(deque[Span]):
    """Stands in for the hook's queue, and stays empty."""

    def append(self, span: Span) -> None:
        journal.write(span)


journal = Journal()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=journal.reset)
