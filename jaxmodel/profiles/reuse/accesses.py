"""Line accesses on a clock that needs no hardware: a warp's time advances by one tick whenever it awaits memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import GOLDEN, follow, latest, run_starts, stable_order
from jaxmodel.profiles.constants import LARGEST_BURST
from jaxmodel.profiles.demand.coalescing import Lines, Requests
from jaxmodel.profiles.isa.code import LAST_COPY, Code
from jaxmodel.profiles.isa.opcodes import Role

_LOOK_AHEAD = 256  # instructions searched for the first use of a load
_NEVER = 1 << 40


class Accesses(NamedTuple):
    """A row for each line that a warp touches in one tick, in one way, in the order of the trace."""

    line: NDArray
    sectors: NDArray
    bytes: NDArray
    code: NDArray
    block: NDArray  # counted among the blocks of the trace
    warp: NDArray  # within the block
    tick: NDArray


class Clock:
    """Finds the bursts of requests that a warp issues without waiting. It learns each load's slack when first met."""

    def __init__(self) -> None:
        self._slack = np.zeros(0, np.int64)

    def ticks(self, requests: Requests, warp: NDArray, warp_ends: NDArray, steps: NDArray, code: Code) -> NDArray:
        """A burst ends at the earliest use of any of its loads. The tick counts the warp's earlier bursts."""
        self._learn(requests, warp_ends[warp], steps, code)
        used = np.minimum(requests.step + self._slack[requests.code], warp_ends[warp])
        following = np.searchsorted(requests.step, np.minimum.accumulate(used[::-1])[::-1])
        count = len(following)
        opens = np.zeros(count + 1, bool)
        opens[follow(np.append(np.minimum(following, np.arange(count) + LARGEST_BURST), count), 0)] = True
        burst = np.cumsum(opens[:count])
        return burst - burst[latest(run_starts(warp))]

    def _learn(self, requests: Requests, ends: NDArray, steps: NDArray, code: Code) -> None:
        self._slack = np.pad(self._slack, (0, len(code.pc) - len(self._slack)))
        fresh = np.flatnonzero(self._slack[requests.code] == 0)
        rows, first = np.unique(requests.code[fresh], return_index=True)
        first = fresh[first]
        results = code.writes[rows, :4].copy()
        results[np.isin(code.role[rows], (Role.COPY, Role.BULK_COPY)), 0] = LAST_COPY
        ahead = np.minimum(requests.step[first, None] + 1 + np.arange(_LOOK_AHEAD), ends[first, None] - 1)
        reads = code.reads.astype(np.int16)[steps[ahead]]
        uses = ((reads >= results[:, :1, None]) & (reads <= results.max(axis=1)[:, None, None])).any(axis=2)
        if code.control:  # a wait for another load on the same scoreboard is a wait for this one
            held = np.where(results[:, 0] == LAST_COPY, -1, code.control.write_scoreboard[rows])[:, None]
            uses |= (held >= 0) & (code.control.wait_mask[steps[ahead]] >> np.maximum(held, 0) & 1 > 0)
        slack = np.where(uses.any(axis=1), uses.argmax(axis=1) + 1, _LOOK_AHEAD)
        self._slack[rows] = np.where(results[:, 0] >= 0, slack, _NEVER)


def merge(requests: Requests, lines: Lines, code: Code, block: NDArray, warp: NDArray, tick: NDArray) -> Accesses:
    """Join the requests of one burst to one line: they meet in L1's miss queue, whatever the cache."""
    burst = np.cumsum(run_starts(block, warp, tick)) << 3 | code.access[requests.code]
    request = np.repeat(np.arange(len(burst), dtype=np.int32), requests.lines)
    owner = burst[request]
    # Bursts stay in order, so the gathers below stay in the CPU's cache. A hash collision only spares a merge.
    hashed = (lines.line.view(np.uint64) * GOLDEN >> np.uint64(48)).view(np.int64)
    order = stable_order(owner << 16 | hashed)
    starts = run_starts(owner[order], lines.line[order])
    if starts.all():
        kept, sectors, size = slice(None), lines.sectors, lines.bytes
    else:
        first = np.flatnonzero(starts)
        back = stable_order(order[first])
        kept = order[first][back]
        sectors = np.bitwise_or.reduceat(lines.sectors[order], first)[back]
        size = np.minimum(np.add.reduceat(lines.bytes[order], first, dtype=np.int32), 255).astype(np.uint8)[back]
    request = request[kept]
    return Accesses(
        line=lines.line[kept],
        sectors=sectors,
        bytes=size,
        code=requests.code[request],
        block=block.astype(np.int32)[request],
        warp=warp.astype(np.int16)[request],
        tick=tick.astype(np.int32)[request],
    )
