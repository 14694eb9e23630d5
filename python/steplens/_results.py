"""The values that steplens gives back. Their fields have the names and meanings of the JSON report's keys."""

from __future__ import annotations

import dataclasses
import html
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from . import _trackers


def _fields_of(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.name] for each in dataclasses.fields(kind) if each.name in values}


def _parse_time(text: str | None) -> datetime | None:
    if not text:
        return None
    # Python 3.10 reads neither a Z nor nanoseconds.
    whole, _, fraction = text.rstrip("Z").partition(".")
    return datetime.fromisoformat(whole).replace(tzinfo=timezone.utc) + timedelta(seconds=float(f"0.{fraction}"))


@dataclass(frozen=True)
class Source:
    """What the command was given for a report: an id or paths, the data folder, and the flags that narrow it."""

    arguments: tuple[str, ...]
    data: str | None = None
    narrowing: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """A stored run."""

    id: str
    spans: int
    processes: int
    start: datetime | None
    end: datetime | None

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> Run:
        times = {name: _parse_time(values.get(name)) for name in ("start", "end")}
        return cls(**{**_fields_of(cls, values), **times})


@dataclass(frozen=True)
class Finding:
    """Time that could be won back, or a fault. A field that does not apply is empty."""

    kind: str
    summary: str
    cost_seconds: float = 0
    advice: str = ""
    evidence: list[str] = field(default_factory=list)
    cause: str = ""
    function: str = ""
    place: str = ""
    phase: str = ""
    ranks: list[int] = field(default_factory=list)
    ongoing: bool = False


@dataclass(frozen=True)
class Budget:
    """Where a run's wall time went. The parts add up to seconds, and the job's own phases lie within them."""

    seconds: float
    parts: dict[str, float]
    phases: dict[str, float]

    @classmethod
    def _from_json(cls, values: dict[str, Any]) -> Budget:
        phases: dict[str, float] = {}
        for phase in values.get("phases", ()):
            phases[phase["name"]] = phases.get(phase["name"], 0) + phase["seconds"]
        return cls(values["seconds"], values["parts"], phases)


@dataclass(frozen=True, repr=False)
class Report:
    """The report on one run. It prints as text, and shows in Jupyter as the HTML report."""

    id: str
    findings: list[Finding]
    #: Whether there was enough to look for problems in. If not, having no findings says nothing.
    judged: bool
    #: What the data could not tell, and what to turn on.
    hints: list[str]
    #: None for a run that neither trains nor has RL steps.
    budget: Budget | None
    #: All of it, as an entry of `steplens report --json`.
    json: dict[str, Any]
    text: str
    markdown: str
    #: A page that needs no server.
    html: str
    _source: Source

    @classmethod
    def _from_json(cls, forms: dict[str, Any], source: Source) -> Report:
        run = forms["json"]
        findings = [Finding(**_fields_of(Finding, each)) for each in run["findings"]]
        budget = Budget._from_json(run["budget"]) if "budget" in run else None
        return cls(run["id"], findings, run["judged"], run.get("hints", []), budget, **forms, _source=source)

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        # In a frame, its styles and scripts cannot touch the notebook's.
        frame = 'title="steplens" sandbox="allow-scripts" style="width: 100%; height: 44em; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'

    def log_to(self, tracker: object) -> None:
        """Log the budget, the findings and the HTML report to the job's own run, under the name steplens.

        tracker is a Weights & Biases run, an MLflow run, or a TensorBoard SummaryWriter.
        The modules wandb and mlflow stand for their active runs.
        """
        rows = [[getattr(finding, column) for column in _trackers.COLUMNS] for finding in self.findings]
        _trackers.log(_trackers.Content(self._metrics(), rows, self.markdown, self.html), tracker)

    def _metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"findings": len(self.findings)}
        if self.budget:
            metrics["seconds"] = self.budget.seconds
            metrics.update((f"budget/{part}", seconds) for part, seconds in self.budget.parts.items())
            metrics.update((f"phases/{name}", seconds) for name, seconds in self.budget.phases.items())
        if goodput := self.json.get("training", {}).get("goodput", {}).get("share"):
            metrics["goodput"] = goodput
        return {f"steplens/{name}": value for name, value in metrics.items()}


@dataclass(frozen=True, repr=False)
class Diff:
    """What changed between two runs. It prints as text, and shows in Jupyter as Markdown."""

    #: As `steplens diff --json` has it.
    json: dict[str, Any]
    text: str
    markdown: str

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_markdown_(self) -> str:
        return self.markdown
