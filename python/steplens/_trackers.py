"""Logs a report to an experiment tracker. None is imported here unless the job has handed over one of its objects."""

from __future__ import annotations

import importlib
import os
import re
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._command import Error

if TYPE_CHECKING:
    from ._results import Report

_COLUMNS = ["kind", "summary", "cost_seconds", "function", "place", "advice"]


def log(report: Report, tracker: Any) -> None:
    names = [tracker.__name__] if isinstance(tracker, ModuleType) else [kind.__module__ for kind in type(tracker).mro()]
    libraries = {name.partition(".")[0] for name in names}
    if "wandb" in libraries:
        _log_to_wandb(report, tracker.run if isinstance(tracker, ModuleType) else tracker)
    elif "mlflow" in libraries and (isinstance(tracker, ModuleType) or hasattr(tracker, "info")):
        _log_to_mlflow(report, tracker.active_run() if isinstance(tracker, ModuleType) else tracker)
    elif hasattr(tracker, "add_text") and hasattr(tracker, "add_scalar"):
        _log_to_tensorboard(report, tracker)
    else:
        raise TypeError(f"log_to takes a run of Weights & Biases or MLflow, or a SummaryWriter, not {tracker!r}")


def _figures(report: Report) -> dict[str, float]:
    figures: dict[str, float] = {"findings": len(report.findings)}
    if budget := report.budget:
        figures["seconds"] = budget.seconds
        figures.update((f"budget/{part}", seconds) for part, seconds in budget.parts.items())
        figures.update((f"phases/{name}", seconds) for name, seconds in budget.phases.items())
    if goodput := report.json.get("training", {}).get("goodput", {}).get("share"):
        figures["goodput"] = goodput
    return {f"steplens/{name}": value for name, value in figures.items()}


def _rows(report: Report) -> list[list[object]]:
    return [[getattr(finding, column) for column in _COLUMNS] for finding in report.findings]


def _log_to_wandb(report: Report, run: Any) -> None:
    if run is None:
        raise Error("Weights & Biases has no active run: call log_to after wandb.init() and before finish()")
    wandb = importlib.import_module("wandb")
    media = {
        "steplens/findings_table": wandb.Table(columns=_COLUMNS, data=_rows(report)),
        "steplens/report": wandb.Html(report.html, inject=False),
    }
    # Without a commit the job's own count of steps stays as it is. The row is sent with its next, or at the end.
    run.log({**_figures(report), **media}, commit=False)


def _log_to_mlflow(report: Report, run: Any) -> None:
    if run is None:
        raise Error("MLflow has no active run: call log_to within mlflow.start_run()")
    client, id = importlib.import_module("mlflow").MlflowClient(), run.info.run_id
    metrics: dict[str, float] = {}
    for name, value in _figures(report).items():
        # MLflow refuses most punctuation, and a name that could be read as another path.
        name = re.sub(r"[^\w ./-]|(?<=/)[./]|/$", "_", name)
        metrics[name] = metrics.get(name, 0) + value
    for name, value in metrics.items():
        client.log_metric(id, name, value)
    client.log_dict(id, {"columns": _COLUMNS, "data": _rows(report)}, "steplens/findings.json")
    client.log_text(id, report.markdown, "steplens/report.md")
    client.log_text(id, report.html, "steplens/report.html")


def _log_to_tensorboard(report: Report, writer: Any) -> None:
    for name, value in _figures(report).items():
        writer.add_scalar(name, value)
    writer.add_text("steplens/report", report.markdown)
    writer.flush()
    # TensorBoard shows no pages, so this one lies beside the events. tensorboardX has only the attribute.
    folder = os.fspath(writer.get_logdir() if hasattr(writer, "get_logdir") else writer.logdir)
    path = f"{folder}/steplens-report.html"
    with importlib.import_module("fsspec").open(path, "wb") if "://" in folder else open(path, "wb") as file:
        file.write(report.html.encode())
