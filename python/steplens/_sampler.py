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
from typing import NamedTuple

from . import _machine, _otlp
from ._parts import Part
from ._recorder import Recorder
from ._span import CHECKPOINT, FORWARD, GC, IDLE, STARTUP, Span
from ._stacks import Frame, Stack, Stacks, current_frame, short_file
from ._steps import Steps

# The activity of a sample that was taken while the GPU still had work, and so cost nothing.
HIDDEN_BY_GPU = "gpu"

# The mean interval is this share of the time since training began, within bounds: a short job has enough
# samples, and a long one pays little. Steps of over a second get a few samples each.
_SHARE_OF_AGE = 1 / 200
_SHORTEST, _USUAL, _LONGEST = 50e6, 200e6, 2e9
_SAMPLES_IN_A_LONG_STEP = 4

# A window has a quarter as many steps as came before it, within bounds, so that samples take less room than spans.
_MIN_STEPS, _MAX_STEPS = 5, 100
_MIN_WINDOW, _MAX_WINDOW = 1e9, 300e9
# Samples wait for their step's end, by when it is known what was a save or an evaluation. This many are minutes' worth.
_MAX_WAITING = 2048
# Stacks in a window. With more it is sent early.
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
        self.wants_loop = True
        self._recorder, self._steps = recorder, steps
        self._part = Part("sampling of stacks")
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
        self._settled: Span | None = None
        # The job's generators are seeded, and must not advance.
        self._random = random.Random()
        self._mean, self._due = int(_SHORTEST), 2**63

    def start(self) -> None:
        self._start = self._due = self._recorder.now()
        threading.Thread(target=self._run, name="steplens-sampler", daemon=True).start()

    def stop(self) -> None:
        """Queue all that is left."""
        self._stopped = True
        if self._part.on and self._steps.has_trained and self._lock.acquire(timeout=1):
            with self._part:
                # What follows the last step, such as an upload, gets a window of its own: it held up no step.
                last, now = self._steps.last, self._recorder.now()
                for end in (last.end, now) if last else (now,):
                    self._merge(end)
                    self._close_window(end, last.iteration if last else self._recorder.iteration)
                    self._first_number = self._recorder.iteration
                    # That time is the job's own, whatever blocks it is in.
                    blocks = self._recorder.block_names
                    self._waiting = deque(s._replace(phase="") if s.phase in blocks else s for s in self._waiting)
            self._lock.release()

    def cut(self) -> None:
        """End the window with the last step, and go on."""
        last = self._steps.last
        if self._part.on and last and last.end > self._start and self._lock.acquire(timeout=1):
            with self._part:
                self._merge(last.end)
                self._close_window(last.end, last.iteration)
                self._first_number, self._steps_before = last.iteration + 1, self._steps.finished
            self._lock.release()

    def _run(self) -> None:
        with self._part:
            _machine.block_signals()
            while not self._stopped and self._part.on:
                time.sleep(max(self._due - self._recorder.now(), 0) / 1e9)
                self.catch_up()

    def catch_up(self) -> None:
        """Take a sample if one is due. The first of the hook's threads to get the GIL does, before the job moves on."""
        with self._lock, self._part:
            now = self._recorder.now()
            if self._stopped or not self._part.on or now < self._due:
                return
            late, weight = now - self._due > sys.getswitchinterval() * 0.8e9, 0
            while self._due <= now:
                weight += self._mean
                self._due += int(self._mean * self._random.uniform(0.5, 1.5))
            self.sample(now, weight, late)
            if (last := self._steps.last) is not self._settled and last:
                self._settled = last
                self.settle(last)
            self._mean = int(self._interval(now))

    def _interval(self, now: int) -> float:
        steps = self._steps
        age = now - (steps.first_end or self._start)
        step = age / max(steps.finished - 1, 1)
        longest = min(max(_USUAL, step / _SAMPLES_IN_A_LONG_STEP), _LONGEST)
        return min(max(age * _SHARE_OF_AGE, _SHORTEST), longest)

    def sample(self, now: int, nanoseconds: int, late: bool) -> None:
        """late says that the training thread held the GIL."""
        recorder = self._recorder
        # All is read before anything that lets the training thread go on, and first the GPU, whose queue is draining.
        on_device, busy = recorder.device.look() or (None, False)
        phase = self._phase()
        stack = self.stacks.walk(current_frame(recorder.owner))
        if not stack:
            return
        activity = ""
        if busy:
            activity = HIDDEN_BY_GPU
        elif not (phase or late or recorder.device.on) and stack[-1].library in ("", "torch"):
            # On a CPU, native code before a backward pass is tensors' work: a loss, or a model that is no module.
            activity = FORWARD if self._steps.awaits_backward() and _machine.is_running(recorder.native_owner) else ""
        self._waiting.append(Sample(now, nanoseconds, stack, phase, activity, on_device))
        if len(self._waiting) > _MAX_WAITING:
            self._merge(self._waiting[_MAX_WAITING // 2].time)

    def _phase(self) -> str:
        recorder = self._recorder
        if recorder.collecting_since:
            return GC
        ours, theirs = recorder.stack.copy(), recorder.job_spans.copy()
        if ours and ours[0].name == CHECKPOINT:
            return CHECKPOINT
        shown = [span for span in (*theirs, *ours) if not span.hidden]
        return max(shown[::-1], key=lambda span: span.start).name if shown else ""

    def settle(self, step: Span) -> None:
        """Merge the samples from before a finished step, and end the window there if it is due."""
        self._merge(step.start)
        if self._first_number is None:
            self._first_number = self._steps.first_number
        before = self._steps_before
        count, lasted = self._steps.finished - 1 - before, step.start - self._start
        enough = count >= min(max(before // 4, _MIN_STEPS), _MAX_STEPS) or (lasted >= _MAX_WINDOW and count >= 1)
        if (enough and lasted >= _MIN_WINDOW) or (len(self._merged) >= _MAX_MERGED and lasted > 0):
            self._close_window(step.start, step.iteration - 1)
            self._first_number, self._steps_before = step.iteration, before + count
            self.stacks.forget_if_large()
            self.wants_loop = True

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
        self._start, self._merged, self._on_device = end, {}, {}

    def _tables(self) -> dict[str, object]:
        """docs/reference.md has their form."""
        stacks = self.stacks
        texts: dict[str, int] = {"": 0}
        nodes: dict[tuple[int, Frame], int] = {}
        frames: list[int] = []
        rows: list[int] = []

        def text(content: str) -> int:
            return texts.setdefault(content, len(texts))

        for (stack, phase, activity), (count, nanoseconds) in self._merged.items():
            path, caller = [], 0
            for frame in stack:
                if (caller, frame) not in nodes:
                    nodes[caller, frame] = len(nodes) + 1
                    marks = stacks.is_own(frame) + 2 * stacks.is_loop(frame)
                    frames += (caller, text(frame.code.co_name), text(short_file(frame)), frame.line, marks)
                path.append(caller := nodes[caller, frame])
            reading = stacks.read(stack)
            if activity != HIDDEN_BY_GPU:
                activity = reading.activity or activity
            places = (caller, path[reading.place], path[reading.entry])
            rows += (*places, text(phase), text(activity), count, nanoseconds // 1000)
        device = [n for name, (all, idle) in self._on_device.items() for n in (text(name), all // 1000, idle // 1000)]
        return {
            "steplens.samples.texts": list(texts),
            "steplens.samples.frames": frames,
            "steplens.samples.stacks": rows,
            **({"steplens.samples.device": device} if device else {}),
        }
