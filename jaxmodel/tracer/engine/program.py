"""A kernel's instructions, as records that the native code runs."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, ZERO, Instruction, Operand
from jaxmodel.tracer.engine import handlers
from jaxmodel.tracer.instructions import crosslane
from jaxmodel.tracer.instructions.special import CLOCKS
from jaxmodel.tracer.listing import Listing
from jaxmodel.tracer.machine.forms import flattened
from jaxmodel.tracer.machine.state import ENDLESS_PATIENCE, RECORD, aligned_zeros
from jaxmodel.tracer.machine.warp import register_offset
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.opcodes import BULK
from jaxmodel.traces.schema import Space

RECURSION_BYTES = 2048  # of stack beyond what the compiler asks for, twice CUDA's default

_UNGUARDED = Operand("P", ZERO)
_END = Instruction(0, "BPT.TRAP", None, [], "", 0)  # for code that runs on past its last instruction
_WIDEST, _WIDEST_ACCUMULATOR = 16, 128  # registers that one operand names


class Program:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.instructions = instructions
        names = {i.name for i in instructions}
        operands = [x for i in instructions for x in flattened(i)]
        self.blocks_interact = any(map(_hears_other_blocks, instructions))
        self.calls_driver = any(i.name == "CALL" and "ABS" in i for i in instructions)  # printf, malloc or assert
        self.reads_clock = any(x.suffix in CLOCKS for x in operands)
        self.copies_in_bulk = not names.isdisjoint(BULK)
        self.has_mbarriers = self.copies_in_bulk or not names.isdisjoint({"SYNCS", "ARRIVES", "STAS", "REDAS"})
        self.constants = {(x.bank, x.number) for x in operands if x.kind == "constant"}
        self.spare_stack = RECURSION_BYTES * ({"RET", "STL"} <= names)
        widest = _WIDEST_ACCUMULATOR if any(name.endswith("GMMA") for name in names) else _WIDEST
        self.registers = max((x.number for x in operands if x.kind == "R"), default=0) + widest

        self._runnable = [*_with_collectives(instructions), _END]
        self._keys = list(map(handlers.key_of, self._runnable))
        self._alike = defaultdict(list)
        for index, key in enumerate(self._keys):
            self._alike[key].append(index)
        guards = [i.guard or _UNGUARDED for i in self._runnable]
        self.records = records = aligned_zeros(len(guards) * RECORD.itemsize).view(RECORD)
        records["handler"], records["index"] = handlers.untranslated(), np.arange(len(records))
        records["guard"], records["negated"] = list(map(register_offset, guards)), [-x.inverted for x in guards]
        records["patience"][:-1] = _patience(instructions)

    def translate(self, index: int) -> None:
        """Make an instruction ready to run, and with it every other of its form."""
        handler, alike = handlers.handler_of(self._runnable[index]), self._alike[self._keys[index]]
        listed = (flattened(self._runnable[other]) for other in alike)
        slots = [[encode(operands[place]) for place, encode in handler.slots] for operands in listed]
        self.records["slots"][alike, : len(handler.slots)] = slots
        self.records["handler"][alike] = handler.address

    @cached_property
    def listing(self) -> Listing:
        listing = Listing(self.instructions)
        self.records["addressed"][:-1] = [row.width != 0 for row in listing.code.instructions[: len(self.instructions)]]
        return listing

    @cached_property
    def generic_rows(self) -> np.ndarray:
        """[instruction, space]: the row of the trace's code for a generic access."""
        table = np.zeros((len(self.instructions), len(Space)), np.uint32)
        for index, numbers in self.listing.generic.items():
            table[index] = numbers
        return table


def _with_collectives(instructions: list[Instruction]) -> list[Instruction]:
    """Tell each WARPSYNC.COLLECTIVE what its shuffle or vote shares, and that one that it is a collective."""
    result = list(instructions)
    for index, (opening, inner) in enumerate(pairwise(instructions)):
        if opening.name == "WARPSYNC" and "COLLECTIVE" in opening and inner.name in crosslane.NAMES:
            operands = [*opening.operands, crosslane.shared_operand(inner)]
            result[index] = replace(opening, opcode=opening.opcode + ".64" * ("U64" in inner), operands=operands)
            result[index + 1] = replace(inner, opcode=inner.opcode + ".COLLECTIVE")
    return result


def _hears_other_blocks(i: Instruction) -> bool:
    if i.name in ("ATOM", "ATOMG"):
        return i.values[0].number != ZERO
    return i.name in ("LD", "LDG") and "STRONG" in i and ("GPU" in i or "SYS" in i)


def _polls(i: Instruction) -> bool:
    return _hears_other_blocks(i) or i.name in ("SYNCS", "NANOSLEEP") or "CAS" in i or "EXCH" in i


def _patience(instructions: list[Instruction]) -> np.ndarray:
    """For each branch that closes a loop which may be waiting for other threads: see `paths.poll`.

    A plain load of shared memory is seldom such a wait. If blocks wait or swap, how often they retry depends on their
    running side by side, so each access that hears other blocks gets 1. That is slow, and other kernels are spared it.
    """
    here = np.arange(len(instructions))
    targets = [i.values[-1].number // INSTRUCTION_BYTES if i.name == "BRA" else len(here) for i in instructions]
    starts = np.clip(targets, 0, here)

    def in_loop(flags: list[bool]) -> np.ndarray:
        before = bounds(np.array(flags))
        return before[here] > before[starts]

    polls = in_loop(list(map(_polls, instructions)))
    yields = in_loop([i.name in ("YIELD", "NANOSLEEP", "SYNCS") for i in instructions])
    hears = list(map(_hears_other_blocks, instructions))
    contends = in_loop(hears).any() or any("CAS" in i for i in instructions)
    return np.select([yields & polls, yields, polls, hears], [2, 10_000, ENDLESS_PATIENCE, int(contends)])
