"""Turns exceptions into attributes, with their credentials masked."""

from __future__ import annotations

import sys
import traceback

from ._secrets import mask
from ._stacks import format_stack

# A message can hold a whole tensor or prompt, and its start says what went wrong.
_MAX_MESSAGE = 2000


def exception_attributes(error: BaseException) -> dict[str, object]:
    """The exception.* attributes. The message is masked before it is cut to length, since half a URL would not be."""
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


def uncaught_exception() -> BaseException | None:
    """The exception that is ending the interpreter, for a function that runs at exit."""
    # The interpreter leaves it here, whatever sys.excepthook is. A prompt does too, and goes on.
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
