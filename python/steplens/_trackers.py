"""Logs a report to an experiment tracker. A tracker is imported only once the job has passed one of its objects."""

from __future__ import annotations

import importlib
import os
import re
from types import ModuleType
from typing import Any, NamedTuple

from ._command import Error

# The fields of a finding that go into its row of a table.
COLUMNS = ["kind", "summary", "cost_seconds", "function", "place", "advice"]


class Content(NamedTuple):
    """What is logged of a report."""

    metrics: dict[str, float]
    rows: list[list[object]]
    markdown: str
    html: str


def log(content: Content, tracker: Any) -> None:
    names = [tracker.__name__] if isinstance(tracker, ModuleType) else [kind.__module__ for kind in type(tracker).mro()]
    libraries = {name.partition(".")[0] for name in names}
    if "wandb" in libraries:
        _log_to_wandb(content, tracker.run if isinstance(tracker, ModuleType) else tracker)
    elif "mlflow" in libraries and (isinstance(tracker, ModuleType) or hasattr(tracker, "info")):
        _log_to_mlflow(content, tracker.active_run() if isinstance(tracker, ModuleType) else tracker)
    elif hasattr(tracker, "add_text") and hasattr(tracker, "add_scalar"):
        _log_to_tensorboard(content, tracker)
    else:
        raise TypeError(f"log_to takes a run of Weights & Biases or MLflow, or a SummaryWriter, not {tracker!r}")


def _log_to_wandb(content: Content, run: Any) -> None:
    if run is None:
        raise Error("Weights & Biases has no active run: call log_to after wandb.init() and before finish()")
    wandb = importlib.import_module("wandb")
    media = {
        "steplens/findings_table": wandb.Table(columns=COLUMNS, data=content.rows),
        "steplens/report": wandb.Html(content.html, inject=False),
    }
    # Without a commit the job's own count of steps stays as it is. The row is sent with its next, or at the end.
    run.log({**content.metrics, **media}, commit=False)


def _log_to_mlflow(content: Content, run: Any) -> None:
    if run is None:
        raise Error("MLflow has no active run: call log_to within mlflow.start_run()")
    client = importlib.import_module("mlflow").MlflowClient()
    id = run.info.run_id
    metrics: dict[str, float] = {}
    for name, value in content.metrics.items():
        # MLflow refuses most punctuation, and a name that could be read as another path.
        name = re.sub(r"[^\w ./-]|(?<=/)[./]|/$", "_", name)
        metrics[name] = metrics.get(name, 0) + value
    for name, value in metrics.items():
        client.log_metric(id, name, value)
    client.log_dict(id, {"columns": COLUMNS, "data": content.rows}, "steplens/findings.json")
    client.log_text(id, content.markdown, "steplens/report.md")
    client.log_text(id, content.html, "steplens/report.html")


def _log_to_tensorboard(content: Content, writer: Any) -> None:
    for name, value in content.metrics.items():
        writer.add_scalar(name, value)
    writer.add_text("steplens/report", content.markdown)
    writer.flush()
    # TensorBoard shows no pages, so this one lies beside the events. tensorboardX has only the attribute.
    folder = os.fspath(writer.get_logdir() if hasattr(writer, "get_logdir") else writer.logdir)
    path = f"{folder}/steplens-report.html"
    with importlib.import_module("fsspec").open(path, "wb") if "://" in folder else open(path, "wb") as file:
        file.write(content.html.encode())
