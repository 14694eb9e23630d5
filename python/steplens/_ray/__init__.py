"""Ray. An actor's methods are spans, and each is the child of its caller's wait for it. None of this needs PyTorch.

The caller and the actor both know the task's id, and make the trace's id and the wait's from that.
So nothing is added to a call.
"""

from __future__ import annotations

from typing import Any

from .._features import Feature
from .actors import Actor
from .waits import Waits

_waits = Waits()


def attach_executor(module: Any) -> None:
    with Feature("timing of Ray's actors") as feature:
        Actor(feature).attach(module.FunctionActorManager)


def attach_calls(module: Any) -> None:
    with Feature("noting of calls to Ray's actors") as feature:
        handle = module.ActorHandle
        handle._actor_method_call = feature.around_result(handle._actor_method_call, _waits.name_call, _waits.note_call)


def attach_waits(worker: Any) -> None:
    # Ray wraps this module's functions only after it has run, so a job that pickles them finds ours under their names.
    with Feature("timing of waits for Ray's actors") as feature:
        _waits.attach(feature, worker)
