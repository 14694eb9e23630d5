"""Ray. An actor's methods are spans, and each is the child of its caller's wait for it. None of this needs PyTorch.

The caller and the actor both know the task's id, and make the trace's id and the wait's from that.
So nothing is added to a call.
"""

from __future__ import annotations

from typing import Any

from .._parts import Part
from .actors import Actor
from .waits import Waits

_waits = Waits()


def attach_executor(module: Any) -> None:
    with Part("timing of Ray's actors") as part:
        Actor(part).attach(module.FunctionActorManager)


def attach_calls(module: Any) -> None:
    with Part("noting of calls to Ray's actors") as part:
        handle = module.ActorHandle
        handle._actor_method_call = part.around_result(handle._actor_method_call, _waits.name_call, _waits.note_call)


def attach_waits(worker: Any) -> None:
    # Ray wraps this module's functions only after it has run, so a job that pickles them finds ours under their names.
    with Part("timing of waits for Ray's actors") as part:
        _waits.attach(part, worker)
