"""What a job calls to name its own phases and figures. While the hook is off, they do next to nothing."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Generator
from threading import get_ident
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar, cast, overload

if TYPE_CHECKING:
    from ._blocks import Blocks, OpenBlock

Function = TypeVar("Function", bound=Callable[..., Any])

# The groups and presets are those of the Go library.
_DEFAULT = ("job", "checkpoint", "evaluate", "rollout", "request")
_PRESETS = {
    "default": _DEFAULT,
    "per_step": (*_DEFAULT, "model_init", "load_checkpoint", "step", "forward_backward", "optimizer"),
}
_IN_A_COROUTINE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Set while the hook is on.
blocks: Blocks | None = None
# The groups that are on, or None until they are set or first needed.
_groups: frozenset[str] | None = None


def set_span_groups(groups: str) -> None:
    """Turn on the groups that are listed, with commas between them, and turn off the rest.

    "all" is every group. At first they are those of STEPLENS_SPAN_GROUPS, or else "per_step".
    """
    global _groups
    _groups = _parse_groups(groups)


def _parse_groups(groups: str) -> frozenset[str]:
    names = [name.strip().lower() for name in groups.split(",")]
    return frozenset(group for name in names for group in _PRESETS.get(name, (name,)))


def _is_on(group: str) -> bool:
    global _groups
    if _groups is None:
        _groups = _parse_groups(os.environ.get("STEPLENS_SPAN_GROUPS", "").strip() or "per_step")
    return group.lower() in _groups or "all" in _groups


def _is_compiling() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_compiling())


def _is_recording() -> bool:
    """Wrappers ask through this. If one named `blocks`, cloudpickle would try to copy the whole hook with it."""
    return not _is_compiling() and blocks is not None


class Block:
    """What span returns: a context manager, and a decorator. It may be used again, and by several threads."""

    __slots__ = ("_group", "_name", "_open")

    def __init__(self, name: str, group: str | None) -> None:
        self._name = name
        self._group = group
        # By thread, the uses of this block that have been entered and not left.
        self._open: dict[int, list[OpenBlock | None]] | None = None

    def _begin(self, concurrent: bool = False) -> OpenBlock | None:
        # It is read once, since another thread may turn the hook off.
        current = blocks
        if current is None or not (self._group is None or _is_on(self._group)):
            return None
        return current.begin(self._name, concurrent)

    def __enter__(self) -> None:
        if blocks is not None and not _is_compiling():
            opened = self._begin(bool(sys._getframe(1).f_code.co_flags & _IN_A_COROUTINE))
            self._open = self._open or {}
            self._open.setdefault(get_ident(), []).append(opened)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._open and not _is_compiling():
            stack = self._open.get(get_ident())
            opened = stack.pop() if stack else None
            if opened:
                opened.end(error)

    def __reduce__(self) -> tuple[object, ...]:
        return Block, (self._name, self._group)

    def __call__(self, function: Function) -> Function:
        if isinstance(function, (staticmethod, classmethod)):
            return cast(Function, type(function)(self(function.__func__)))
        # A module that became a function would lose its parameters, and a class its identity.
        if not (inspect.isroutine(function) or isinstance(function, functools.partial)):
            raise TypeError(f"span decorates functions, not {function!r}: decorate its method, or use `with span(...)`")
        wrap: Callable[[Any], Callable[..., Any]] = self._around
        if inspect.iscoroutinefunction(function):
            wrap = self._around_coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = self._around_generator
        return cast(Function, functools.wraps(function)(wrap(function)))

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (opened := self._begin()) is None:
            return function(*args, **kwargs)
        with opened:
            return function(*args, **kwargs)

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if not _is_recording():
                return function(*args, **kwargs)
            return self._call(function, *args, **kwargs)

        # Each wrapper needs its own code object: torch.compile caches graphs by code, and allows each only a few.
        timed.__code__ = timed.__code__.replace()
        return timed

    def _around_coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def timed(*args: Any, **kwargs: Any) -> Any:
            with self._begin(concurrent=True) or contextlib.nullcontext():
                return await function(*args, **kwargs)

        return timed

    def _around_generator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Time the making of each item, and not what the caller does with it."""

        def timed(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with contextlib.closing(function(*args, **kwargs)) as items:
                resume = items.send
                given = None
                while True:
                    try:
                        item = self._call(resume, given)
                    except StopIteration as end:
                        return end.value
                    try:
                        resume = items.send
                        given = yield item
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, given = items.throw, error

        return timed


@overload
def span(name: str, *, group: str | None = None) -> Block: ...
@overload
def span(name: Function, *, group: str | None = None) -> Function: ...
def span(name: str | Callable[..., Any], *, group: str | None = None) -> object:
    """Name a block or a function as a phase of the step: `with span("augment"):`, `@span("augment")` or `@span`.

    One with a group is recorded only while that group is on: see set_span_groups.
    Within a compiled function it does nothing, and breaks no graph.
    """
    if not isinstance(name, str):
        return Block(getattr(name, "__name__", type(name).__name__), group)(name)
    # The compiler can resume after a graph break within this context, and not within one of ours.
    return contextlib.nullcontext() if _is_compiling() else Block(name, group)


def figure(name: str, value: SupportsFloat) -> None:
    """Record a number for the current step, which is the last one until the next fetches its batch.

    A tensor on the GPU is read later, without waiting for it. Several values in one step give their mean.
    """
    if not _is_compiling() and (current := blocks) is not None:
        current.note_figure(name, value)
