"""A kernel's instructions as rows of a trace's `code`."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Instruction, Operand
from jaxmodel.traces import opcodes, rows
from jaxmodel.traces.schema import IN_REGISTER, PREDICATE, UNIFORM_PREDICATE, UNIFORM_REGISTER, Space

_FILES = {
    "R": (0, 255),
    "UR": (UNIFORM_REGISTER, 64),
    "P": (PREDICATE, 7),
    "UP": (UNIFORM_PREDICATE, 7),
}  # first, count
_PREDICATES = ("P", "UP")

# Operands are results first, then sources. These are the instructions where the kinds do not tell which is which.
_NO_RESULT = {"BRA", "BRX", "BRXU", "JMP", "JMX", "JMXU", "CALL", "RET", "EXIT", "KILL", "BREAK", "BSSY", "BSYNC"}
_NO_RESULT |= {"BAR", "WARPSYNC", "NANOSLEEP", "YIELD", "R2B"}
_ONLY_PREDICATES = ("SETP", "SETP2", "FCHK")
_TWO_PREDICATES = {"PLOP3", "UPLOP3", "PSETP", "UPSETP"}
_TEXTURES = {"TEX", "TLD", "TLD4", "TXD"}  # the register for the later channels comes first


class Listing:
    """The trace's `code`. Row n is instruction n; a generic access has further rows for other spaces."""

    def __init__(self, instructions: list[Instruction]) -> None:
        self.code = rows.Code()
        self.generic: dict[int, np.ndarray] = {}  # by instruction: its row for each space
        for instruction in instructions:
            self.code.number(_row(instruction, opcodes.space(instruction.opcode)))
        for number, i in enumerate(instructions):
            if i.name in opcodes.GENERIC:
                self.generic[number] = np.array([self.code.number(_row(i, space)) for space in Space])


def _row(i: Instruction, space: Space) -> rows.Instruction:
    results, sources = _results_and_sources(i)
    guard = _numbers([i.guard] if i.guard else [])
    constant = next((x for x in i.operands if x.kind == "constant"), None)
    addressed = any(x.kind == "address" for x in i.operands) or (i.name == "LDC" and constant and constant.terms)
    addressed = addressed or i.name in _TEXTURES
    immediate = next((x.number for x in reversed(i.operands) if x.kind == "bits"), 0)
    if i.name.endswith("GMMA"):
        immediate = any(x.suffix.startswith("gsb") for x in i.operands)
    details = rows.Details(
        i.file,
        i.text,
        *i.control,
        guard[0] if guard else -1,
        *_barrier(i),
        *((constant.bank, constant.number) if constant else (-1, -1)),
    )
    return rows.Instruction(
        pc=i.pc,
        opcode=i.opcode,
        destinations=_numbers(results),
        sources=_numbers(term for x in sources for term in x.terms or [x]) + guard,
        space=space,
        width=opcodes.width(i.opcode) if addressed and space != Space.NONE else 0,
        immediate=(immediate + 2**31) % 2**32 - 2**31,
        line=i.line,
        details=details,
    )


def _results_and_sources(i: Instruction) -> tuple[list[Operand], list[Operand]]:
    if i.name in ("R2P", "P2R", "UR2UP", "UP2UR"):  # the last operand is a mask of the predicates moved
        kind = "UP" if i.name.startswith("U") else "P"
        mask = i.operands[-1].number if i.operands[-1].kind == "bits" else -1
        moved = [Operand(kind, number) for number in range(7) if mask >> number & 1]
        return (moved, i.operands) if i.name.endswith("P") else (i.operands[:1], i.operands[1:] + moved)
    count = _result_count(i)
    results = i.operands[:count]
    return results[::-1] if i.name in _TEXTURES else results, i.operands[count:]


def _result_count(i: Instruction) -> int:
    if i.name in _NO_RESULT:
        return 0
    if i.name in _TWO_PREDICATES:
        return 2
    if i.name in ("VOTE", "VOTEU"):
        return len(i.operands) - 1
    count = _predicates_from(i.operands, 0)
    if i.name.endswith(_ONLY_PREDICATES) or count == len(i.operands) or i.operands[count].kind not in ("R", "UR"):
        return count
    count += 2 if i.name in _TEXTURES else 1
    return count + _predicates_from(i.operands, count)  # carries, and the like


def _predicates_from(operands: list[Operand], start: int) -> int:
    return len(list(takewhile(lambda x: x.kind in _PREDICATES, operands[start:])))


def _numbers(operands: Iterable[Operand]) -> tuple[int, ...]:
    """R first, then UR, then predicates. The few uniform registers past the 64th, from sm_100 on, are left out."""
    named = [x for x in operands if x.kind in _FILES and x.number != ZERO and x.number < _FILES[x.kind][1]]
    return tuple(_FILES[x.kind][0] + x.number for x in sorted(named, key=lambda x: _FILES[x.kind][0]))


def _barrier(i: Instruction) -> tuple[int, int]:
    """The number of a block's barrier, and the threads that it awaits."""
    if i.name != "BAR":
        return -1, -1
    number, threads, *_ = [*(x.number if x.kind == "bits" else IN_REGISTER for x in i.values), 0, 0]
    return number, threads
