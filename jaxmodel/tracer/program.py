"""A kernel's instructions, cut into straight runs and ordered for the scheduler."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmodel.tracer import control
from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, ZERO, Instruction
from jaxmodel.tracer.instructions import semantics
from jaxmodel.tracer.listing import Listing

RECURSION_BYTES = 2048  # of stack beyond what the compiler asks for, twice CUDA's default
_NEVER = 1 << 62


class Run(NamedTuple):
    """Instructions with one way in, of which only the last can be a branch or a barrier."""

    steps: list[tuple[Instruction, Callable]]
    code: np.ndarray  # their rows in the trace
    following: int


class Program:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.instructions = instructions
        self.listing = Listing(instructions)
        self._runs: dict[int, Run] = {}
        jumps = [(i, i.values[-1].number // INSTRUCTION_BYTES) for i in instructions if i.name in ("BRA", "CALL")]
        self._targets = {target for _, target in jumps}
        self.patience = {
            i.pc: patience
            for i, target in jumps
            if i.name == "BRA" and (patience := _patience(instructions[target : i.pc // INSTRUCTION_BYTES]))
        }
        # The lowest address runs first, so that warps fall in together. Subroutines lie last, but must not keep
        # their callers waiting.
        called = [target for i, target in jumps if i.name == "CALL" and i.values[0].kind == "bits"]
        self.order = np.roll(np.arange(len(instructions)), min(called, default=0))
        self.blocks_interact = any(_hears_other_blocks(i) for i in instructions)
        self.spare_stack = RECURSION_BYTES * ({"RET", "STL"} <= {i.name for i in instructions})
        self.constants = {(x.bank, x.number) for i in instructions for x in i.values if x.kind == "constant"}

    def run_at(self, start: int) -> Run:
        if start not in self._runs:
            stop = start + 1
            while self.instructions[stop - 1].name not in control.NAMES and stop not in self._targets:
                stop += 1
            steps = [(instruction, semantics(instruction)) for instruction in self.instructions[start:stop]]
            self._runs[start] = Run(steps, np.arange(start, stop, dtype=np.int32), stop)
        return self._runs[start]


def _hears_other_blocks(i: Instruction) -> bool:
    if i.name in ("ATOM", "ATOMG"):
        return i.values[0].number != ZERO
    return i.name in ("LD", "LDG") and "STRONG" in i and ("GPU" in i or "SYS" in i)


def _patience(loop: list[Instruction]) -> int:
    """0 for a loop that cannot be waiting for other threads. A plain load of shared memory is seldom such a wait."""
    polls = any(_hears_other_blocks(i) or i.name in ("SYNCS", "NANOSLEEP") or "CAS" in i or "EXCH" in i for i in loop)
    if any(i.name in ("YIELD", "NANOSLEEP", "SYNCS") for i in loop):
        return 2 if polls else 10_000
    return _NEVER if polls else 0
