"""The table of instructions. A modifier that is not listed is refused, never ignored."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.faults import Unsupported

Function = TypeVar("Function", bound=Callable[..., Any])

_TABLE: dict[str, tuple[Callable[..., Any], re.Pattern]] = {}


def implements(names: str, modifiers: str = "") -> Callable[[Function], Function]:
    """Register a function for some mnemonics, with the modifiers that it heeds or may ignore: regular expressions."""

    def register(function: Function) -> Function:
        for name in names.split():
            _TABLE[name] = function, re.compile("|".join(modifiers.split()))
        return function

    return register


def semantics(instruction: Instruction) -> Callable[..., Any]:
    """The instruction's function. That of an unknown one raises, so code that never runs may hold anything."""
    function, known = _TABLE.get(instruction.name, (None, re.compile("")))
    return function if function and all(map(known.fullmatch, instruction.modifiers)) else _refuse


def _refuse(instruction: Instruction, *_: Any) -> None:
    raise Unsupported(f"the instruction {instruction.opcode}")
