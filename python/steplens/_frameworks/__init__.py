"""Adapters, which add what cannot be inferred: a framework's step numbers, its layout, and the ends of its breaks.

Every module in this folder is loaded, and has an Adapter called ADAPTER. None imports its framework.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil

from .. import _setup, _stacks
from .._adapter import Adapter
from .._core import Core
from .._features import Feature
from .._imports import after_import


def attach(core: Core) -> None:
    for file in pkgutil.iter_modules(__path__):
        with Feature(f"the adapter for {file.name}"):
            adapter: Adapter = importlib.import_module(f"{__name__}.{file.name}").ADAPTER
            _setup.VERSIONED.update(adapter.packages)
            _stacks.FRAMEWORKS.update(package.partition(".")[0] for package in adapter.packages)
            for name in adapter.modules:
                after_import(name, functools.partial(_attach_to_module, core, adapter, name))


def _attach_to_module(core: Core, adapter: Adapter, name: str, module: object) -> None:
    with core.feature(f"the adapter for {name}") as feature:
        adapter.modules[name](core, feature, module)
