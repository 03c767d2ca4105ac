"""Proves from a kernel's code that no block can take a longer way than another, so that none need be counted."""

import numpy as np

from jaxmodel.profiles.isa.code import decode
from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, Instruction
from jaxmodel.tracer.engine import Program
from jaxmodel.tracer.instructions import crosslane
from jaxmodel.traces import opcodes
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.rows import code_batch
from jaxmodel.traces.schema import Space, Trace

_UNFOLLOWED = {"CALL", "RET", "BRX", "BRXU", "JMP", "JMX", "JMXU", "BREAK"}
_ACROSS_LANES = {"B2R", "ELECT", *crosslane.NAMES} - {"SHFL"}
_ALIKE_IN_BLOCKS = ("SRZ", "SR_TID", "SR_LANEID", "SR_CgaCtaId", "SR_SWIN")  # the special registers that are


def varying_exits(program: Program) -> list[int] | None:
    """The PCs of the exits that depend on data or on the block's index. None if any branch does.

    Otherwise a thread follows one path in every block, until such an exit.
    """
    instructions = program.instructions
    if any(i.name in _UNFOLLOWED for i in instructions):
        return None
    code = decode(code_batch(program.listing.code.instructions[: len(instructions)]))
    rows = program.listing.code.instructions
    reads = [_as_bits([*row.sources, *listed]) for row, listed in zip(rows, code.reads.tolist(), strict=False)]
    writes = [_as_bits([*row.destinations, *listed]) for row, listed in zip(rows, code.writes.tolist(), strict=False)]
    varying, changed = [0] * (len(instructions) + 1), True  # before each instruction, a bit for each register
    while changed:
        changed = False
        for n, i in enumerate(instructions):
            varies = bool(varying[n] & reads[n]) or _brings_variety(i)
            if varies and i.name == "BRA":
                return None
            after = varying[n] | writes[n] if varies else varying[n] & ~(writes[n] * (i.guard is None))
            for successor in _successors(n, i):
                changed |= successor <= n and bool(after & ~varying[successor])
                varying[successor] |= after
    return [i.pc for n, i in enumerate(instructions) if i.name == "EXIT" and varying[n] & reads[n]]


def holds_a_full_block(trace: Trace, exits: list[int]) -> bool:
    """Whether one of its blocks took none of these exits, and so is as long as any can be."""
    for chunk in trace.chunks():
        is_exit = np.isin(to_numpy(chunk.code["pc"]), exits)[to_numpy(chunk.steps["code"])]
        block = np.repeat(to_numpy(chunk.warps["block"]), to_numpy(chunk.warps["steps"]))
        if len(np.setdiff1d(to_numpy(chunk.warps["block"]), block[is_exit & (to_numpy(chunk.steps["mask"]) != 0)])):
            return True
    return False


def _as_bits(registers: list[int]) -> int:
    return sum(1 << register for register in set(registers) if register >= 0)


def _brings_variety(i: Instruction) -> bool:
    """Whatever comes from memory or a product, or depends on which lanes are left, is taken to vary."""
    if i.name in ("S2R", "S2UR", "CS2R", "CS2UR"):
        return not i.values[1].suffix.startswith(_ALIKE_IN_BLOCKS)
    return (
        opcodes.space(i.opcode) not in (Space.NONE, Space.CONSTANT) or i.name in _ACROSS_LANES or i.name.endswith("MMA")
    )


def _successors(n: int, i: Instruction) -> list[int]:
    is_certain = i.guard is None and len(i.operands) <= (i.name == "BRA") and not i.modifiers
    following = [] if i.name in ("BRA", "EXIT") and is_certain else [n + 1]
    return [*following, i.values[-1].number // INSTRUCTION_BYTES] if i.name == "BRA" else following
