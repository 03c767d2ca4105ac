"""What one block executes, which is all that PPT-GPU's files tell of any block."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, opcodes
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.rows import Code, Instruction
from jaxmodel.traces.schema import Launch, Space

INSTRUCTION_BYTES = 16
_LOOP_INSTRUCTIONS = 256  # an unrolled list stands for a loop, so its addresses wrap
_REGISTERS = range(0, 252, 4)  # spaced for the widest result

Task = tuple[str, Sequence[int]]  # a SASS opcode, and the earlier tasks whose results it reads


class Program(NamedTuple):
    """A block's steps in the order in which they ran."""

    code: Code
    warp: np.ndarray
    steps: np.ndarray  # rows of `code`

    def reaches_global_memory(self) -> bool:
        return any(instruction.space == Space.GLOBAL for instruction in self.code.instructions)


def instruction(pc: int, opcode: str, destinations: Sequence[int] = (), sources: Sequence[int] = ()) -> Instruction:
    space = opcodes.space(opcode)
    width = opcodes.width(opcode) if space in (Space.GLOBAL, Space.LOCAL, Space.SHARED) else 0
    return Instruction(pc, opcode, tuple(destinations), tuple(sources), space, width)


def from_tasks(tasks: list[Task], launch: Launch, source: str) -> Program:
    """Every warp runs one thread's tasks, in step. Dependences become registers, each held until its last use."""
    warps = warps_per_block(launch)
    if not 0 < len(tasks) * warps <= limits.BLOCK_STEPS:
        raise InputError(f"{source}: a block's instructions are outside the limits: 1 to {limits.BLOCK_STEPS:,}")
    last_use = {producer: index for index, (_, producers) in enumerate(tasks) for producer in producers}
    free, held, code, steps = deque(_REGISTERS), dict[int, int](), Code(), []
    for index, (opcode, producers) in enumerate(tasks):
        live = [producer for producer in dict.fromkeys(producers) if producer in held][: limits.OPERANDS]
        sources = [held[producer] for producer in live]
        free.extendleft(held.pop(producer) for producer in live if last_use[producer] == index)
        if last_use.get(index, index) > index:
            held[index] = free.popleft() if free else held.pop(next(iter(held)))  # the oldest is long since ready
        pc = index % _LOOP_INSTRUCTIONS * INSTRUCTION_BYTES
        steps.append(code.number(instruction(pc, opcode, [held[index]] if index in held else [], sources)))
    return Program(
        code, np.tile(np.arange(warps, dtype=np.int16), len(tasks)), np.repeat(np.array(steps, np.int32), warps)
    )
