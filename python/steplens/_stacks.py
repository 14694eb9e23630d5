"""Reads a thread's stack, and says which frame of it a user should look at.

Of a frame only the function's name, the file and the line are kept: no source text, argument or local value.
"""

from __future__ import annotations

import gc
import inspect
import operator
import os
import sys
import sysconfig
from dataclasses import dataclass
from types import CodeType, FrameType

from ._span import BACKWARD, FORWARD, OPTIMIZER

DATA = "data"
COMMUNICATION = "communication"
# This library's metrics are modules, but they are not part of the model.
METRICS = "torchmetrics"

# These run training loops for others, so they are libraries even where a job has its own checkout of one.
# The packages of the adapters are added when those are loaded.
FRAMEWORKS = {
    "torch",
    "lightning_fabric",
    "lightning_utilities",
    "peft",
    "ray",
    "hydra",
    "IPython",
    "ipykernel",
    "tornado",
    "traitlets",
}

STANDARD = "(standard library)"
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<frozen "
_INSTALLED = ("/site-packages/", "/dist-packages/")
_RAY_WORKER = ("/ray/_private/worker.py", "/ray/_private/workers/default_worker.py")
_GENERATED = ("<eval_with_key>", "torchinductor_")
# The hook's wrappers, and PyTorch's two around each layer, are left out: they would be two thirds of a stack.
_HOOK_FOLDER = os.path.dirname(__file__) + os.sep
_MODULE_WRAPPERS = ("_wrapped_call_impl", "_call_impl")

_DDP = "torch.nn.parallel.distributed"

# The activity of a sample that is in no span, by the prefix of its module.
_ACTIVITIES = (
    (FORWARD, ("torch.nn.functional", _DDP, "torch.distributed.tensor", "megatron.core.tensor_parallel")),
    (BACKWARD, ("torch.autograd",)),
    (OPTIMIZER, ("torch.optim", "torch.nn.utils.clip_grad", "torch.amp.grad_scaler", "megatron.core.optimizer")),
    (DATA, ("torch.utils.data", "accelerate.data_loader", "lightning.pytorch.loops.fetchers")),
    (COMMUNICATION, ("torch.distributed.pipelining", "megatron.core.distributed", "megatron.core.pipeline_parallel")),
)
_COMPILED = ("torch._functorch", "torch._inductor")

# A sample keeps this many of the innermost frames. A deeper stack is a recursion.
_MAX_DEPTH = 128
# A formatted stack keeps this many, as the Go library does.
_MAX_FORMATTED = 100
# Bounds the cache of instructions, which a job that keeps generating code would grow without end.
_MAX_KNOWN = 20_000


@dataclass(eq=False, slots=True)
class Frame:
    """A line of a function. There is one object for each."""

    code: CodeType
    line: int
    module: str
    # The library that it belongs to, or "" if it is outside the environment.
    library: str


Stack = tuple[Frame, ...]


@dataclass(frozen=True, slots=True)
class Attribution:
    """What a sample's time is charged to. place and entry are indexes into its stack."""

    # The innermost frame of the job's own code, or else of a library.
    place: int
    # The line of the training loop that led there, or the first of the job's own beneath a library's loop.
    entry: int
    # What the job was doing, if no span was open. It is "" for the job's own code.
    activity: str


def current_frame(thread: int) -> FrameType | None:
    # Python 3.11 may collect garbage while it holds the lock on its threads, and then deadlock: CPython's issue 106883.
    if sys.version_info >= (3, 11) and sys.version_info < (3, 12) and gc.isenabled():
        # map makes these calls with no bytecode between them, so the job cannot see or change the setting meanwhile.
        calls = (gc.isenabled, gc.disable, sys._current_frames, gc.enable)
        was_enabled, _, frames, _ = map(operator.call, calls)
        if not was_enabled:
            gc.disable()
        return frames.get(thread)
    return sys._current_frames().get(thread)


class Stacks:
    def __init__(self) -> None:
        self._by_instruction: dict[tuple[int, int], Frame | None] = {}
        self._by_line: dict[tuple[int, int], Frame] = {}
        self._codes: list[CodeType] = []
        # The calls that lead to the training loop, the functions that it is made of, and the job's installed packages.
        self._around_loop: Stack = ()
        self._loop_functions: set[int] = set()
        self._own_libraries = {""}

    def walk(self, frame: FrameType | None) -> Stack:
        """The stack that ends in a frame, outermost first."""
        frames: list[Frame] = []
        known = self._by_instruction
        while frame is not None and len(frames) < _MAX_DEPTH:
            # The key is cheap: hashing a code object reads all of it, and so does finding a line.
            key = (id(frame.f_code), frame.f_lasti)
            found = known[key] if key in known else self._add_frame(key, frame)
            if found:
                frames.append(found)
            frame = frame.f_back
        return tuple(frames[::-1])

    def first_line_of(self, code: CodeType, its_globals: dict[str, object]) -> Frame:
        module = str(its_globals.get("__name__"))
        return Frame(code, code.co_firstlineno, module, _library_of(code.co_filename, module))

    def reset_if_large(self) -> None:
        if len(self._codes) > _MAX_KNOWN:
            self._by_instruction = {}
            self._by_line = {}
            self._codes = []

    def note_loop(self, frame: FrameType) -> None:
        """Take the stack at a backward pass as that of the training loop."""
        stack = list(self.walk(frame))
        while stack and stack[-1].module.startswith(("torch.autograd", "torch._tensor")):
            stack.pop()
        self._loop_functions = {id(frame.code) for frame in stack}
        self._around_loop = tuple(stack[:-1])
        self._own_libraries = {frame.library for frame in stack} - FRAMEWORKS - {STANDARD} | {""}

    def is_own(self, frame: Frame) -> bool:
        """Whether it is the job's: outside the environment, or in an installed package that starts the training."""
        return frame.library in self._own_libraries

    def is_loop(self, frame: Frame) -> bool:
        return id(frame.code) in self._loop_functions

    def attribute(self, stack: Stack) -> Attribution:
        # A line such as trainer.train() is in every sample, and so says nothing. Such frames are skipped.
        first = 0
        for own, around in zip(stack[:-1], self._around_loop, strict=False):
            if own.code is not around.code or own.line != around.line:
                break
            first += 1
        inner = range(first, len(stack))
        own_frames = [i for i in inner if not stack[i].library] or [i for i in inner if self.is_own(stack[i])]
        if own_frames:
            place = own_frames[-1]
            entry = own_frames[0]
        else:
            place, entry = _innermost_of_library(stack, inner)
        return Attribution(
            place, entry, self._activity(stack[first:], stack[place + 1 :] if own_frames else stack[first:])
        )

    def _activity(self, inner: Stack, in_libraries: Stack) -> str:
        for frame in inner:
            if frame.library == METRICS:
                return ""
            if is_forward(frame) or frame.module.startswith(_COMPILED):
                return FORWARD
        # What the loop iterates over, or takes from a queue, is its loader.
        called = next((frame for frame in inner if not self.is_loop(frame)), None)
        if called and _is_loader(called):
            return DATA
        for frame in in_libraries[::-1]:
            for activity, modules in _ACTIVITIES:
                if frame.module.startswith(modules):
                    return activity
            if frame.code.co_name == "zero_grad":
                return OPTIMIZER
        return ""

    def _add_frame(self, key: tuple[int, int], frame: FrameType) -> Frame | None:
        code = frame.f_code
        found = None
        module = str(frame.f_globals.get("__name__"))
        is_wrapper = module == "torch.nn.modules.module" and code.co_name in _MODULE_WRAPPERS
        if not is_wrapper and not code.co_filename.startswith(_HOOK_FOLDER):
            line = frame.f_lineno or code.co_firstlineno
            made = Frame(code, line, module, _library_of(code.co_filename, module))
            found = self._by_line.setdefault((key[0], line), made)
        # The code is kept alive, so that no other gets its id.
        self._codes.append(code)
        self._by_instruction[key] = found
        return found


def format_stack(frames: list[tuple[FrameType, int]]) -> str:
    """Format frames and their lines like a traceback. It reads no source file, since the disk may be what hangs."""
    places = [(frame.f_code, line) for frame, line in frames if not frame.f_code.co_filename.startswith(_HOOK_FOLDER)]
    return "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n' for code, line in places[-_MAX_FORMATTED:]
    )


def awaits_work(frame: FrameType) -> bool:
    """Whether a frame is one of those in which a prompt or a worker of Ray's or of a pool waits for its next task."""
    file = frame.f_code.co_filename
    return file.endswith(_RAY_WORKER) or _library_of(file, "") == STANDARD


def is_forward(frame: Frame) -> bool:
    """Whether it is a module's forward method."""
    is_method = frame.code.co_varnames[:1] == ("self",)
    # DDP's forward only calls what it wraps, which under Lightning is the whole training_step.
    return is_method and frame.code.co_name == "forward" and frame.module != _DDP


def _is_loader(frame: Frame) -> bool:
    name = frame.code.co_name
    if frame.code.co_flags & inspect.CO_GENERATOR:
        return name != "<genexpr>"
    return name == "__next__" or (name == "get" and frame.module in ("queue", "multiprocessing.queues"))


def _library_of(file: str, module: str) -> str:
    package = module.partition(".")[0]
    if package in FRAMEWORKS or any(folder in file for folder in _INSTALLED):
        return package
    if any(mark in file for mark in _GENERATED):
        return "torch"
    return STANDARD if file.startswith(_STANDARD_FOLDER) else ""


def _innermost_of_library(stack: Stack, inner: range) -> tuple[int, int]:
    """The last and first frames of the library that a framework has called, such as a logger, or else of any."""
    named = [i for i in inner if stack[i].library != STANDARD] or list(inner)
    called = next((stack[i].library for i in named if stack[i].library not in FRAMEWORKS), None)
    if called is None:
        return named[-1], named[-1]
    frames = [i for i in named if stack[i].library == called]
    return frames[-1], frames[0]


def short_file(frame: Frame) -> str:
    """A library's file is named from its package on, and a notebook's cell as its user sees it."""
    file = frame.code.co_filename
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell and (cell := getattr(shell.compile, "format_code_name", lambda _: None)(file)):
        return str(cell[1])
    for folder in _INSTALLED:
        file = file.rpartition(folder)[2]
    return file
