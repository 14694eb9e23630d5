"""IPython and Jupyter. From the end of a cell until the job next trains, it is idle."""

from __future__ import annotations

from typing import Any

from .._adapter import Adapter
from .._core import Core
from .._features import Feature


def attach(core: Core, feature: Feature, events: Any) -> None:
    def note_cell(_: object, event: str, *__: object, **___: object) -> None:
        if event == "pre_run_cell":
            core.steps.breaks.restart_startup(core.recorder.now())
        elif event == "post_run_cell" and core.on_training_thread():
            core.steps.begin_idle()

    feature.patch(events.EventManager, "trigger", note_cell)


ADAPTER = Adapter(packages=[], modules={"IPython.core.events": attach})
