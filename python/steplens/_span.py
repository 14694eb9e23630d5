"""The record of one stretch of time, and the names that steplens knows such records by."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

STARTUP = "startup"
STEP = "step"
DATA_LOAD = "data_load"
EPOCH = "data_load.epoch"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
COMPILE = "compile"
GC = "gc"
CHECKPOINT = "checkpoint"
EVALUATE = "evaluate"
ALL_REDUCE = "all_reduce"
IDLE = "steplens.idle"
# Carries the signals of a step whose own span is the job's.
WORK = "steplens.work"
# From one of the job's own steps to the next, on a GPU.
BETWEEN_STEPS = "between steps"
# Carries the device time of one of the job's own spans.
DEVICE_TIME = "steplens.device"
# Carries a figure that the job recorded for a step.
FIGURE = "steplens.figure"
GRAPH_REPLAY = "graph_replay"
# The parts of an RL step.
GENERATION = "generation"
TOOLS = "tools"
REWARD = "reward"
LOG_PROBS = "log_probs"
WEIGHT_SYNC = "weight_sync"
WAITING_FOR_ROLLOUTS = "waiting for rollouts"
# An actor that trains, between two calls of its methods.
WAITING_FOR_A_CALL = "waiting for a call"
# A rollout, or with a suffix one of its stages. Neither is a phase of a step.
ROLLOUT = "steplens.rollout"


class Span:
    """Times are Unix nanoseconds. Ids are OTLP's eight bytes read as little-endian, with 0 for none."""

    __slots__ = (
        "attributes",
        "device_seconds",
        "end",
        "error",
        "first_event",
        "hidden",
        "id",
        "is_block",
        "is_wait",
        "iteration",
        "last_event",
        "last_event_number",
        "name",
        "needs_device_time",
        "on_gpu_done",
        "parent",
        "signals",
        "skipped",
        "start",
        "stream",
        "trace",
    )

    def __init__(self, name: str, start: int, trace: bytes, id: int, parent: int, iteration: int) -> None:
        self.name = name
        self.start = start
        self.end = 0
        self.trace = trace
        self.id = id
        self.parent = parent
        self.iteration = iteration
        # Tracked, so that what is nested in it is understood, but never sent.
        self.hidden = False
        # A block that the job named.
        self.is_block = False
        # A wait for a collective.
        self.is_wait = False
        # A step whose update the gradient scaler left out.
        self.skipped = False
        # The CUDA stream and the two events that time it on a GPU.
        self.stream: Any = None
        self.first_event: Any = None
        self.last_event: Any = None
        self.last_event_number = 0
        # The span is dropped if its device time stays unknown.
        self.needs_device_time = False
        self.device_seconds: float | None = None
        # A step's signals, by attribute.
        self.signals: dict[str, float] | None = None
        # Called once the GPU has passed the span, before that is sent.
        self.on_gpu_done: Callable[[], object] | None = None
        self.attributes: dict[str, object] | None = None
        # The message of the exception that ended it.
        self.error = ""


def as_rl_part(span: Span, part: str, function: str) -> Span:
    """Say which part of an RL step a span is, and which of the job's functions it runs or waits for."""
    span.attributes = {"steplens.part": part, "code.function.name": function}
    return span
