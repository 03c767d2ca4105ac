"""A warp, as one instruction sees it. Values have 32 lanes, or are scalars where all lanes agree."""

from math import isnan
from typing import Any

import numpy as np

from jaxmodel.native.flow import finish, hand_over, when
from jaxmodel.native.storage import Array, Struct, load, store
from jaxmodel.native.values import BOOL, F32, F64, U32, U64, Value, as_value, constant, interleave, where
from jaxmodel.tracer.compile.sass import ZERO, Operand
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.forms import FILES, Blank, Encoder, Slot
from jaxmodel.tracer.machine.lanes import first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.state import (
    ALL_LANES,
    ALWAYS,
    BLOCK,
    MACHINE,
    RECORD,
    REGISTERS,
    ROW_BYTES,
    SLOTS,
    STEP,
    WARP,
    State,
    Status,
    Use,
    offset_of,
)
from jaxmodel.traces.schema import LANES, Space

# A handler takes the machine, the warp, its instruction, that one's place in the log of steps, and the path's lanes.
HANDLER = [(MACHINE, 1), (WARP, 1), (RECORD, 1), (STEP, 1), (U32, 1)]

_STARTS = {"R": REGISTERS} | {file: offset_of(WARP, file) for file in FILES[1:]}
_STRIDES = {"R": ROW_BYTES, "B": ROW_BYTES, "UR": 4, "P": 4, "UP": 4}


def register_offset(operand: Operand) -> int:
    number = ALWAYS if operand.number == ZERO else operand.number
    return _STARTS[operand.kind] + number * _STRIDES[operand.kind]


def low_word(operand: Operand) -> int:
    return operand.number & 0xFFFFFFFF


def _high_word(operand: Operand) -> int:
    return operand.number >> 32 & 0xFFFFFFFF


def _single(operand: Operand) -> int:
    return operand.number if isnan(operand.real) else int(np.float32(operand.real).view(np.uint32))


def _double(operand: Operand) -> int:
    """Its high word, which is all that an instruction has room for."""
    return operand.number if isnan(operand.real) else int(np.float64(operand.real).view(np.uint64)) >> 32


def join(low: Value, high: Value) -> Value:
    """Two words as 64 bits."""
    if low.lanes == high.lanes == 1:
        return high.astype(U64) << 32 | low.astype(U64)
    return interleave([low, high]).view(U64)


def words_of(value: Value) -> list[Value]:
    if value.bits == 32:
        return [value.view(U32)]
    return [value.view(U32)[0::2], value.view(U32)[1::2]]


def with_sign(operand: Operand, value: Value) -> Value:
    """A real number, as `-x` or `|x|` ask."""
    value = abs(value) if operand.absolute else value
    return -value if operand.negated else value


class Warp:
    def __init__(self, machine: Struct, state: Struct, record: Struct, step: Struct, path: Value) -> None:
        self.machine, self.state, self.record, self.step, self.path = machine, state, record, step, path
        self.slots: list[Slot] = []  # what the handler expects in each record
        guard = load(state.address + record.guard.astype(U64), U32) ^ record.negated.astype(U32)
        self.mask = path & guard  # the lanes that are on
        step.code, step.mask = record.index, self.mask

    @property
    def on(self) -> Value:
        return to_lanes(self.mask)

    @property
    def block(self) -> Struct:
        return Struct(self.state.block, BLOCK)

    def restrict(self, keep: Value) -> None:
        """Turn off the lanes outside `keep`, in the trace too. If none is left, the instruction ends here."""
        self.step.mask = self.mask = self.mask & to_mask(keep)
        with when(self.mask == 0):
            self.go_on()

    # Operands

    def slot(self, operand: Operand, encoder: Encoder) -> Value:
        """What `encoder` says of the operand, in the instruction that is running."""
        assert isinstance(operand, Blank)
        if (wanted := (operand.place, encoder)) not in self.slots:
            if len(self.slots) == SLOTS:
                raise Unsupported("an instruction with so many operands")
            self.slots.append(wanted)
        return self.record.array("slots")[self.slots.index(wanted)]

    def _register(self, operand: Operand, index: Value | int) -> Value:
        offset = self.slot(operand, register_offset).astype(U64)
        return self.state.address + offset + as_value(index, U64).astype(U64) * _STRIDES[operand.kind]

    def word(self, operand: Operand, index: Any = 0) -> Value:
        """The bits of an operand, or of a later word of a wide one, with no sign or inversion applied."""
        if operand.kind in ("R", "UR", "B"):
            lanes = 1 if operand.kind == "UR" else LANES
            return constant(0, U32) if operand.number == ZERO else load(self._register(operand, index), U32, lanes)
        if operand.kind == "bits":
            return self.slot(operand, _high_word if index else low_word)
        if operand.kind == "constant" and all(term.kind == "UR" for term in operand.terms):
            return load(self.constant_address(operand, 4, 4 * index), U32)
        raise Unsupported(f"an operand of the kind {operand.suffix or operand.kind} here")

    def constant_address(self, operand: Operand, size: int, shift: int = 0) -> Value:
        """Where a constant lies that is the same for every lane."""
        offset = sum((self.word(term) for term in operand.terms), self.slot(operand, low_word) + shift)
        return self.bank_address(operand.bank, offset, size)

    def bank_address(self, number: int, offset: Value, size: int) -> Value:
        bank, offset = self.machine.array("banks")[number], offset.astype(U64)
        with when(offset + size > bank.size):
            note_stray(self.machine, offset, self.mask, Space.CONSTANT, size, Use.READ, number)
            self.stop(Status.STRAY)
        return bank.start + offset

    def integer(self, operand: Operand) -> Value:
        value = self.word(operand)
        return -value if operand.negated else ~value if operand.inverted else value

    def pair(self, operand: Operand, index: Any = 0) -> Value:
        return join(self.word(operand, index), self.word(operand, index + 1))

    def real(self, operand: Operand, dtype: np.dtype = F32) -> Value:
        if operand.kind == "real":
            bits = self.slot(operand, _double).astype(U64) << 32 if dtype == F64 else self.slot(operand, _single)
            return bits.view(dtype)
        return with_sign(operand, (self.pair(operand) if dtype == F64 else self.word(operand)).view(dtype))

    def predicate(self, operand: Operand) -> Value:
        if operand.number == ZERO:
            return constant(not operand.inverted, BOOL)
        bits = load(self._register(operand, 0), U32)
        bits = ~bits if operand.inverted else bits
        return bits != 0 if operand.kind == "UP" else to_lanes(bits)

    def write(self, operand: Operand, value: Value, index: Any = 0) -> None:
        """Give the lanes that are on a predicate, or the bits of a value: a 64-bit one fills two registers."""
        if operand.number == ZERO:
            return
        if value.dtype == BOOL:
            self.write_predicate(self._register(operand, 0), value, uniform=operand.kind == "UP")
            return
        words = [(self._register(operand, index + n), word) for n, word in enumerate(words_of(value))]
        if operand.kind == "UR":
            for address, word in words:
                store(address, word[first_lane(self.mask)])
            return
        with when(self.mask == ALL_LANES):  # a CPU forwards a plain store to the next load sooner than a masked one
            for address, word in words:
                store(address, word.spread(LANES))
        with when(self.mask != ALL_LANES):
            for address, word in words:
                store(address, where(self.on, word, load(address, U32, LANES)))

    def write_predicate(self, address: Value, value: Value, uniform: bool) -> None:
        if uniform:
            store(address, to_mask(value[first_lane(self.mask)]))
        else:
            store(address, load(address, U32) & ~self.mask | to_mask(value) & self.mask)

    # What runs next. Handlers jump straight to each other, until the warp's turn is over.

    @property
    def following(self) -> Value:
        return self.record.index + 1

    def _enter(self, record: Value, path: Value) -> None:
        arguments = [self.machine.address, self.state.address, record, self.step.address + STEP.itemsize, path]
        hand_over(Struct(record, RECORD).handler, arguments, like=path)

    def go_on(self) -> None:
        self._enter(self.record.address + RECORD.itemsize, self.path)

    def jump(self, pc: Value, path: Value) -> None:
        with when(pc >= self.machine.instructions):
            self.machine.fault.mask = path
            self.stop(Status.LOST)
        with when(self.step.address >= self.machine.turn_limit):
            self.state.pc, self.state.state = pc, State.YIELDED
            self.end_turn()
        self._enter(Array(self.machine.records, RECORD).at(pc), path)

    def follow_path(self) -> None:
        """Go on with whichever path the warp has taken up, if it can run."""
        with when(self.state.state != State.RUNNING):
            self.end_turn()
        self.jump(self.state.pc, self.state.active)

    def end_turn(self, status: Status = Status.TURN_OVER) -> None:
        """Return to the scheduler, with this instruction done."""
        self.machine.turn_end = self.step.address + STEP.itemsize
        finish(constant(status, U32))

    def let_block_pass(self) -> None:
        """The block's other warps each get a turn before this instruction runs."""
        self.state.let_block_pass = first_time = self.state.let_block_pass ^ 1
        with when(first_time != 0):
            self.stop(Status.TURN_OVER)

    def let_grid_pass(self) -> None:
        """So do all resident blocks, if `Program` has found that they contend or wait through this access."""
        with when(self.record.patience != 0):
            self.state.let_grid_pass = first_time = self.state.let_grid_pass ^ 1
            with when(first_time != 0):
                self.state.state = State.YIELDED
                self.stop(Status.TURN_OVER)

    def sleep_while(self, waiting: Value) -> None:
        """This instruction runs only once `waiting` is false, or the scheduler has given up on that."""
        timed_out, self.state.timed_out = self.state.timed_out != 0, 0
        with when(waiting & ~timed_out):
            self.state.state = State.ASLEEP
            self.stop(Status.TURN_OVER)

    def stop(self, status: Status) -> None:
        """Return to the scheduler, with this instruction still to do."""
        self.state.pc, self.machine.turn_end = self.record.index, self.step.address
        finish(constant(status, U32))


def note_stray(machine: Struct, address: Value, mask: Value, space: Space, size: int, use: Use, bank: int) -> None:
    fault = machine.fault
    fault.address, fault.mask, fault.space = address, mask, space
    fault.size, fault.writing, fault.bank = size, Use.WRITE in use, bank
