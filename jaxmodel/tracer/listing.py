"""A kernel's instructions as rows of a trace's `code`."""

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Instruction
from jaxmodel.traces import opcodes, rows
from jaxmodel.traces.schema import Space


def _row(i: Instruction, space: Space) -> rows.Instruction:
    """An instruction as a version 5 Accel-Sim trace lists it: only R registers, and operand 0 as the destination."""
    writes = bool(i.operands) and i.operands[0].kind == "R"
    read = [term for x in i.operands[writes:] for term in (x.terms if x.kind == "address" else [x])]
    destinations, sources = (
        tuple(x.number for x in listed if x.kind == "R" and x.number != ZERO) for listed in (i.operands[:writes], read)
    )
    immediate = next((x.number for x in reversed(i.operands) if x.kind == "bits"), 0)
    if i.name.endswith("GMMA"):
        immediate = any(x.suffix.startswith("gsb") for x in i.operands)
    addressed = space != Space.NONE and any(x.kind == "address" for x in i.operands)
    width = opcodes.width(i.opcode) if addressed else 0
    return rows.Instruction(
        i.pc, i.opcode, destinations, sources, space, width, (immediate + 2**31) % 2**32 - 2**31, i.line
    )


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
