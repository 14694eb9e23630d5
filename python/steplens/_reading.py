"""Reads reports, runs and the results of SQL. In each, data is the folder that the command takes as --data."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from . import _command
from ._command import Error, Path
from ._results import Diff, Report, Run, Source


def _run_for_json(command: str, flags: Mapping[str, object], data: Path | None, *arguments: Path) -> Any:
    output, warnings = _command.run(command, {**flags, "data": data and os.fspath(data)}, *arguments)
    if warnings:
        print(warnings, file=sys.stderr)
    return json.loads(output)


def _argument(run: Run | Path) -> str:
    if isinstance(run, Run):
        return run.id
    if not isinstance(run, (str, os.PathLike)):
        raise TypeError(f"give a run's id, a path or a Run, and of a recording its report, not {run!r}")
    return os.fspath(run)


def _source(run: Iterable[Run | Path], data: Path | None, **narrowing: str | None) -> Source:
    given = {flag: value for flag, value in narrowing.items() if value is not None}
    return Source(tuple(map(_argument, run)), None if data is None else os.path.abspath(data), given)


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
    if len(run) > 1 and any(isinstance(each, Run) for each in run):
        raise Error("a report is on one stored run: use diff to compare two")
    source = _source(run, data, steps=steps, since=since, until=until)
    forms = _run_for_json(
        "report", {"every-form": True, "slo": slo, **source.narrowing}, source.data, *source.arguments
    )
    # The source must stay valid if the working folder changes, or another run becomes the last active.
    id = forms["json"]["id"]
    arguments = tuple(
        each if each == id or not os.path.exists(each) else os.path.abspath(each) for each in source.arguments
    )
    return Report._from_json(forms, dataclasses.replace(source, arguments=arguments or (id,)))


def diff(
    before: Report | Run | Path, after: Report | Run | Path, *, steps: str | None = None, data: Path | None = None
) -> Diff:
    """Say what got slower or faster between two runs, each of which is stored, or is a file or a folder.

    A report stands for what it was made from, which is read again.
    """
    sides = [side._source if isinstance(side, Report) else _source([side], data) for side in (before, after)]
    folders = {side.data for side in sides if not os.path.isabs(side.arguments[0])}
    if any(len(side.arguments) > 1 for side in sides):
        raise Error("diff takes one file or folder for each run: put a run's files in a folder")
    if sides[0].narrowing != sides[1].narrowing:
        raise Error("diff takes the same steps and times of both runs, and these reports were narrowed differently")
    if len(folders) > 1:
        raise Error("diff takes two runs of one data folder: give it as data, or export one run and give the file")
    flags = {"every-form": True, **sides[0].narrowing, **({"steps": steps} if steps else {})}
    return Diff(
        **_run_for_json("diff", flags, folders.pop() if folders else data, *(side.arguments[0] for side in sides))
    )


def runs(*, data: Path | None = None) -> list[Run]:
    """List the stored runs, the last active first. `pandas.DataFrame(runs())` makes a table of them."""
    return [Run._from_json(run) for run in _run_for_json("runs", {"json": True}, data)["runs"]]


def sql(query: str, *, data: Path | None = None) -> list[dict[str, Any]]:
    """Run one read-only query over the views spans, steps, rollouts, requests, metrics and logs.

    Each row is a dictionary, so `pandas.DataFrame(sql(query))` makes a table. Times are text in RFC 3339.
    """
    rows: list[dict[str, Any]] = _run_for_json("sql", {"format": "json"}, data, query)
    return rows
