"""Atomic operations. Lanes apply one after another, in the order of their threads."""

import operator
from collections.abc import Callable

import numpy as np

from jaxmodel.native.flow import each_bit
from jaxmodel.native.storage import load, spill, store
from jaxmodel.native.values import F32, F64, U16, U32, U64, Value, constant, maximum, minimum, where
from jaxmodel.tracer.compile.sass import ZERO, Instruction
from jaxmodel.tracer.instructions.formats import FORMATS, INTEGERS, Format, narrow, widen
from jaxmodel.tracer.instructions.logic import JOINS, Operation
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.instructions.transfers import HINTS, space
from jaxmodel.tracer.machine import moving
from jaxmodel.tracer.machine.addressing import access, lane_addresses, spaces_of
from jaxmodel.tracer.machine.state import Use
from jaxmodel.tracer.machine.warp import Warp, join, words_of
from jaxmodel.traces import opcodes
from jaxmodel.traces.schema import LANES, Space

_OPERATIONS: dict[str, Callable[..., Value]] = {
    "ADD": operator.add,
    "POPC": operator.add,
    "MIN": minimum,
    "MAX": maximum,
    **JOINS,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: where(old < limit, old + 1, 0),
    "DEC": lambda old, limit: where((old == 0) | (old > limit), limit, old - 1),
}


def in_turn(w: Warp, pointers: Value, dtype: np.dtype, update: Callable[..., Value], *operands: Value) -> Value:
    """Give each lane's cell the value `update(old, *operands)`, and return the old ones. Operands are cells too."""
    size = operands[0].lanes * operands[0].dtype.itemsize // LANES
    places, listed, found = spill(pointers), [spill(x).address for x in operands], spill(operands[0]).address
    count = size // dtype.itemsize
    for lane in each_bit(w.mask):
        offset, old = lane.astype(U64) * size, load(places[lane], dtype, count)
        new = update(old, *(load(cells + offset, dtype, count) for cells in listed))
        store(places[lane], new)
        store(found + offset, old)
        bits = np.dtype(f"u{dtype.itemsize}")
        w.machine.writes += (old.view(bits) != new.view(bits)).any().astype(U64)
    return load(found, operands[0].dtype, operands[0].lanes)


def _on_halves(operation: Operation, form: Format) -> Operation:
    return lambda a, b: narrow(operation(*(widen(x.astype(U32), form) for x in (a, b))), form).astype(U16)


def _compare_and_swap(old: Value, expected: Value, new: Value) -> Value:
    return where((old == expected).all(), new, old)


def update_of(modifiers: list[str], size: int) -> tuple[np.dtype, Callable[..., Value]]:
    """The type of the elements, and the function from an old one and the operands to the new one."""
    named = [_OPERATIONS[modifier] for modifier in modifiers if modifier in _OPERATIONS]
    update: Callable[..., Value] = named[0] if named else _compare_and_swap
    kinds = [modifier.partition("x")[0] for modifier in modifiers]
    if form := next((FORMATS[kind] for kind in kinds if kind in FORMATS), None):
        return {16: U16, 32: F32, 64: F64}[form.bits], _on_halves(update, form) if form.bits == 16 else update
    return next((INTEGERS[kind] for kind in kinds if kind in INTEGERS), np.dtype(f"u{min(size, 8)}")), update


@implements(
    "ATOM ATOMG ATOMS RED REDG",
    f"{HINTS} ADD MIN MAX AND OR XOR EXCH INC DEC POPC CAST? SPIN RN FTZ [SU]?(16|32|64) 128 B?F(16|32|64)(x[248])? "
    "ARRIVE",
)
def atomic(i: Instruction, w: Warp) -> None:
    if "ARRIVE" in i:
        arrive_before_sm_90(i, w)
        return
    if "CAST" in i:  # in a loop that updates shared memory, warps spoil each other's attempts, as they do on a GPU
        w.let_block_pass()
    else:
        w.let_grid_pass()
    returns, size = i.values[0].kind != "address", opcodes.width(i.opcode)
    address, *sources = i.values[returns:]
    dtype, update = update_of(i.modifiers, size)
    if i.results and i.results[0].number != ZERO and returns and space(i) is None:
        # The compiler asks whether the hardware could do it, which for floats it can only in global memory.
        able = spaces_of(lane_addresses(w, address, None)) == Space.GLOBAL
        w.write(i.results[0], able)
        w.restrict(able)
    operands = [moving.read_cells(w, [source], size) for source in sources] or [constant(1, U32).spread(LANES)]
    old = in_turn(w, access(w, address, space(i), size, Use.UPDATE), dtype, update, *operands)
    if "CAST" in i:
        swapped = old.view(dtype) == operands[0].view(dtype)
        if returns:
            w.write(i.values[0], swapped.astype(U64 if size == 8 else U32))
        else:
            w.write(i.results[0], swapped)
    elif returns:
        moving.write_cells(w, i.values[:1], old)


def _arrive_before_sm_90(state: Value, count: Value) -> Value:
    """The low word of an mbarrier is 2^30 less the expected arrivals, and the high one 2^31 less those pending.

    A carry into the top bit ends the phase.
    """
    low, high = words_of(state + (count << 32))
    return join(low, where(high << 1 != 0, high, high | low | 1 << 30))


def arrive_before_sm_90(i: Instruction, w: Warp) -> None:
    address, source = next(operand for operand in i.values if operand.kind == "address"), i.values[-1]
    count = constant(1, U64) if source is address else w.word(source).astype(U64)
    old = in_turn(w, access(w, address, Space.SHARED, 8, Use.UPDATE), U64, _arrive_before_sm_90, count.spread(LANES))
    if i.values[0] is not address:
        w.write(i.values[0], old)
