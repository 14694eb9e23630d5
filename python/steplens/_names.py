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
    "optimizer": _span.OPTIMIZER,
    "gc": _span.GC,
    "data": _span.DATA_LOAD,
    "collective": WAIT,
    "exchange": WAIT,
}
# Once the job has made a span of some kind, the hook makes no more of that kind, and a wait hides all spans in it.
# A loose pattern is not enough for that: "*load_data*" also matches a "load_dataset" at start-up.
# So the first of these stricter patterns to match the name must give the same kind. There is none for a step.
_STRICT = (
    (_span.EVALUATE, r"(^|\.)(evaluate|evaluation|eval|validation)(\.|$)"),
    (_span.CHECKPOINT, r"(^|\.)(checkpoint|save_checkpoint|checkpoint\.(exposed_)?save)$"),
    (_span.OPTIMIZER, r"(^|\.)optimizer([._]step)?$"),
    (_span.FORWARD, r"(^|\.)forward$"),
    (_span.BACKWARD, r"(^|\.)backward$"),
    (_span.DATA_LOAD, r"(^|\.)(data_load|data_loading|get_batch)$"),
    (WAIT, r"all_?reduce|all_?gather|reduce_scatter|collective|grad_sync|\.p2p\."),
)

_NAMES = json.loads(pkgutil.get_data("steplens", "_names.json") or b"")
ITERATION_KEYS: list[str] = _NAMES["step_number"]


@functools.cache
def _rules() -> list[tuple[re.Pattern[str], str, bool]]:
    """Each pattern with its role and whether it is loose. Most jobs never need these, so they are compiled late."""
    return [
        (re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL), role, "loose" in flags)
        for pattern, role, *flags in _NAMES["roles"]
    ]


def exact_role(name: str) -> str:
    """The role that the dialect gives a name by a pattern which is not loose, or ""."""
    return next((role for pattern, role, loose in _rules() if not loose and pattern.fullmatch(name)), "")


def role_of(name: str) -> str:
    return next((role for pattern, role, _ in _rules() if pattern.fullmatch(name)), "work")


def kind_of(name: str) -> str:
    """Which of the hook's spans a span of this name stands for, or WAIT, or "" for neither."""
    role, loose = next(((role, loose) for pattern, role, loose in _rules() if pattern.fullmatch(name)), ("work", False))
    strict = next((kind for kind, pattern in _STRICT if re.search(pattern, name)), "")
    # One layer's span does not replace that of the whole pass.
    if role in ("forward", "backward") and "layer" in name:
        return ""
    kind = _KINDS_BY_ROLE.get(role, "")
    return "" if loose and kind != strict else kind
