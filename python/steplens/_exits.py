"""Reports how a process ended. It adds no signal handler: one would keep a hung rank from dying."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any

from . import _settings, _state
from ._imports import after_import
from ._secrets import mask
from ._watchdog import format_stack

if TYPE_CHECKING:
    from ._hook import Hook

# A message can hold a whole tensor or prompt, and its start says what went wrong.
_MAX_MESSAGE = 2000


def describe(error: BaseException) -> dict[str, object]:
    """The exception.* attributes. The message is masked before its last cut, since half a URL would not be."""
    try:
        message = str(error)
    except Exception:
        message = ""
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else kind.__module__ + "."
    return {
        "exception.type": module + kind.__qualname__,
        "exception.message": mask(message[: 2 * _MAX_MESSAGE])[:_MAX_MESSAGE],
        "exception.stacktrace": format_stack(list(traceback.walk_tb(error.__traceback__))),
    }


def _is_probe() -> bool:
    """Whether this is a one-line program of a rank's, such as the compiler starts to see which instructions work."""
    folder = _settings.launcher_folder()
    return sys.argv[:1] == ["-c"] and bool(folder) and os.path.exists(f"{folder}/{os.getppid()}.state")


class Exits:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self.reset()

    def reset(self) -> None:
        # A process that starts ranks fails because they did.
        self._supervises = False
        self.ended = False
        self._exit_call: dict[str, object] = {}
        self._steps_at_exit_call = -1

    def attach(self) -> None:
        part = self._hook.part("reporting of crashes")
        if register := getattr(threading, "_register_atexit", None):
            register(part.callback(self._before_joining_threads))
        part.patch(sys, "exit", self._note_exit_call)
        after_import("torch.distributed.elastic.multiprocessing.api", self._watch_torchrun)
        after_import("torch.multiprocessing.spawn", self._watch_spawn)

    def leaving_group(self) -> None:
        """A rank that cleans up in `finally` is often killed before its exception comes out."""
        error = sys.exc_info()[1]
        if isinstance(error, Exception):
            self._hook.report_exit(describe(error), final=False)

    def at_exit(self) -> None:
        if self.ended:
            return
        self.ended = True
        attributes = self._uncaught()
        # A sys.exit that was caught, with steps after it, was not the end.
        if not attributes and self._steps_at_exit_call == self._hook.steps.finished:
            attributes = self._exit_call
        if self._supervises or (not self._hook.recorder.started and _is_probe()):
            attributes = {}
        if self._hook.recorder.started or ("exception.type" in attributes and self._hook.recorder.is_mine()):
            self._hook.end_process()
            self._hook.report_exit(attributes, final=True)

    def _uncaught(self) -> dict[str, object]:
        # The interpreter leaves it here, whatever sys.excepthook is. A prompt does too, and goes on.
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        # multiprocessing runs a process's finalizers while its exception is on the way out.
        if error is None and isinstance(sys.exc_info()[1], Exception):
            error = sys.exc_info()[1]
        return describe(error) if isinstance(error, BaseException) else {}

    def _before_joining_threads(self) -> None:
        # Shutting down can hang on a thread, so an exception does not wait for atexit.
        waits = sum(not thread.daemon for thread in threading.enumerate()) > 1
        if waits and self._hook.recorder.started and not self._supervises and (raised := self._uncaught()):
            self._hook.report_exit(raised, final=False)

    def _note_exit_call(self, status: object = None) -> None:
        if not self._hook.on_training_thread():
            return
        code = status if isinstance(status, int) else int(status is not None)
        error = sys.exc_info()[1]
        # torch.multiprocessing.spawn turns a rank's exception into sys.exit(1), and then exits again.
        if code and isinstance(error, Exception):
            self._exit_call = describe(error)
        elif self._exit_call.get("process.exit.code") != code:
            self._exit_call = {}
        self._exit_call["process.exit.code"] = int(code)
        self._steps_at_exit_call = self._hook.steps.finished

    def _watch_torchrun(self, api: Any) -> None:
        def before_close(context: Any, *_: object, **__: object) -> None:
            self._note_children([(h.proc.pid, h.proc.poll()) for h in context.subprocess_handlers.values()])

        with self._hook.part("reading of exit statuses from torchrun") as part:
            part.patch(api.SubprocessContext, "_close", before_close)

    def _watch_spawn(self, spawn: Any) -> None:
        def after_join(context: Any) -> None:
            # Having seen one rank fail, join stops the rest, and names the one.
            error = sys.exc_info()[1]
            failed = getattr(error, "error_pid", getattr(error, "pid", None))
            if failed is not None:
                self._note_children([(p.pid, p.exitcode if p.pid == failed else None) for p in context.processes])

        with self._hook.part("reading of exit statuses from torch.multiprocessing") as part:
            part.patch(spawn.ProcessContext, "join", lambda context, *_, **__: context, after_join)

    def _note_children(self, statuses: list[tuple[int, int | None]]) -> None:
        """Only a parent learns of a signal. None stands for a child that the parent itself stops."""
        self._supervises = True
        folder = _settings.launcher_folder()
        for pid, status in statuses if folder else ():
            path = os.path.join(folder or "", f"{pid}.status")
            if not os.path.exists(path):
                _state.publish(path, b"stopped" if status is None else str(status).encode())
