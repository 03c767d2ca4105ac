"""Line accesses on a clock that needs no hardware: a warp's time advances by one tick whenever it awaits memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import grown
from jaxmodel.profiles.constants import LARGEST_BURST
from jaxmodel.profiles.demand.coalescing import partial_sectors
from jaxmodel.profiles.demand.requests import Requests
from jaxmodel.profiles.isa.code import LAST_COPY, Code
from jaxmodel.profiles.isa.opcodes import Role, is_store
from jaxmodel.traces.hashing import slot_of
from jaxmodel.traces.schema import LANES

_LOOK_AHEAD = 256  # instructions searched for the first use of a load
_NEVER = 1 << 40
_JOINED = np.dtype([(name, "i8") for name in ("lines", "sectors", "partial_lines", "partial_sectors")])


class Accesses(NamedTuple):
    """A row for each line that a warp touches in one tick, in one way, in the order of the trace."""

    line: NDArray
    sectors: NDArray
    bytes: NDArray
    code: NDArray
    block: NDArray  # counted among the blocks of the trace
    warp: NDArray  # within the block
    tick: NDArray


_TYPES = Accesses(*map(np.dtype, ("i8", "u1", "u1", "i4", "i4", "i2", "i4")))  # type: ignore[arg-type]


class Warps(NamedTuple):
    """Those of a chunk."""

    end: NDArray  # of its steps
    block: NDArray
    number: NDArray


class Clock:
    """Finds the bursts of requests that a warp issues without waiting. It learns each load's slack when first met."""

    def __init__(self) -> None:
        self._slack = np.zeros(0, np.int64)
        self.joined = np.zeros(0, _JOINED)  # counts of the accesses, by row of code

    def accesses(self, requests: Requests, warps: Warps, steps: NDArray, code: Code) -> tuple[Accesses, NDArray]:
        """With the ticks that each block lasts."""
        self._slack, self.joined = grown(self._slack, len(code.pc)), grown(self.joined, len(code.pc))
        ticks, lengths = np.empty(len(requests.each), np.int32), np.ones(warps.block[-1] - warps.block[0] + 1, np.int64)
        lines = _tick(requests, warps, steps, code, self._slack, ticks, lengths)
        room = Accesses(*(np.empty(lines, kind) for kind in _TYPES))
        count = _merge(requests, warps, ticks, code.access, np.full(4 * LARGEST_BURST * LANES, -1, np.int32), room)
        accesses = Accesses(*(values[:count] for values in room))
        _count(accesses.code, accesses.sectors, accesses.bytes, is_store(code.access), self.joined)
        return accesses, lengths


@native
def _tick(
    requests: Requests, warps: Warps, steps: NDArray, code: Code, slack: NDArray, ticks: NDArray, lengths: NDArray
) -> int:
    """A burst ends at the earliest use of any of its loads. The tick counts the warp's earlier bursts.

    A last burst that nothing waits for, such as the stores of results, ends its block at once.
    Returns the lines of all the requests.
    """
    lines = 0
    for warp in range(len(warps.end)):
        tick, due, size, block = -1, 0, 0, warps.block[warp] - warps.block[0]
        for index in range(requests.by_warp[warp], requests.by_warp[warp + 1]):
            step, row = requests.each[index].step, requests.each[index].code
            if code.access[row] < 0:
                continue
            if not slack[row]:
                slack[row] = _slack(step, warps.end[warp], steps, code)
            if step >= due or size == LARGEST_BURST:
                tick, due, size = tick + 1, _NEVER, 0
            ticks[index], due, size = tick, min(due, step + slack[row]), size + 1
            lengths[block] = max(lengths[block], tick + code.is_awaited[row])
            lines += requests.shapes.each[requests.each[index].shape].lines
    return lines


def _slack(step: int, end: int, steps: NDArray, code: Code) -> int:
    """The instructions from a request to the first use of its result."""
    row = steps[step]
    is_copy = code.role[row] in (Role.COPY, Role.BULK_COPY)
    lowest = highest = LAST_COPY if is_copy else code.writes[row, 0]
    if lowest < 0:
        return _NEVER
    for word in range(1, 4):
        highest = max(highest, code.writes[row, word])
    for ahead in range(1, _LOOK_AHEAD):
        later = steps[min(step + ahead, end - 1)]
        for operand in range(len(code.reads[later])):
            if lowest <= code.reads[later, operand] <= highest:
                return ahead
        if code.control:  # a wait for another load on the same scoreboard is a wait for this one
            held = code.control.write_scoreboard[row]
            if held >= 0 and not is_copy and code.control.wait_mask[later] >> held & 1:
                return ahead
    return _LOOK_AHEAD


@native
def _merge(requests: Requests, warps: Warps, ticks: NDArray, kinds: NDArray, table: NDArray, made: Accesses) -> int:
    """Join the requests of one burst to one line: they meet in L1's miss queue, whatever the cache.

    `table` is a hash table of the accesses made so far. Those before the burst's first count as absent.
    """
    count = 0
    for warp in range(len(warps.end)):
        tick, first, block, number = -1, count, warps.block[warp], warps.number[warp]
        for index in range(requests.by_warp[warp], requests.by_warp[warp + 1]):
            request = requests.each[index]
            shape, row, start = requests.shapes.each[request.shape], request.code, request.line
            if shape.lines and ticks[index] != tick:
                tick, first = ticks[index], count
            for place in range(shape.first_line, shape.first_line + shape.lines):
                part = requests.shapes.lines[place]
                line = start + part.line
                slot = slot_of(line, table)
                known = table[slot]
                while known >= first and (made.line[known] != line or kinds[made.code[known]] != kinds[row]):
                    slot = slot + 1 & len(table) - 1
                    known = table[slot]
                if known >= first:
                    made.sectors[known] |= part.sectors
                    made.bytes[known] = min(made.bytes[known] + part.bytes, 255)
                else:
                    made.line[count], made.sectors[count], made.bytes[count] = line, part.sectors, part.bytes
                    made.code[count], made.block[count], made.warp[count], made.tick[count] = row, block, number, tick
                    table[slot] = count
                    count += 1
    return count


@native
def _count(rows: NDArray, sectors: NDArray, sizes: NDArray, stores: NDArray, counts: NDArray) -> None:
    for index in range(len(rows)):
        total = counts[rows[index]]
        total.sectors += sectors[index].bit_count()
        if stores[rows[index]]:
            partial = partial_sectors(sectors[index].bit_count(), sizes[index])
            total.lines += 1
            total.partial_lines += partial > 0
            total.partial_sectors += partial
