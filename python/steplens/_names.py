"""Says what a span of the job's is, by the dialect's names.

_names.json is made from the built-in dialects, and is not to be edited. The launcher
replaces it with one that also has the names of --dialect.
"""

from __future__ import annotations

import functools
import json
import pkgutil
import re

from . import _span

WAIT = "wait"
_KINDS_BY_ROLE = {
    "step": _span.STEP,
    "evaluate": _span.EVALUATE,
    "checkpoint": _span.CHECKPOINT,
    "forward": _span.FORWARD,
    "backward": _span.BACKWARD,
    "data": _span.DATA_LOAD,
    "collective": WAIT,
    "exchange": WAIT,
}
# To a report the optimizer is work like any other, so dialects have no role for it.
_OPTIMIZER = re.compile(r"(^|\.)optimizer([._]step)?$")

_NAMES = json.loads(pkgutil.get_data("steplens", "_names.json") or b"")
ITERATION_KEYS: list[str] = _NAMES["step_number"]


@functools.cache
def _rules() -> list[tuple[re.Pattern[str], str]]:
    """Most jobs have no spans of their own, and never pay for compiling these."""
    return [
        (re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL), role)
        for pattern, role in _NAMES["roles"]
    ]


def kind_of(name: str) -> str:
    """Which of the hook's spans a span of this name stands for, or WAIT, or "" for neither."""
    role = next((role for pattern, role in _rules() if pattern.fullmatch(name)), "work")
    if role == "work" and _OPTIMIZER.search(name):
        return _span.OPTIMIZER
    # One layer's span does not replace that of the whole pass.
    if role in ("forward", "backward") and "layer" in name:
        return ""
    return _KINDS_BY_ROLE.get(role, "")
