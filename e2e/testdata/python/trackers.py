"""Logs the report on some files to each real tracker, offline, and reads back what that kept."""

import json
import os
import sys
from pathlib import Path

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="1")

import mlflow
import steplens
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

report = steplens.report(sys.argv[1])
code, summary = report.budget.parts["code"], report.findings[0].summary

mlflow.set_tracking_uri("sqlite:///mlflow.db")
for library in (wandb, mlflow):
    try:
        report.log_to(library)
        sys.exit("there was no run to log to")
    except steplens.Error as error:
        assert "no active run" in str(error)

run = wandb.init(dir=".")
run.log({"loss": 1})
report.log_to(wandb)
assert run.step == 1, "the job's own steps have moved"
run.log({"loss": 0.5})
assert run.summary["steplens/budget/code"] == code
run.finish()
(table,), (page,) = (list(Path(run.dir).rglob(name)) for name in ("*.table.json", "*.html"))
assert json.loads(table.read_text())["data"][0][1] == summary
assert page.read_text() == report.html

with mlflow.start_run() as run:
    report.log_to(mlflow)
kept = mlflow.get_run(run.info.run_id)
assert kept.data.metrics["steplens/budget/code"] == code
folder = f"{kept.info.artifact_uri}/steplens"
assert mlflow.artifacts.load_dict(f"{folder}/findings.json")["data"][0][1] == summary
assert mlflow.artifacts.load_text(f"{folder}/report.html") == report.html

with SummaryWriter("events") as writer:
    report.log_to(writer)
events = EventAccumulator("events").Reload()
assert abs(events.Scalars("steplens/budget/code")[0].value - code) < 0.001
text = events.Tensors("steplens/report/text_summary")[0].tensor_proto.string_val[0]
assert text.decode() == report.markdown
assert Path("events/steplens-report.html").read_text() == report.html
