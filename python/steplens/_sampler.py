"""Samples the training thread's stack from a thread of its own, and merges the samples over windows of steps.

Spans say exactly how long a phase took. Samples only share that time among lines, so a few a second are enough.

The instants are drawn in advance and at random, so that they can keep time neither with the steps nor with the GIL.
A sample that the GIL delays stands for all the instants that passed meanwhile, since the job was at that line.
"""

from __future__ import annotations

import random
import sys
import threading
import time
from collections import deque
from types import FrameType
from typing import NamedTuple

from . import _machine, _native, _otlp, _pass_code
from ._features import Feature
from ._recorder import Recorder
from ._span import BACKWARD, CHECKPOINT, FORWARD, GC, IDLE, STARTUP, Span
from ._stacks import Frame, Stack, Stacks, current_frame, short_file
from ._steps import Steps

# The activity of a sample that was taken while the GPU still had work, and so cost nothing.
HIDDEN_BY_GPU = "gpu"

# Times here are nanoseconds. The mean interval is this share of the time since training began,
# within bounds: a short job has enough samples, and a long one pays little.
# Steps of over a second get a few samples each.
_SHARE_OF_AGE = 1 / 200
_MIN_INTERVAL = 50e6
_USUAL_INTERVAL = 200e6
_MAX_INTERVAL = 2e9
_SAMPLES_IN_A_LONG_STEP = 4

# A window has a quarter as many steps as came before it, within bounds, so that samples take less room than spans.
_MIN_STEPS = 5
_MAX_STEPS = 100
_MIN_WINDOW = 1e9
_MAX_WINDOW = 300e9
# Samples wait for their step's end, by when it is known what was a save or an evaluation. This many are minutes' worth.
_MAX_WAITING = 2048
# A window with more stacks than this is sent early.
_MAX_MERGED = 1024


class Sample(NamedTuple):
    time: int
    nanoseconds: int
    stack: Stack
    # The innermost open span, or "" for a step's own time.
    phase: str
    activity: str
    # The phase that the GPU had got to, if the job has one.
    on_device: str | None


class Sampler:
    def __init__(self, recorder: Recorder, steps: Steps) -> None:
        self.stacks = Stacks()
        # Asks the training thread to show where its loop is, at the next backward pass.
        self.needs_loop_stack = True
        self._recorder = recorder
        self._steps = steps
        self._feature = Feature("sampling of stacks")
        self._lock = threading.Lock()
        self._stopped = False
        self._waiting: deque[Sample] = deque()
        # For each stack, phase and activity, a count and nanoseconds.
        self._merged: dict[tuple[Stack, str, str], list[int]] = {}
        # For each phase that the GPU was in, the nanoseconds of all samples and of those at which it idled.
        self._on_device: dict[str, list[int]] = {}
        self._start = recorder.now()
        self._first_number: int | None = None
        self._steps_before = 0
        self._last_merged: Span | None = None
        # The job's generators are seeded, and must not advance.
        self._random = random.Random()
        self._mean = int(_MIN_INTERVAL)
        self._due = 2**63

    def start(self) -> None:
        self._start = self._due = self._recorder.now()
        threading.Thread(target=self._run, name="steplens-sampler", daemon=True).start()

    def stop(self) -> None:
        """Stop sampling, and queue the samples that are left."""
        self._stopped = True
        if self._feature.on and self._steps.has_trained and self._lock.acquire(timeout=1):
            with self._feature:
                # What follows the last step, such as an upload, gets a window of its own: it held up no step.
                last = self._steps.last
                now = self._recorder.now()
                for end in (last.end, now) if last else (now,):
                    self._merge(end)
                    self._close_window(end, last.iteration if last else self._recorder.iteration)
                    self._first_number = self._recorder.iteration
                    # That time is the job's own, whatever blocks it is in.
                    blocks = self._recorder.block_names
                    self._waiting = deque(s._replace(phase="") if s.phase in blocks else s for s in self._waiting)
            self._lock.release()

    def end_window(self) -> None:
        """End the window with the last finished step. Sampling goes on."""
        last = self._steps.last
        if self._feature.on and last and last.end > self._start and self._lock.acquire(timeout=1):
            with self._feature:
                self._merge(last.end)
                self._close_window(last.end, last.iteration)
                self._first_number = last.iteration + 1
                self._steps_before = self._steps.finished
            self._lock.release()

    def _run(self) -> None:
        with self._feature:
            _machine.block_signals()
            while not self._stopped and self._feature.on:
                time.sleep(max(self._due - self._recorder.now(), 0) / 1e9)
                self.sample_if_due()

    def sample_if_due(self) -> None:
        """Take a sample if one is due. The first of the hook's threads to get the GIL does, before the job moves on."""
        with self._lock, self._feature:
            now = self._recorder.now()
            if self._stopped or not self._feature.on or now < self._due:
                return
            late = now - self._due > sys.getswitchinterval() * 0.8e9
            weight = 0
            while self._due <= now:
                weight += self._mean
                self._due += int(self._mean * self._random.uniform(0.5, 1.5))
            self.sample(now, weight, late)
            if (last := self._steps.last) is not self._last_merged and last:
                self._last_merged = last
                self._merge_before(last)
            self._mean = int(self._interval(now))

    def _interval(self, now: int) -> float:
        steps = self._steps
        age = now - (steps.first_end or self._start)
        step = age / max(steps.finished - 1, 1)
        longest = min(max(_USUAL_INTERVAL, step / _SAMPLES_IN_A_LONG_STEP), _MAX_INTERVAL)
        return min(max(age * _SHARE_OF_AGE, _MIN_INTERVAL), longest)

    def sample(self, now: int, nanoseconds: int, late: bool) -> None:
        """Take a sample that stands for so many nanoseconds. late says that the training thread held the GIL."""
        recorder = self._recorder
        # The GPU is read first, because its queue is draining. The rest is read before any call that frees the GIL.
        on_device, busy = recorder.device.sample() or (None, False)
        phase = self._phase()
        frame = current_frame(recorder.training_thread)
        stack = self.stacks.walk(frame)
        if not frame or not stack:
            return
        # The first step's passes import and set up what they need.
        judges_code = self._steps.finished > 0 and not recorder.device.on
        activity = ""
        if busy:
            activity = HIDDEN_BY_GPU
        elif judges_code and _pass_code.works_without_tensors(self.stacks, frame, stack):
            activity = _pass_code.CODE
        elif not (phase or late or recorder.device.on) and self._computes_loss(frame, stack):
            activity = FORWARD
        self._waiting.append(Sample(now, nanoseconds, stack, phase, activity, on_device))
        if len(self._waiting) > _MAX_WAITING:
            self._merge(self._waiting[_MAX_WAITING // 2].time)

    def _computes_loss(self, frame: FrameType, stack: Stack) -> bool:
        """Whether a job on CPUs, which has let go of the GIL, computes a loss or runs a model that is not a module."""
        return (
            stack[-1].library in ("", "torch")
            and self._steps.awaits_backward()
            and not _native.runs_other_library(frame)
            and _machine.is_running(self._recorder.native_training_thread)
        )

    def _phase(self) -> str:
        recorder = self._recorder
        if recorder.collecting_since:
            return GC
        ours = recorder.stack.copy()
        theirs = recorder.job_spans.copy()
        if ours and ours[0].name == CHECKPOINT:
            return CHECKPOINT
        shown = [span for span in (*theirs, *ours) if not span.hidden]
        return max(shown[::-1], key=lambda span: span.start).name if shown else ""

    def _merge_before(self, step: Span) -> None:
        """Merge the samples from before a finished step, and end the window there if it is due."""
        self._merge(step.start)
        if self._first_number is None:
            self._first_number = self._steps.first_number
        before = self._steps_before
        count = self._steps.finished - 1 - before
        lasted = step.start - self._start
        enough = count >= min(max(before // 4, _MIN_STEPS), _MAX_STEPS) or (lasted >= _MAX_WINDOW and count >= 1)
        if (enough and lasted >= _MIN_WINDOW) or (len(self._merged) >= _MAX_MERGED and lasted > 0):
            self._close_window(step.start, step.iteration - 1)
            self._first_number = step.iteration
            self._steps_before = before + count
            self.stacks.reset_if_large()
            self.needs_loop_stack = True

    def _merge(self, until: int) -> None:
        waiting, steps = self._waiting, self._steps
        while waiting and waiting[0].time < until:
            sample = waiting.popleft()
            in_break = steps.breaks.name_at(sample.time)
            phase = in_break or sample.phase
            if phase in ("", FORWARD):
                phase = steps.breaks.phase_at(sample.time) or phase
            if sample.on_device is not None and not in_break and 0 < steps.first_end <= sample.time:
                totals = self._on_device.setdefault(sample.on_device, [0, 0])
                totals[0] += sample.nanoseconds
                totals[1] += sample.nanoseconds * (sample.activity != HIDDEN_BY_GPU)
            # A first step's own time is mostly what a job sets up when it is first needed.
            if not phase and not 0 < steps.first_end <= sample.time:
                phase = STARTUP
            key = (sample.stack, phase, sample.activity)
            if phase != IDLE and (key in self._merged or len(self._merged) < 2 * _MAX_MERGED):
                totals = self._merged.setdefault(key, [0, 0])
                totals[0] += 1
                totals[1] += sample.nanoseconds

    def _close_window(self, end: int, last_number: int) -> None:
        first = self._steps.first_number if self._first_number is None else self._first_number
        attributes = {
            "steplens.samples.start_unix_nano": self._start,
            "steplens.samples.steps": [min(first, last_number), last_number],
            **self._tables(),
        }
        self._recorder.events.append(_otlp.event("steplens.samples", end, attributes))
        self._start = end
        self._merged = {}
        self._on_device = {}

    def _tables(self) -> dict[str, object]:
        """The window's samples as attributes, as docs/reference/hook.md describes them."""
        stacks = self.stacks
        texts: dict[str, int] = {"": 0}
        nodes: dict[tuple[int, Frame], int] = {}
        frames: list[int] = []
        rows: list[int] = []

        def text(content: str) -> int:
            return texts.setdefault(content, len(texts))

        for (stack, phase, activity), (count, nanoseconds) in self._merged.items():
            path = []
            caller = 0
            for frame in stack:
                if (caller, frame) not in nodes:
                    nodes[caller, frame] = len(nodes) + 1
                    flags = stacks.is_own(frame) + 2 * stacks.is_loop(frame)
                    frames += (caller, text(frame.code.co_name), text(short_file(frame)), frame.line, flags)
                path.append(caller := nodes[caller, frame])
            attribution = stacks.attribute(stack)
            if activity == _pass_code.CODE:
                in_pass = attribution.activity == FORWARD or phase in (FORWARD, BACKWARD)
                if not (in_pass and _pass_code.is_own_work(stacks, stack, attribution.place)):
                    activity = attribution.activity
            elif activity != HIDDEN_BY_GPU:
                activity = attribution.activity or activity
            places = (caller, path[attribution.place], path[attribution.entry])
            rows += (*places, text(phase), text(activity), count, nanoseconds // 1000)
        device = [
            n for name, (total, idle) in self._on_device.items() for n in (text(name), total // 1000, idle // 1000)
        ]
        return {
            "steplens.samples.texts": list(texts),
            "steplens.samples.frames": frames,
            "steplens.samples.stacks": rows,
            **({"steplens.samples.device": device} if device else {}),
        }
