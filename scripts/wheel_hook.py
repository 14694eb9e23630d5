"""Builds the command into the wheel, as a script, so that no Python starts before it."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent.parent
# What scripts/portable-binary exits with where it cannot work.
UNAVAILABLE = 3


def version() -> str:
    """Each commit has its own version, and a later one sorts higher, so that pip upgrades."""
    command = ["git", "log", "-1", "--format=+%ct.g%h"]
    commit = ""
    if shutil.which("git") and (ROOT / ".git").exists():
        commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return "0.1.0" + commit


class CommandHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            sys.exit("This takes Go 1.26. Install it, or install a wheel that `make wheel` built.")
        self._folder = tempfile.TemporaryDirectory(prefix="steplens-wheel-")
        binary = f"{self._folder.name}/steplens"
        status = subprocess.call([ROOT / "scripts/portable-binary", binary, self.metadata.version])
        platform = "manylinux_2_28_x86_64"
        if status == UNAVAILABLE:
            print("So this wheel is built with the system's compiler, and for this system alone.")
            release = "github.com/steplens/steplens/internal/cli.release"
            flags = ["-trimpath", "-ldflags", f"-s -X {release}={self.metadata.version}"]
            status = subprocess.call(
                ["go", "build", *flags, "-o", binary, "./cmd/steplens"], cwd=ROOT
            )
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        if status:
            sys.exit("The command could not be built: see the errors above.")
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)
        build_data["shared_scripts"][binary] = "steplens"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
