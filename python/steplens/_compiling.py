"""Attaches to torch.compile: how long it compiles, and what made it compile a function again."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

from . import _otlp
from ._core import Core
from ._features import Feature
from ._span import COMPILE, Span
from ._stacks import short_file

# A failed guard quotes source text and values. Only its kind and a variable's name are taken from it.
_NAME = r"(?P<name>[A-Za-z_][\w.]{0,63})"
_CHANGES = (
    (rf"tensor '{_NAME}.*' size mismatch at index (?P<index>\d+)", "the size of dimension {index} of {name}"),
    (rf"tensor '{_NAME}.*' rank mismatch", "the number of dimensions of {name}"),
    (rf"tensor '{_NAME}.*' (?P<what>dtype|stride|requires_grad) mismatch", "the {what} of {name}"),
    (r"GLOBAL_STATE changed: (?P<what>\w+)", "PyTorch's {what}"),
    (rf"len\({_NAME}", "the length of {name}"),
    (rf"___check_type_id\({_NAME}", "the type of {name}"),
    (rf"___check_obj_id\({_NAME}", "the object in {name}"),
    (rf"(\d+ <= )?{_NAME}\.size\(\)\[(?P<index>\d+)\]", "the size of dimension {index} of {name}"),
    (rf"type\({_NAME}", "the type of {name}"),
    (rf"{_NAME}[^\s(]* (==|is) ", "the value of {name}"),
)


def what_changed(reason: str) -> str:
    """Put a guard's failure in words, or return "" for one that is not known."""
    # It begins with the number of the compilation, and may name a variable as L['x'] or G['x'].
    guard = re.sub(r"\b[LG]\['(\w+)'\]", r"\1", re.sub(r"^\S+: ", "", reason))
    for pattern, text in _CHANGES:
        if found := re.match(pattern, guard):
            # PyTorch wraps its own layers in a function that takes these.
            return re.sub(r"\b(kw)?args$", "an argument", text.format(**found.groupdict()))
    return ""


def attach(core: Core, dynamo: Any) -> None:
    _attach_timing(core, dynamo)
    with Feature("reading of the reasons to recompile") as feature:
        find_reasons = dynamo.convert_frame.get_and_maybe_log_recompilation_reasons
        note = feature.callback(functools.partial(_note_recompilation, core))

        @functools.wraps(find_reasons)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            reasons = find_reasons(*args, **kwargs)
            note(reasons, *args)
            return reasons

        dynamo.convert_frame.get_and_maybe_log_recompilation_reasons = wrapper


def _note_recompilation(core: Core, reasons: list[str], _: object, frame: Any, *__: object) -> None:
    if not core.acts_for_training_thread() or not core.steps.has_trained:
        return
    # The place is the function itself if that is the job's, and otherwise the job's line that called it.
    stacks, code = core.sampler.stacks, frame.f_code
    place = stacks.first_line_of(code, frame.f_globals)
    if not stacks.is_own(place):
        stack = stacks.walk(sys._getframe())
        caller = stack[stacks.attribute(stack).place]
        place = caller if stacks.is_own(caller) else place
    attributes = {
        "code.function.name": place.code.co_name.removeprefix("torch_dynamo_resume_in_"),
        "code.file.path": short_file(place),
        "code.line.number": place.line,
        "steplens.recompile.change": what_changed(str(reasons[0])) if reasons else "",
    }
    core.recorder.events.append(_otlp.event("steplens.recompile", core.recorder.now(), attributes))


def _attach_timing(core: Core, dynamo: Any) -> None:
    # These callbacks run within the compiler, so they must not be skipped while it is at work.
    feature = Feature("timing of compilation")
    recorder = core.recorder
    spans: list[Span] = []

    @feature.callback
    def begin(*_: object) -> None:
        if core.acts_for_training_thread():
            spans.append(recorder.open(COMPILE, on_device=False))

    @feature.callback
    def end(*_: object) -> None:
        if spans:
            recorder.close(spans.pop())

    def register(*_: object) -> None:
        if begin not in dynamo.callback_handler.start_callbacks:
            dynamo.on_compile_start(begin)
            dynamo.on_compile_end(end)

    with feature:
        register()
        # A reset drops all callbacks.
        feature.patch(dynamo, "reset", lambda: True, register)
