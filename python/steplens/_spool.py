"""Writes a recording's telemetry to files, as the Collector's file exporter does: each request after its length."""

from __future__ import annotations

import os
import tempfile

from . import _otlp
from ._parts import Part

# These tie a process to a launcher's run, or to nemo-lens's.
_OF_ANOTHER_RUN = ("steplens.launch.", "nemo.run.id", "run.id")


class Spool:
    def __init__(self, run: str) -> None:
        self.run = run
        self.folder = tempfile.mkdtemp(prefix="steplens-recording-")
        self._part = Part("writing of the recording")

    def add(self, signal: str, resource: dict[str, object], entries: list[bytes]) -> None:
        if self._part.on:
            with self._part, open(os.path.join(self.folder, f"{signal}.otlp"), "ab") as file:
                own = {key: value for key, value in resource.items() if not key.startswith(_OF_ANOTHER_RUN)}
                request = _otlp.request(_otlp.resource({**own, "steplens.run.id": self.run}), entries)
                file.write(len(request).to_bytes(4, "big") + request)
