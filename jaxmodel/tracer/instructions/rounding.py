"""Rounding in a chosen direction."""

from collections.abc import Callable

from jaxmodel.native.storage import pinned
from jaxmodel.native.values import I32, Value, call, constant
from jaxmodel.tracer.compile.sass import Instruction

_MODIFIERS = {"RM": "down", "RP": "up", "RZ": "zero"}
_HOST_MODES = {"zero": 0, "nearest": 1, "up": 2, "down": 3}  # as C's FLT_ROUNDS


def direction(i: Instruction) -> str:
    return i.pick(_MODIFIERS, "nearest")


def rounded(i: Instruction, operation: Callable[..., Value], *values: Value) -> Value:
    """One IEEE operation, with the CPU set to round as the instruction asks."""
    if direction(i) == "nearest":
        return operation(*values)
    ready = [pinned(value) for value in values]
    _set_mode(direction(i))
    result = pinned(operation(*map(pinned, ready)))
    _set_mode("nearest")
    return result


def _set_mode(name: str) -> None:
    call("llvm.set.rounding", [constant(_HOST_MODES[name], I32)], None)
