"""Begins and sends the spans that are not phases of the training thread, such as rollouts and Ray's calls.

It works on any thread, and in a process that has no PyTorch.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from . import _settings
from ._errors import exception_attributes
from ._journal import journal
from ._span import Span

if TYPE_CHECKING:
    from ._core import Core

# A message can hold a whole prompt.
_MAX_MESSAGE = 300

_EPOCH = time.time_ns() - time.monotonic_ns()

# The hook of this process, or None until PyTorch has been imported.
core: Core | None = None


def now() -> int:
    return core.recorder.now() if core else time.monotonic_ns() + _EPOCH


def begin(name: str, parent: Span | None = None) -> Span:
    # Ids come from the system, since the job's generators are seeded and must not advance.
    trace = parent.trace if parent else os.urandom(16)
    id = int.from_bytes(os.urandom(8), "little")
    return Span(name, now(), trace, id, parent.id if parent else 0, 0)


def note_error(span: Span, error: BaseException | None) -> None:
    if error is not None:
        span.error = str(exception_attributes(error)["exception.message"])[:_MAX_MESSAGE] or type(error).__name__
        span.attributes = {**(span.attributes or {}), "error.type": type(error).__name__}


def send(span: Span) -> None:
    """End the span if it has no end, and pass it on: to the journal, unless this process trains."""
    span.end = span.end or now()
    if _settings.launcher_folder() and not (core and core.steps.has_trained):
        journal.write(span)
    elif core and (core.recorder.started or core.recorder.should_record()):
        core.recorder.queue.append(span)
