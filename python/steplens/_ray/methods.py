"""Says what an actor's method is for, by its name, and keeps very frequent calls from flooding the run."""

from __future__ import annotations

import functools
import hashlib
import re
from typing import Any

from .. import _names
from .._span import GENERATION, LOG_PROBS, REWARD, TOOLS, WEIGHT_SYNC

_BY_ROLE = {"generation": GENERATION, "reward": REWARD, "tool": TOOLS, "weight_sync": WEIGHT_SYNC}
# The first that matches Class.method counts.
_BY_NAME = (
    # These only keep what others made.
    ("", r"(buffer|queue|logger)\w*\.|\.(add|put|push|store|save|log)_(?!prob|weights)"),
    (WEIGHT_SYNC, r"\.\w*(weights|sync_model)\w*$"),
    (LOG_PROBS, r"\.\w*(log_?prob|logps|compute_values|infer_batch)\w*$"),
    (REWARD, r"reward|verifier|judge|\.(compute_)?score\w*$"),
    (GENERATION, r"\.(\w+_)?(generate\w*|rollouts?)$"),
)

# After so many spans of one method in a second, only those of this length are sent.
_MAX_IN_A_SECOND = 200
_ALWAYS_SENT_NANOSECONDS = 10_000_000
_MAX_METHODS = 1024


@functools.lru_cache(maxsize=_MAX_METHODS)
def rl_part_of(name: str) -> str:
    """The part of an RL step that Class.method is, or "". A dialect's own pattern comes first."""
    if part := _BY_ROLE.get(_names.exact_role(name)):
        return part
    return next((part for part, pattern in _BY_NAME if re.search(pattern, name, re.IGNORECASE)), "")


def class_of(descriptor: Any) -> str:
    """The class's bare name. Ray's descriptor has the qualified one, which may name an enclosing function."""
    return str(descriptor.class_name.rpartition(".")[2])


def is_rays_own(module: str, method: str) -> bool:
    """Whether a method is Ray's own, whose libraries poll their actors all the time. RLlib's do the job's work."""
    return method.startswith("__ray") or (module.startswith("ray.") and not module.startswith("ray.rllib"))


def ids_of(task: bytes) -> tuple[bytes, int]:
    """The trace's id and that of the caller's wait."""
    digest = hashlib.blake2b(task, digest_size=24).digest()
    return digest[:16], int.from_bytes(digest[16:], "little")


class RateLimit:
    def __init__(self) -> None:
        self._second = 0
        self._counts: dict[str, int] = {}

    def admits(self, name: str, start: int, end: int) -> bool:
        if end // 1_000_000_000 != self._second:
            self._second = end // 1_000_000_000
            self._counts = {}
        self._counts[name] = count = self._counts.get(name, 0) + 1
        return count <= _MAX_IN_A_SECOND or end - start >= _ALWAYS_SENT_NANOSECONDS
