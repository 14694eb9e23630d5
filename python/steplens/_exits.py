"""Reports how a process ended. It adds no signal handler: one would keep a hung rank from dying."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

from . import _settings, _state
from ._core import Core
from ._errors import exception_attributes, uncaught_exception
from ._imports import after_import


def _is_probe() -> bool:
    """Whether this is a `python -c` that a rank started, as the compiler does to test the CPU. Those may fail."""
    folder = _settings.launcher_folder()
    return sys.argv[:1] == ["-c"] and bool(folder) and os.path.exists(f"{folder}/{os.getppid()}.state")


class ReportExit(Protocol):
    def __call__(self, attributes: dict[str, object], final: bool) -> None: ...


class Exits:
    def __init__(self, core: Core, end_process: Callable[[], None], report_exit: ReportExit) -> None:
        self._core = core
        self._end_process = end_process
        self._report_exit = report_exit
        self.reset()

    def reset(self) -> None:
        # Whether this process started ranks. If they fail it does too, which is not a crash of its own.
        self._supervises = False
        self.ended = False
        self._exit_call: dict[str, object] = {}
        self._steps_at_exit_call = -1

    def attach(self) -> None:
        feature = self._core.feature("reporting of crashes")
        if register := getattr(threading, "_register_atexit", None):
            register(feature.callback(self._before_joining_threads))
        feature.patch(sys, "exit", self._note_exit_call)
        after_import("torch.distributed.elastic.multiprocessing.api", self._watch_torchrun)
        after_import("torch.multiprocessing.spawn", self._watch_spawn)

    def before_leaving_group(self) -> None:
        """Report an exception early: a rank that cleans up in `finally` is often killed before it can exit."""
        error = sys.exc_info()[1]
        if isinstance(error, Exception):
            self._report_exit(exception_attributes(error), final=False)

    def at_exit(self) -> None:
        if self.ended:
            return
        self.ended = True
        attributes = self._uncaught()
        # A sys.exit that was caught, with steps after it, was not the end.
        if not attributes and self._steps_at_exit_call == self._core.steps.finished:
            attributes = self._exit_call
        if self._supervises or (not self._core.recorder.started and _is_probe()):
            attributes = {}
        if self._core.recorder.started or ("exception.type" in attributes and self._core.recorder.should_record()):
            self._end_process()
            self._report_exit(attributes, final=True)

    def _uncaught(self) -> dict[str, object]:
        error = uncaught_exception()
        # multiprocessing runs a process's finalizers while its exception is on the way out.
        if error is None and isinstance(sys.exc_info()[1], Exception):
            error = sys.exc_info()[1]
        return exception_attributes(error) if isinstance(error, BaseException) else {}

    def _before_joining_threads(self) -> None:
        # Joining a thread can hang, and atexit comes after that. So an exception is reported first.
        waits = sum(not thread.daemon for thread in threading.enumerate()) > 1
        if waits and self._core.recorder.started and not self._supervises and (raised := self._uncaught()):
            self._report_exit(raised, final=False)

    def _note_exit_call(self, status: object = None) -> None:
        if not self._core.on_training_thread():
            return
        code = status if isinstance(status, int) else int(status is not None)
        error = sys.exc_info()[1]
        # torch.multiprocessing.spawn turns a rank's exception into sys.exit(1), and then exits again.
        if code and isinstance(error, Exception):
            self._exit_call = exception_attributes(error)
        elif self._exit_call.get("process.exit.code") != code:
            self._exit_call = {}
        self._exit_call["process.exit.code"] = int(code)
        self._steps_at_exit_call = self._core.steps.finished

    def _watch_torchrun(self, api: Any) -> None:
        def before_close(context: Any, *_: object, **__: object) -> None:
            self._note_children([(h.proc.pid, h.proc.poll()) for h in context.subprocess_handlers.values()])

        with self._core.feature("reading of exit statuses from torchrun") as feature:
            feature.patch(api.SubprocessContext, "_close", before_close)

    def _watch_spawn(self, spawn: Any) -> None:
        def after_join(context: Any) -> None:
            # Having seen one rank fail, join stops the rest, and names the one.
            error = sys.exc_info()[1]
            failed = getattr(error, "error_pid", getattr(error, "pid", None))
            if failed is not None:
                self._note_children([(p.pid, p.exitcode if p.pid == failed else None) for p in context.processes])

        with self._core.feature("reading of exit statuses from torch.multiprocessing") as feature:
            feature.patch(spawn.ProcessContext, "join", lambda context, *_, **__: context, after_join)

    def _note_children(self, statuses: list[tuple[int, int | None]]) -> None:
        """Tell the launcher how each child ended, since only a parent learns of a signal.

        A status of None stands for a child that the parent itself stops.
        """
        self._supervises = True
        folder = _settings.launcher_folder()
        if not folder:
            return
        for pid, status in statuses:
            path = os.path.join(folder, f"{pid}.status")
            if not os.path.exists(path):
                _state.write_atomically(path, b"stopped" if status is None else str(status).encode())
