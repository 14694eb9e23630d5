"""What a file in _frameworks declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._core import Core
from ._features import Feature


class Adapter(NamedTuple):
    # The framework's packages. Their versions are reported, and their frames are not taken for the job's own code.
    packages: Sequence[str]
    # For each of its modules, the function that attaches to it. That is called with the module once both it and
    # torch have been imported. If it raises, as when a name has gone, the feature is turned off with a warning.
    modules: Mapping[str, Callable[[Core, Feature, Any], None]]
