"""The table of instructions. A modifier that is not listed is refused, never ignored."""

import re
from collections.abc import Callable
from typing import NamedTuple

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.warp import Warp

Definition = Callable[[Instruction, Warp], None]


class Entry(NamedTuple):
    define: Definition
    modifiers: re.Pattern
    fixed: int


_TABLE: dict[str, Entry] = {}


def implements(names: str, modifiers: str = "", fixed: int = 0) -> Callable[[Definition], Definition]:
    """Register the function that writes the native code of some mnemonics. It is given a form (see `machine.forms`).

    Args:
        names: The mnemonics.
        modifiers: Regular expressions for those that it heeds or may ignore.
        fixed: How many of the last immediates it needs to know while it writes.
    """

    def register(define: Definition) -> Definition:
        _TABLE.update(dict.fromkeys(names.split(), Entry(define, re.compile("|".join(modifiers.split())), fixed)))
        return define

    return register


def _entry(instruction: Instruction) -> Entry | None:
    """An instruction of the uniform datapath, such as UIADD3, is its plain twin with other kinds of register."""
    return _TABLE.get(instruction.name) or _TABLE.get(instruction.name.removeprefix("U"))


def fixed_immediates(instruction: Instruction) -> int:
    return entry.fixed if (entry := _entry(instruction)) else 0


def definition(instruction: Instruction) -> Definition:
    entry = _entry(instruction)
    if instruction.name.startswith(("UTC", "LDTM", "STTM")):
        raise Unsupported(f"tcgen05 ({instruction.opcode})")
    if entry is None or not all(map(entry.modifiers.fullmatch, instruction.modifiers)):
        raise Unsupported(f"the instruction {instruction.opcode}")
    return entry.define
