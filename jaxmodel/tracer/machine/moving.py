"""Moves each lane's bytes between registers and the places that `addressing` found.

In between, they are cells: the lanes' bytes, one lane after another.
"""

import numpy as np

from jaxmodel.native.flow import finish, routine, when
from jaxmodel.native.storage import Struct, load, pinned_array, store
from jaxmodel.native.values import U32, U64, Value, constant, interleave, where
from jaxmodel.tracer.compile.sass import Operand
from jaxmodel.tracer.machine.lanes import LANE_NUMBERS, to_lanes
from jaxmodel.tracer.machine.state import ALL_LANES
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.traces.schema import LANES


def _unit(size: int) -> tuple[np.dtype, int]:
    """The type of a cell's elements, and their number."""
    return np.dtype(f"u{min(size, 4)}"), max(size // 4, 1)


def _consecutive(pointers: Value, size: int) -> Value:
    return (pointers - pointers[0] == constant(LANE_NUMBERS * size, U64)).all()


@routine
def _gather(machine: Struct, pointers: Value, size: int) -> Value:
    """The address of the cells."""
    (dtype, count), cells = _unit(size), machine.array("cells").address
    with when(_consecutive(pointers, size)):
        finish(pointers[0])
    with when((pointers == pointers[0]).all()):
        cell = load(pointers[0], dtype, count)
        store(cells, cell[np.arange(count * LANES) % count].spread(count * LANES))
        finish(cells)
    listed = pinned_array(pointers)
    for lane in range(LANES):
        store(cells + lane * size, load(listed[lane], dtype, count))
    return cells


def gather(w: Warp, pointers: Value, size: int) -> Value:
    dtype, count = _unit(size)
    return load(_gather(w.machine, pointers, size=size), dtype, count * LANES)


@routine
def _scatter(machine: Struct, mask: Value, pointers: Value, size: int) -> None:
    (dtype, count), cells = _unit(size), machine.array("cells").address
    machine.writes += 1
    with when((mask == ALL_LANES) & _consecutive(pointers, size)):
        store(pointers[0], load(cells, dtype, count * LANES))
        finish()
    listed = pinned_array(where(to_lanes(mask), pointers, machine.array("sink").address))
    for lane in range(LANES):
        store(listed[lane], load(cells + lane * size, dtype, count))


def scatter(w: Warp, mask: Value, pointers: Value, cells: Value) -> None:
    store(w.machine.array("cells").address, cells)
    _scatter(w.machine, mask, pointers, size=cells.lanes * cells.dtype.itemsize // LANES)


def read_cells(w: Warp, operands: list[Operand], size: int) -> Value:
    """Each operand names up to four registers."""
    dtype, count = _unit(size)
    return interleave([w.word(operands[n // 4], n % 4).spread(LANES) for n in range(count)]).astype(dtype)


def write_cells(w: Warp, operands: list[Operand], cells: Value) -> None:
    """A signed cell that is narrower than a register brings its sign."""
    count = cells.lanes // LANES
    for index in range(count):
        w.write(operands[index // 4], cells[index::count].astype(U32), index % 4)
