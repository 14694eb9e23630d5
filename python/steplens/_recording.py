"""Records a job from within its own process, with no launcher and no server."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import time
from threading import get_ident

from . import _command, _hook, _imports, _reading, _sender, _settings, _spool
from ._command import Error, Path
from ._errors import uncaught_exception
from ._features import Feature, warn
from ._results import Report

# Storing takes a moment, and must not hold the job for good if a disk or a database hangs.
_STORING_SECONDS = 120


class Recording:
    """One run, from record until stop or the end of its `with` block."""

    def __init__(self, name: str, data: Path | None) -> None:
        #: The run's id, for report, diff, sql and the command.
        self.id = f"{name}{time.strftime('-%Y%m%d-%H%M%S-')}{os.urandom(2).hex()}"
        self._data = None if data is None else os.path.abspath(data)
        try:
            self._spool = _spool.Spool(self.id)
            self._pid = os.getpid()
        except OSError as error:
            raise Error(f"a recording needs a temporary folder, so set TMPDIR: {error}") from None
        self._began = time.monotonic_ns()
        self._thread = get_ident()
        self._stopped = self._stored = False
        self._report: Report | None = None
        if hook := _hook.current:
            with Feature("beginning of the recording"):
                hook.flush_steps()
        _spool.current = self._spool
        _imports.after_import("torch", self._turn_on)
        atexit.register(self._at_exit)

    def _turn_on(self, torch: object) -> None:
        if not self._stopped and not _sender.exporting:
            hook = _hook.turn_on(torch, time.monotonic_ns() - self._began)
            hook.recorder.training_thread = self._thread

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(error)

    def stop(self) -> Report:
        """End the recording, store it, and return its report. It may be called again."""
        self._end()
        return self.report

    @property
    def report(self) -> Report:
        """The report of a recording that has ended."""
        if not self._stopped:
            raise Error("the recording has not ended: leave its `with` block, or call stop()")
        if self._report is None:
            if not self._stored and not os.path.isdir(self._spool.folder):
                raise Error("nothing was recorded: train with PyTorch on the thread that called record()")
            self._report = _reading.report(self.id if self._stored else self._spool.folder, data=self._data)
        return self._report

    def _at_exit(self) -> None:
        self._end(uncaught_exception())

    def _end(self, error: BaseException | None = None) -> None:
        # A forked child has a copy of the recording, which is the parent's to end.
        if self._stopped or os.getpid() != self._pid:
            return
        self._stopped = True
        atexit.unregister(self._at_exit)
        try:
            if hook := _hook.current:
                with Feature("ending of the recording"):
                    hook.end_recording(error if isinstance(error, Exception) else None)
        finally:
            _spool.current = None
        folder = self._spool.folder
        try:
            if os.listdir(folder):
                _command.run("import", {"data": self._data}, folder, timeout=_STORING_SECONDS)
                self._stored = True
            shutil.rmtree(folder)
        except (Error, OSError) as failure:
            warn(f"the recording was not stored, and is in {folder} for `steplens import`: {failure}")


def record(name: str | None = None, *, data: Path | None = None) -> Recording:
    """Begin to record this thread's training as a new run, whose id is the name and the time.

    Use it in a `with` statement, or call stop() on the result. The run is stored where the command
    keeps its own, or in the folder data.
    """
    if _spool.current is not None:
        raise Error(f"{_spool.current.run} is still being recorded: stop it first")
    _command.find()
    script = _settings.script_name().lstrip("-")
    return Recording(name or ("notebook" if "ipykernel" in sys.modules else script or "python"), data)
