"""SASS traces: `warp opcode operands...` for one block, with no PC, mask or address."""

import re

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, opcodes
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.places import Place
from jaxmodel.traces.pptgpu.program import INSTRUCTION_BYTES, Program, instruction
from jaxmodel.traces.rows import Code
from jaxmodel.traces.schema import Launch
from jaxmodel.traces.spans import Spans, parsed

_NO_RESULT = re.compile(r"ST[GLS]?|STSM|REDG?|SUST|SURED|LDGSTS|BAR|BRA|BRX|JMX|CALL|RET|EXIT|WARPSYNC|NANOSLEEP")
_LAST = {"EXIT", "KILL", "RET"}


def read(place: Place, launch: Launch) -> Program:
    code, numbers = Code(), dict[bytes, int]()

    def number(text: bytes) -> int:
        opcode, *operands = text.decode("latin-1").split()
        if not opcodes.NAME.fullmatch(opcode) or len(operands) > limits.OPERANDS:
            raise ValueError("this is no instruction")
        registers = [opcodes.register(operand) for operand in operands]
        results = 0 if _NO_RESULT.fullmatch(opcodes.mnemonic(opcode)) else 1
        if opcode.startswith(("SHFL", "ATOM", "LOP3")) and operands and operands[0].startswith("P"):
            results = 2  # a predicate comes before the register
        destinations, sources = (
            [r for r in part if r is not None] for part in (registers[:results], registers[results:])
        )
        pc = len(code.instructions) * INSTRUCTION_BYTES
        numbers[text] = code.number(instruction(pc, opcode, destinations, sources))
        return numbers[text]

    def parse(lines: Spans) -> np.ndarray:
        distinct, which = lines.distinct()
        filled = distinct.words().count > 0
        distinct = distinct[filled]
        words = distinct.words()
        texts, text = Spans(distinct.data, words.column(1).start, distinct.end).distinct()
        steps = np.array([numbers[t] if t in numbers else number(t) for t in map(bytes.strip, texts.texts())], np.int64)
        rows = np.stack([words.column(0).integers("the warp"), steps[text]]).astype(np.int32)
        return rows[:, (filled.cumsum() - 1)[which[filled[which]]]]

    parts, size = [np.zeros((2, 0), np.int32)], 0
    for part in parsed(place, parse):
        parts.append(part)
        if (size := size + part.shape[1]) > limits.BLOCK_STEPS:
            raise InputError(f"{place.name}: holds over {limits.BLOCK_STEPS:,} instructions, which is the limit")
    slot, steps = np.concatenate(parts, axis=1)
    slots, last, warp = np.unique(slot[::-1], return_index=True, return_inverse=True)
    if len(slots) > warps_per_block(launch):
        raise InputError(f"{place.name}: has {len(slots)} warps, too many for a block of {launch.threads} threads")
    if not len(steps) or not code.where(lambda opcode: opcodes.mnemonic(opcode) in _LAST)[steps[::-1][last]].all():
        raise InputError(f"{place.name}: the trace is cut short, as not every warp ends in EXIT; trace it again")
    return Program(code, warp[::-1].astype(np.int16), steps)
