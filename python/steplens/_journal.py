"""Writes each span to a file in the launcher's folder the moment that it ends.

Ray and TRL end their workers with a signal, which would lose the spans that were waiting to be sent.
internal/launch/journal.go reads the files. Each holds export requests end to end, and is locked until
its process dies or begins another.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque

from . import _otlp, _settings
from ._features import Feature
from ._span import Span

_FILE_BYTES = 1 << 20
# Files that the launcher has yet to read. With more it has stopped, and spans are dropped.
_MAX_UNREAD = 8


class Journal:
    def __init__(self) -> None:
        self._feature = Feature("writing of spans for the launcher")
        self.reset()

    def reset(self) -> None:
        # Reentrant, because a garbage collection within a write may write a span of its own.
        self._lock = threading.RLock()
        self._file = -1
        self._size = _FILE_BYTES
        self._paths: deque[str] = deque(maxlen=_MAX_UNREAD)
        self.resource = b""

    def write(self, span: Span) -> None:
        with self._lock, self._feature:
            if self._feature.on and (self._size < _FILE_BYTES or self._begin_file()):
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
        self._file = file
        self._size = 0
        self._paths.append(path)
        return True


class JournalQueue(deque[Span]):
    """Replaces the recorder's queue. It writes each span to the journal, and stays empty."""

    def append(self, span: Span) -> None:
        journal.write(span)


journal = Journal()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=journal.reset)
