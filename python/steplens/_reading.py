"""Reads reports, runs and the results of SQL. In each, data is the folder that the command takes as --data."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from . import _command
from ._command import Path
from ._results import Diff, Report, Run


def _ask(command: str, flags: Mapping[str, object], data: Path | None, *arguments: Path) -> Any:
    output, warnings = _command.run(command, {**flags, "data": data and os.fspath(data)}, *arguments)
    if warnings:
        print(warnings, file=sys.stderr)
    return json.loads(output)


def _name_of(run: Report | Run | Path) -> Path:
    return run.id if isinstance(run, (Report, Run)) else run


def report(
    *run: Run | Path,
    steps: str | None = None,
    since: str | None = None,
    until: str | None = None,
    slo: str | None = None,
    data: Path | None = None,
) -> Report:
    """Report on a stored run, on the one run in some files, or with no argument on the run that was active last.

    steps, since, until and slo are written as the command's flags are: "20-59", "10m", "ttft=500ms".
    """
    flags = {"every-form": True, "steps": steps, "since": since, "until": until, "slo": slo}
    return Report._of(_ask("report", flags, data, *map(_name_of, run)))


def diff(
    before: Report | Run | Path, after: Report | Run | Path, *, steps: str | None = None, data: Path | None = None
) -> Diff:
    """Say what got slower or faster between two runs, each of which is stored, or is a file or a folder."""
    return Diff(**_ask("diff", {"every-form": True, "steps": steps}, data, _name_of(before), _name_of(after)))


def runs(*, data: Path | None = None) -> list[Run]:
    """List the stored runs, the last active first. `pandas.DataFrame(runs())` makes a table of them."""
    return [Run._of(run) for run in _ask("runs", {"json": True}, data)["runs"]]


def sql(query: str, *, data: Path | None = None) -> list[dict[str, Any]]:
    """Run one read-only query over the views spans, steps, rollouts, requests, metrics and logs.

    Each row is a dictionary, so `pandas.DataFrame(sql(query))` makes a table. Times are text in RFC 3339.
    """
    rows: list[dict[str, Any]] = _ask("sql", {"format": "json"}, data, query)
    return rows
