"""Atomic operations. Lanes apply one after another, in the order of their threads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxmodel.tracer.addressing import Place, lane_addresses, places, spaces_of
from jaxmodel.tracer.compile.sass import ZERO, Instruction
from jaxmodel.tracer.instructions.formats import FORMATS, INTEGERS
from jaxmodel.tracer.instructions.logic import JOINS
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.instructions.transfers import HINTS, gather, read_cells, space, write_cells
from jaxmodel.tracer.warps import Group
from jaxmodel.traces import opcodes
from jaxmodel.traces.arrays import ranges
from jaxmodel.traces.schema import Space

CROWD = 32  # more lanes than this on one address are applied in one scan

Operation = Callable[[np.ndarray, np.ndarray], np.ndarray]
_OPERATIONS: dict[str, Any] = {
    "ADD": np.add,
    "POPC": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
    **JOINS,
    "EXCH": lambda old, new: new,
    "INC": lambda old, limit: (old + 1) * (old < limit),
    "DEC": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _queues(index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lanes in order of address, and where each address's queue starts in that order, and its length."""
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    return order, starts, np.diff(starts, append=len(index))


def _apply(operation: Operation, cells: np.ndarray, index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Update the cells, and return what each lane found. Cells and values are [n, elements]."""
    order, starts, lengths = _queues(index)
    found = np.empty_like(values)
    if isinstance(operation, np.ufunc):
        crowded = lengths > CROWD
        for start, length in zip(starts[crowded], lengths[crowded], strict=True):
            lanes = order[start : start + length]
            cell = index[lanes[0]]
            history = operation.accumulate(np.concatenate([cells[cell][None], values[lanes]]), dtype=cells.dtype)
            found[lanes], cells[cell] = history[:-1], history[-1]
        starts, lengths = starts[~crowded], lengths[~crowded]
    for turn in range(lengths.max(initial=0)):
        starts, lengths = starts[lengths > turn], lengths[lengths > turn]
        lanes = order[starts + turn]
        found[lanes] = old = cells[index[lanes]]
        cells[index[lanes]] = operation(old, values[lanes])
    return found


def _compare_and_swap(cells: np.ndarray, index: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each pass settles, for every address, the lanes up to the first that changes it."""
    found, lanes = np.empty_like(new), np.argsort(index, kind="stable")
    while len(lanes):
        cell = index[lanes]
        found[lanes] = old = cells[cell]
        changing = np.flatnonzero((old == expected[lanes]) & (old != new[lanes]))
        winners = changing[np.diff(cell[changing], prepend=-1) != 0]
        cells[cell[winners]] = new[lanes[winners]]
        lanes = lanes[ranges(winners + 1, np.searchsorted(cell, cell[winners], side="right") - winners - 1)]
    return found


def _each_place(g: Group, found: list[Place]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Cells, the index of each lane that is on, and those lanes. Notes whether the caller changed a cell."""
    for cells, index, lanes in found:
        lanes = g.on if lanes is None else lanes
        index = index[lanes]
        before = cells[index]
        yield cells, index, lanes
        g.warps.writes += bool((before != cells[index]).any())


@implements(
    "ATOM ATOMG ATOMS RED REDG",
    f"{HINTS} ADD MIN MAX AND OR XOR EXCH INC DEC POPC CAST? SPIN RN FTZ [SU]?(32|64) 128 B?F(16|32|64)(x[248])?",
)
def atomic(i: Instruction, g: Group) -> None:
    d, address, *sources = [None, *i.values] if i.name.startswith("RED") else i.values
    assert address is not None
    size = opcodes.width(i.opcode)
    kinds = [modifier.partition("x")[0] for modifier in i.modifiers]
    dtype = next((table[kind] for kind in kinds for table in (FORMATS, INTEGERS) if kind in table), f"u{min(size, 8)}")
    if i.results and i.results[0].number != ZERO:
        # The compiler asks whether the hardware could do it, which for floats it can only in global memory.
        able = spaces_of(lane_addresses(g, address, wide=True)) == Space.GLOBAL
        g.write(i.results[0], able)
        g.restrict(g.on & able)
        if not g.masks.any():
            return
    values = [g.spread(read_cells(g, source, size)) for source in sources if source] or [np.ones(g.shape, np.uint32)]
    found = places(g, address, space(i), size, writing=True)
    old = np.zeros(g.shape, found[0].cells.dtype)
    for cells, index, lanes in _each_place(g, found):
        if "CAS" in i or "CAST" in i:
            old[lanes] = _compare_and_swap(cells, index, values[0][lanes], values[1][lanes])
            continue
        operation = i.pick(_OPERATIONS, None)
        typed, operand = cells[:, None].view(dtype), values[0][lanes][:, None].view(dtype)
        if (d is None or d.number == ZERO) and isinstance(operation, np.ufunc) and typed.shape[1] == 1:
            operation.at(typed[:, 0], index, operand[:, 0])
        else:
            old[lanes] = _apply(operation, typed, index, operand).view(old.dtype)[:, 0]
    if d is not None:
        write_cells(g, d, (old == values[0]).astype(old.dtype) if "CAST" in i else old)


# An mbarrier's word: 2^20 less the expected arrivals from bit 1, the same for those pending from bit 43, and the phase.
_PENDING, _COUNT = np.uint64(43), np.uint64((1 << 20) - 1)


def _arrive(state: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The last arrival carries into the phase, and the pending count starts again."""
    state = state + (count << _PENDING)
    return np.where(state >> _PENDING & _COUNT, state, state | (state >> np.uint64(1) & _COUNT) << _PENDING)


@implements(
    "SYNCS ARRIVES", "EXCH 64 ARRIVE PHASECHK TRANS64 TRYWAIT A[01R]T[01RX] RED CCTL IV LDGSTSBAR (TRANS|ARV)CNT"
)
def arrive_or_wait(i: Instruction, g: Group) -> None:
    """Copies finish at once, so a barrier never waits for a transaction."""
    address = next(operand for operand in i.values if operand.kind == "address")
    found, source = places(g, address, Space.SHARED, 8, writing="PHASECHK" not in i), i.values[-1]
    if "PHASECHK" in i:
        g.write(i.results[0], gather(found) >> np.uint64(63) != g.word(source) >> 31)
        return
    if "EXCH" in i:
        operation, values = _OPERATIONS["EXCH"], g.pair(source)
    elif "ART0" in i:
        operation, values = _arrive, g.word(source).astype(np.uint64)
    elif "CCTL" in i or "TRANSCNT" in i or any(modifier.startswith("A0") for modifier in i.modifiers):
        return
    else:
        operation, values = _arrive, np.ones((1, 1), np.uint64)
    old = np.zeros(g.shape, np.uint64)
    for cells, index, lanes in _each_place(g, found):
        old[lanes] = _apply(operation, cells[:, None], index, g.spread(values)[lanes][:, None])[:, 0]
    if i.values[0] is not address:
        g.write(i.values[0], old)
