"""Tells the job's own code from the model's arithmetic, within a pass on CPUs.

A sample is taken for the model's unless it shows otherwise. So a sleep is the model's too: it may wait for a device
that the hook cannot see.
"""

from __future__ import annotations

import dis
from types import FrameType

from . import _native
from ._stacks import STANDARD, Stack, Stacks, is_forward

# The activity of a sample that is within a pass, and yet no part of the model.
CODE = "code"

# A thread stops at these only if it is made to give up the GIL. PyTorch lets go of that in each operation, so none
# has run for some milliseconds.
_SWITCH_POINTS = {dis.opmap[name] for name in ("JUMP_BACKWARD", "JUMP_ABSOLUTE", "RESUME") if name in dis.opmap}
# A line that calls these may wait for other threads or processes that run the model.
_WAITS = ("threading", "multiprocessing", "asyncio")


def works_without_tensors(stacks: Stacks, frame: FrameType, stack: Stack) -> bool:
    """Whether the innermost frame of a sample does. It is False wherever that cannot be told."""
    innermost = stack[-1]
    if innermost.library == "torch" or innermost.code is not frame.f_code:
        return False
    return (
        innermost.library == STANDARD
        or innermost.library in _native.LIBRARIES
        or innermost.module.startswith("transformers.tokenization")
        or frame.f_code.co_code[frame.f_lasti] in _SWITCH_POINTS
        or (stacks.is_own(innermost) and _native.runs_other_library(frame))
    )


def is_own_work(stacks: Stacks, stack: Stack, place: int) -> bool:
    """Whether a sample's line is the job's, and calls nothing that may be the model."""
    return stacks.is_own(stack[place]) and not any(
        frame.library == "torch" or is_forward(frame) or frame.module.startswith(_WAITS) for frame in stack[place + 1 :]
    )
