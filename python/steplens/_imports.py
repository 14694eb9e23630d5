"""Runs code once a module has been imported, without importing it.

Every process of a job loads this file, so it imports only sys.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_waiting: "dict[str, list[Callable[[Any], None]]]" = {}


def after_import(name: str, action: "Callable[[Any], None]") -> None:
    """Call action with the module once that has run, which may be now. What action raises becomes a warning."""
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    if module is not None and not getattr(spec, "_initializing", False):
        _run(action, name, module)
        return
    _waiting.setdefault(name, []).append(action)
    if module is not None:
        _await_running_import(name, spec)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _await_running_import(name: str, spec: "Any") -> None:
    """Run a module's actions when the import that is under way ends.

    A framework that is the first to import torch is only half defined when the hook attaches.
    It is too late to replace its loader, but importlib clears the spec's _initializing at the end.
    """
    original: Any = type(spec)

    def set_attribute(self: "Any", key: str, value: object) -> None:
        original.__setattr__(self, key, value)
        if key == "_initializing" and not value:
            self.__class__ = original
            # A module whose import failed has been removed.
            if name in sys.modules:
                _run_waiting(name, sys.modules[name])

    spec.__class__ = type(original.__name__, (original,), {"__setattr__": set_attribute})


def _run_waiting(name: str, module: object) -> None:
    for action in _waiting.pop(name, ()):
        _run(action, name, module)


def _run(action: "Callable[[Any], None]", name: str, module: object) -> None:
    try:
        action(module)
    except Exception as error:
        from ._features import warn

        warn(f"{name} is not timed: {error!r}")


class _Finder:
    """Gives the awaited modules a _Loader. A name stays awaited until it has run, since a job may only look it up."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _waiting:
            return None
        # Only the later finders: an earlier one may itself be asking all the others.
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    loader: Any = _Loader(spec)
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "Any") -> None:
        self._spec = spec
        self._loader = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _run_waiting(name, module)
