"""Writes a recording's telemetry to files, as the Collector's file exporter does: each request after its length."""

from __future__ import annotations

import copy
import os
import tempfile
from collections import deque

from . import _otlp, _outbox
from ._features import Feature
from ._span import Span

# Resource attributes with these prefixes would tie the process to a launcher's run, or to nemo-lens's.
_OF_ANOTHER_RUN = ("steplens.launch.", "nemo.run.id", "run.id")
_MAX_JOB_SPANS = 100_000


class Spool:
    def __init__(self, run: str) -> None:
        self.run = run
        self.folder = tempfile.mkdtemp(prefix="steplens-recording-")
        self._feature = Feature("writing of the recording")
        self._began = _outbox.now()
        # Copies of the spans that the job's own SDK has ended.
        self.job_spans: deque[Span] = deque(maxlen=_MAX_JOB_SPANS)

    def add_spans(self, resource: dict[str, object], spans: list[Span]) -> None:
        """Add spans. One that began before the recording is cut to its start, and one that ended before is left out."""
        entries = []
        for span in (*spans, *(self.job_spans.popleft() for _ in range(len(self.job_spans)))):
            if span.start < self._began < span.end:
                span = copy.copy(span)
                span.start = self._began
                span.device_seconds = None
            if span.start >= self._began:
                entries.append(_otlp.span(span))
        if entries:
            self.add("traces", resource, entries)

    def add(self, signal: str, resource: dict[str, object], entries: list[bytes]) -> None:
        if self._feature.on:
            with self._feature, open(os.path.join(self.folder, f"{signal}.otlp"), "ab") as file:
                own = {key: value for key, value in resource.items() if not key.startswith(_OF_ANOTHER_RUN)}
                request = _otlp.request(_otlp.resource({**own, "steplens.run.id": self.run}), entries)
                file.write(len(request).to_bytes(4, "big") + request)


# The spool of the recording that is under way, if there is one.
current: Spool | None = None
