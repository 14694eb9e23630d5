"""Keeps the hook's failures away from the job: each feature that fails turns itself off, and warns once."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def warn(message: str) -> None:
    # Not through warnings, which a job may have made errors, nor sys.stderr, which it may have replaced.
    try:
        os.write(2, f"steplens: {message}\n".encode(errors="replace"))
    except OSError:
        pass


def raised() -> BaseException | None:
    """The exception that is on its way out through one of our wrappers, and not one that the job is handling."""
    error = sys.exc_info()[1]
    trace = error.__traceback__ if error is not None else None
    return error if trace and trace.tb_frame.f_globals.get("__name__", "").startswith(f"{__package__}.") else None


class Feature:
    """One thing that the hook does, named as the subject of a warning: "timing of checkpoints".

    An exception in a `with` block or in one of its callbacks turns it off, and does not reach the job.
    """

    __slots__ = ("is_compiling", "name", "on")

    def __init__(self, name: str, is_compiling: Callable[[], bool] = bool) -> None:
        self.name = name
        self.on = True
        # Wrappers call this before they touch any state, so that torch.compile traces only the job's own code.
        self.is_compiling = is_compiling

    def fail(self, error: BaseException) -> None:
        if self.on:
            self.on = False
            warn(f"{self.name} is off in process {os.getpid()}, and the job goes on: {error!r}")

    def __enter__(self) -> Feature:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.fail(error)
        return True

    def callback(self, action: Callable[..., object]) -> Callable[..., None]:
        """Make action safe to hand to PyTorch or the interpreter."""
        is_compiling = self.is_compiling

        def guarded(*args: Any, **kwargs: Any) -> None:
            if not is_compiling() and self.on:
                try:
                    action(*args, **kwargs)
                except Exception as error:
                    self.fail(error)

        return guarded

    def around(
        self, function: Callable[..., Any], begin: Callable[..., T | None], end: Callable[[T], object]
    ) -> Callable[..., Any]:
        """Wrap a function of the job's.

        begin gets its arguments, and returns a token. Unless that is None, end gets the token
        once the function has returned or raised.
        """
        is_compiling = self.is_compiling

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.on:
                return function(*args, **kwargs)
            try:
                token = begin(*args, **kwargs)
            except Exception as error:
                token = None
                self.fail(error)
            if token is None:
                return function(*args, **kwargs)
            try:
                return function(*args, **kwargs)
            finally:
                try:
                    end(token)
                except Exception as error:
                    self.fail(error)

        return wrapper

    def around_result(
        self, function: Callable[..., Any], begin: Callable[..., T | None], end: Callable[[T, Any], object]
    ) -> Callable[..., Any]:
        """Like around, but end also gets what the function returned, or None if it raised."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            token = self._begin(begin, args, kwargs)
            result = None
            try:
                return (result := function(*args, **kwargs))
            finally:
                self._end(end, token, result)

        return wrapper

    def around_async(
        self, function: Callable[..., Any], begin: Callable[..., T | None], end: Callable[[T, Any], object]
    ) -> Callable[..., Any]:
        """Like around_result, for a function whose result is awaited."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Wrong arguments raise here, as they would without us, and not once it is awaited.
            return timed(function(*args, **kwargs), args, kwargs)

        async def timed(awaitable: Any, args: Any, kwargs: Any) -> Any:
            token = self._begin(begin, args, kwargs)
            result = None
            try:
                return (result := await awaitable)
            finally:
                self._end(end, token, result)

        return wrapper

    def _begin(self, begin: Callable[..., T | None], args: Any, kwargs: Any) -> T | None:
        if self.on:
            with self:
                return begin(*args, **kwargs)
        return None

    def _end(self, end: Callable[[T, Any], object], token: T | None, result: object) -> None:
        if token is not None:
            with self:
                end(token, result)

    def patch(
        self,
        owner: Any,
        name: str,
        begin: Callable[..., T | None],
        end: Callable[[T], object] = id,
        also: Any = None,
    ) -> None:
        """Wrap owner.name as around does.

        also is the module that defines the function, if owner only exports it: pickle requires the two to agree.
        """
        function = getattr(owner, name)
        _replace(owner, name, lambda original: self.around(original, begin, end))
        if getattr(also, name, None) is function:
            setattr(also, name, getattr(owner, name))

    def watch(self, owner: Any, name: str, note: Callable[[Any, tuple[Any, ...]], object]) -> None:
        """Have note get the result and the positional arguments of each call of owner.name that returns."""
        guarded = self.callback(note)

        def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(function)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                result = function(*args, **kwargs)
                guarded(result, args)
                return result

            return wrapper

        _replace(owner, name, wrap)


def _replace(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace owner.name by its wrapper. A static or class method stays one, or its callers would break."""
    declared = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
    if isinstance(declared, (staticmethod, classmethod)):
        setattr(owner, name, type(declared)(wrap(declared.__func__)))
    else:
        setattr(owner, name, wrap(getattr(owner, name)))
