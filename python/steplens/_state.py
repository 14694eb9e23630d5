"""A page of memory, shared with the launcher through a file, that says where this process is.

The launcher reads it without the GIL, and after the process has died. internal/launch/state.go
reads this layout, and both ship in one binary. A process PID keeps these in the launcher's folder:

    PID.state     little-endian 64-bit words, named below, then a slot for each open span;
                  locked for as long as the process lives
    PID.dumps     the paths at which PyTorch may write its flight recorder's dump, one to a line
    PID.flight    such a dump, of a stall
    PID.gpu       the UUID of the GPU that it trains on
    PID.profile   the trace of --profile
    PID.resource  its OTLP Resource message
    PID-N.spans   spans that _journal.py wrote as they ended
    PID.stacks    what faulthandler wrote when the launcher asked
    PID.status    how it ended, written by its parent
"""

from __future__ import annotations

import mmap
import os
import struct

from ._span import Span

HEARTBEAT = 0  # when the watchdog last ran, in Unix nanoseconds
PROGRESS = 1  # when the job last began or ended a span
ITERATION = 2  # the step in progress, or -1
COLLECTIVES = 3  # how many the default process group has begun, or -1
STACK_THREAD = 4  # the thread that answers SIGURG with stacks, or 0
TRAINING_THREAD = 5  # as faulthandler names it
EXITED = 6  # 1 once the process has reported its own end
REPORTED = 7  # the value of PROGRESS in the last stall that the watchdog has reported
FLIGHT = 8  # when the last PID.flight was made
BETWEEN_STEPS = 9  # 1 while nothing has been trained on since the last step
_HEADER_WORDS = 16

# Trace id, span id, start (0 in a free slot), name.
_SLOT = struct.Struct("<16sQq64s")
_SLOT_WORDS = _SLOT.size // 8
_START_WORD = 3

ROOT_SLOT = 0  # the step or the evaluation
PHASE_SLOTS = range(1, 8)
JOB_SLOTS = range(8, 40)
_SIZE = 4096


class State:
    """Without a folder the page is private, so that callers need not care whether anyone reads it."""

    def __init__(self, folder: str | None = None) -> None:
        self.prefix = os.path.join(folder, str(os.getpid())) if folder else None
        self._page: mmap.mmap | bytearray = bytearray(_SIZE)
        struct.pack_into("<qq", self._page, ITERATION * 8, -1, -1)
        if self.prefix:
            import fcntl

            # Never closed, which would drop the lock. A forked child does not inherit a lock of this kind.
            file = os.open(self.prefix + ".new", os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Real bytes and not a hole: a full disk must fail here, and not later as SIGBUS.
            os.write(file, self._page)
            self._page = mmap.mmap(file, _SIZE)
            os.replace(self.prefix + ".new", self.prefix + ".state")
        self.words = memoryview(self._page).cast("q")

    def write_slot(self, slot: int, span: Span) -> None:
        offset = (_HEADER_WORDS + slot * _SLOT_WORDS) * 8
        _SLOT.pack_into(self._page, offset, span.trace, span.id, span.start, span.name.encode(errors="replace"))

    def clear_slot(self, slot: int) -> None:
        self.words[_HEADER_WORDS + slot * _SLOT_WORDS + _START_WORD] = 0

    def publish(self, suffix: str, content: bytes) -> None:
        """Write one of this process's files for the launcher, if there is a launcher."""
        if self.prefix:
            write_atomically(f"{self.prefix}.{suffix}", content)


def write_atomically(path: str, content: bytes) -> None:
    """Write a file that the launcher never sees half of."""
    partial = f"{path}.{os.getpid()}.new"
    with open(partial, "wb") as file:
        file.write(content)
    os.replace(partial, path)
