"""IPython and Jupyter. From the end of a cell until the job next trains, it is idle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._parts import Part

if TYPE_CHECKING:
    from .._hook import Hook


def attach(hook: Hook, part: Part, events: Any) -> None:
    def note_cell(_: object, event: str, *__: object, **___: object) -> None:
        if event == "pre_run_cell":
            hook.steps.breaks.restart_startup(hook.recorder.now())
        elif event == "post_run_cell" and hook.on_training_thread():
            hook.steps.begin_idle()

    part.patch(events.EventManager, "trigger", note_cell)
