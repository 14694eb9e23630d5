"""Runs the steplens command, which does all of the storing and the analysis."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import shutil
import subprocess
from collections.abc import Mapping

Path = str | os.PathLike[str]


class Error(Exception):
    """What steplens could not do. Its text says why, and what to do."""


@functools.cache
def find() -> str:
    """The command that came with this package: the launcher's, or the wheel's, whose folder need not be on PATH."""
    candidates = [os.environ.get("_STEPLENS_COMMAND")]
    for wheel in importlib.metadata.distributions(name="steplens"):
        candidates += (str(file.locate()) for file in wheel.files or () if file.parts[-2:] == ("bin", "steplens"))
    # With --target, pip moves the command after it has listed the files.
    candidates.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "steplens"))
    for candidate in (*candidates, "steplens"):
        if found := candidate and shutil.which(candidate):
            return found
    raise Error("the steplens command is not installed: install the wheel that `make wheel` builds, or put it on PATH")


def run(command: str, flags: Mapping[str, object], *arguments: Path, timeout: float | None = None) -> tuple[str, str]:
    """Run a subcommand, and return its output and its warnings. A flag that is None is left out."""
    line = [find(), command, *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    try:
        done = subprocess.run(
            [*line, "--", *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"cannot run steplens {command}: {error}") from None
    stderr = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        raise Error(stderr.removeprefix("steplens: ").partition("\nRun '")[0] or f"it ended with {done.returncode}")
    return done.stdout.decode(errors="replace"), stderr
