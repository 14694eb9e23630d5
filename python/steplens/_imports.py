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
    """Call action with the module, now if it is loaded. What action raises becomes a warning."""
    module = sys.modules.get(name)
    if module is not None:
        _run(action, name, module)
        return
    _waiting.setdefault(name, []).append(action)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _run(action: "Callable[[Any], None]", name: str, module: object) -> None:
    try:
        action(module)
    except Exception as error:
        from ._parts import warn

        warn(f"{name} is not timed: {error!r}")


class _Finder:
    # It stays until the module has run, because a job may look a module up without importing it.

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
        for action in _waiting.pop(name, ()):
            _run(action, name, module)
