"""Says whether a frame that is in native code has called a library other than PyTorch, such as NumPy.

Native code leaves no Python frame. But the bytecode says which variable the running call or operator
starts from, as `np` in `np.dot(a, b)` or `a` in `a @ b`, and that variable's type says whose code it is.
Only the type is looked at.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import NamedTuple

# These compute no gradients. An extension that is not listed may well be a loss.
LIBRARIES = {"numpy", "scipy", "pandas", "cv2", "PIL", "tokenizers"}
LIBRARIES |= {"hashlib", "_hashlib", "zlib", "math", "re", "pickle", "_pickle"}
_CALLS = ("CALL", "PRECALL")
_OPERATORS = ("BINARY_", "INPLACE_", "COMPARE_OP")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_LOCAL_LOADS = ("LOAD_FAST", "LOAD_DEREF")


class _Variable(NamedTuple):
    name: str
    is_local: bool
    # Whether an operator is applied to it, after which the value may be another library's: np.sqrt(2) * tensor.
    is_operand: bool


def runs_other_library(frame: FrameType) -> bool:
    """It is False wherever that cannot be told."""
    variable = _first_variable(frame.f_code, frame.f_lasti)
    # Before 3.13, reading the locals makes a copy of them, which would keep the job's tensors alive.
    if variable is None or (variable.is_local and sys.version_info < (3, 13)):
        return False
    value = (frame.f_locals if variable.is_local else frame.f_globals).get(variable.name)
    kind = type(value)
    if variable.is_operand and kind.__name__ != "ndarray":
        return False
    if issubclass(kind, ModuleType):
        module = vars(value).get("__name__")
    else:
        module = value.__module__ if kind is BuiltinFunctionType else kind.__module__
    return str(module).partition(".")[0] in LIBRARIES


@functools.lru_cache(maxsize=1024)
def _first_variable(code: CodeType, offset: int) -> _Variable | None:
    """The variable with which the call or the operation at an offset begins."""
    instructions = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not instructions or not instructions[-1].opname.startswith(_CALLS + _OPERATORS):
        return None
    # An expression leaves one value on the stack, so it begins where the effects from there on add up to that.
    # Python 3.11 makes some calls in a PRECALL, and the CALL after that takes one more value.
    effect = -1 if instructions[-1].opname == "PRECALL" else 0
    is_operand = False
    for index in reversed(range(len(instructions))):
        instruction = instructions[index]
        if instruction.opcode in dis.hasjrel + dis.hasjabs or instruction.opname.startswith("STORE"):
            return None
        is_operand = is_operand or (effect == 0 and instruction.opname.startswith(_OPERATORS))
        effect += dis.stack_effect(instruction.opcode, instruction.arg)
        if effect >= 1:
            load = instructions[index + 1] if instruction.opname == "PUSH_NULL" else instruction
            if not load.opname.startswith(_GLOBAL_LOADS + _LOCAL_LOADS):
                return None
            # One instruction may load two locals, the first of which may belong to an outer expression.
            name = load.argval[effect - 1] if isinstance(load.argval, tuple) else load.argval
            return _Variable(name, load.opname.startswith(_LOCAL_LOADS), is_operand)
    return None
