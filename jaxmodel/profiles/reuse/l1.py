"""Reuse in the L1 of a few SMs, and the level that each of their warps' waits ends at."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import encode, offsets, run_starts, scatter, stable_order, take
from jaxmodel.profiles.constants import CRITICAL_WARP_POWER
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access, is_store
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.l2 import L2Reuse
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.profiles.reuse.stack import COLD, misses, stack, start_ticks
from jaxmodel.traces.arrays import ranges

_BUDGET = 40_000  # accesses replayed for one anchor
_CANDIDATES = 12


class L1Reuse(NamedTuple):
    missed: NDArray  # [Access, BINS] share of the sectors
    waits: NDArray  # [3, BINS] share of waits that pass L1; that pass L2 on a sector new to the SM; on any sector
    worst_warps: NDArray  # for each block, the most waits of one warp on sectors new to the SM
    wait_lines: float
    joined: float
    by_code: NDArray  # [rows of code, BINS] share of the sectors


def is_awaited(code: Code) -> NDArray:
    """Whether each row's accesses give a result."""
    return ~is_store(code.access) & ((code.access != Access.ATOMIC) | (code.writes[:, 0] >= 0))


def place(counts: NDArray, sms: int, fewest_rounds: int, whole: bool) -> NDArray:
    """[sampled SMs, rounds] blocks, or -1. Each round deals one block to every SM, starting at a scrambled one.

    `counts` holds each block's accesses. Enough SMs are taken to fill the budget, spread evenly in the order of work.
    """
    rounds = -(-len(counts) // sms)
    turn = (scatter(np.arange(rounds) ** 2) * sms).astype(int)
    blocks = (np.arange(sms)[:, None] + turn) % sms + np.arange(rounds) * sms
    blocks[blocks >= len(counts)] = -1
    load = np.append(counts, 0)[blocks].sum(axis=1)
    if whole or load.sum() <= _BUDGET:
        return blocks
    busy = np.flatnonzero(load)
    busy = busy[stable_order(load[busy] << 16 | (scatter(busy) * (1 << 16)).astype(int))]
    wanted = max(1, round(len(busy) * _BUDGET / load.sum()))
    chosen = busy[((np.arange(wanted) + 0.5) * len(busy) / wanted).astype(int)]
    return blocks[chosen, : max(fewest_rounds, int(4 * rounds * _BUDGET / load[chosen].sum()))]


class SampledSms:
    """The accesses of the blocks on some SMs, ready to be replayed with any number of them resident.

    With `together`, a block's warps meet at barriers so often that they wait for each other's loads.
    """

    def __init__(
        self, accesses: Accesses, counts: NDArray, ticks: NDArray, blocks: NDArray, code: Code, together: bool = False
    ) -> None:
        present = np.flatnonzero(blocks.ravel() >= 0)
        chosen = blocks.ravel()[present]
        self.accesses = sample = take(accesses, ranges(offsets(counts)[chosen], counts[chosen]))
        self._cell = np.repeat(present, counts[chosen])
        self._lengths = np.where(blocks >= 0, ticks[blocks], 0)
        self._sm = self._cell // blocks.shape[1]
        self._line = encode(sample.line)[1] * len(blocks) + self._sm
        self._kind, self._rows = code.access[sample.code], len(code.pc)
        self._sectors = np.bitwise_count(sample.sectors)

        self._awaited = np.flatnonzero(is_awaited(code)[sample.code])
        waiter = self._cell << 6 | (0 if together else sample.warp & 63)
        waits, self._wait = encode((waiter << 32 | sample.tick)[self._awaited])
        # A block ends with its longest warp, so that warp's waits count most.
        waiters, waiter = encode(waits >> 32)
        length = np.bincount(waiter)
        longest = np.zeros(blocks.size, np.int64)
        np.maximum.at(longest, waiters >> 6, length)
        self._weights = (length / longest[waiters >> 6])[waiter] ** CRITICAL_WARP_POWER
        self._waiter, self._waiter_cell = waiter, waiters >> 6

    def replay(self, resident: int, l2: L2Reuse | None = None, like: NDArray | None = None) -> L1Reuse:
        """Each of `accesses` fares in L2 as row `like` of L2's sample does; without them, it hits."""
        sample = self.accesses
        l2_late, l2_joined = (l2.late[like], l2.joined[like]) if l2 else np.zeros((2, len(sample.line)), np.uint8)
        tick = start_ticks(self._lengths, resident).ravel()[self._cell] + sample.tick
        tick += self._sm * (int(tick.max(initial=0)) + 1)
        cached = np.flatnonzero(self._kind < Access.BYPASS)
        late = np.full(len(tick), COLD, np.uint8)
        replay = stack(self._line[cached], tick[cached])
        rows = cached[replay.order]
        by_sector = replay.by_sector(sample.sectors[rows])
        late[cached] = replay.late(by_sector.max(axis=0) * ~is_store(self._kind[rows]))

        def shares(group: NDArray, groups: int) -> NDArray:
            total = np.bincount(group, self._sectors, groups)
            return misses(by_sector, group[rows], groups) / np.maximum(total, 1)[:, None]

        new_to_sm = l2_late * (late == COLD)
        slowest = np.zeros((3, len(self._weights)), np.uint8)
        for level, bins in zip(slowest, (late, new_to_sm, l2_late), strict=True):
            np.maximum.at(level, self._wait, bins[self._awaited])
        # Neighbouring lines share a DRAM page, so their latencies are only partly independent.
        fetched = np.flatnonzero(new_to_sm[self._awaited] == COLD)
        wait, granule = self._wait[fetched], sample.line[self._awaited[fetched]] // LINES_A_GRANULE
        lines = np.sqrt(np.bincount(wait) * np.bincount(wait, run_starts(wait, granule)))
        joined = np.ones(len(lines), np.float32)  # a wait gains only as much as its least shared line
        np.minimum.at(joined, wait, l2_joined[self._awaited[fetched]].astype(np.float32))
        worst = np.zeros(self._lengths.size)
        np.maximum.at(worst, self._waiter_cell, np.bincount(self._waiter, slowest[0] == COLD))
        return L1Reuse(
            missed=shares(self._kind, len(Access)),
            waits=misses(slowest, np.arange(3)[:, None], 3, self._weights) / max(self._weights.sum(), 1),
            worst_warps=worst,
            wait_lines=np.log(lines[lines > 0]).sum() / max(np.count_nonzero(lines), 1),
            joined=joined[lines > 0].sum() / max(np.count_nonzero(lines), 1),
            by_code=shares(sample.code, self._rows),
        )


def worst_misses(accesses: Accesses, counts: NDArray, ticks: NDArray, code: Code) -> tuple[float, float]:
    """The waits that miss L1 in the grid's worst warp: over those of a typical block's worst, and their number.

    The blocks with the most accesses in one warp, and some evenly spread ones, are each replayed alone.
    """
    each = int(min(_CANDIDATES, _BUDGET / 2 // counts.max(), len(counts)))
    if counts.min() == counts.max() or not each:
        return 1.0, ticks.max()
    first = np.flatnonzero(run_starts(accesses.block, accesses.warp))
    heaviest = np.zeros(len(counts), np.int64)
    np.maximum.at(heaviest, np.searchsorted(np.cumsum(counts), first, "right"), np.diff(first, append=counts.sum()))
    typical = ((np.arange(each) + 0.5) * len(counts) / each).astype(int)
    blocks = np.append(np.argsort(counts, kind="stable")[typical], np.argsort(heaviest, kind="stable")[-each:])
    sampled = SampledSms(accesses, counts, ticks, blocks[:, None], code)
    worst = sampled.replay(1).worst_warps
    return max(worst.max(), 1) / max(worst[:each].mean(), 1), worst.max()


class NearestSampled:
    """Finds, for any access, the access in L2's sample that is most like it: itself if it was sampled, and otherwise
    one by the same instruction, at the same tick, in a nearby warp."""

    def __init__(self, sample: Accesses) -> None:
        keys = self._keys(sample)
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

    def find(self, accesses: Accesses) -> NDArray:
        keys = self._keys(accesses)
        above = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        below = np.maximum(above - 1, 0)
        return self._order[np.where((self._sorted[below] ^ keys) < (self._sorted[above] ^ keys), below, above)]

    @staticmethod
    def _keys(accesses: Accesses) -> NDArray:
        keys = accesses.code.astype(np.int64) & 0x3FFF
        for values, bits in ((accesses.tick, 16), (accesses.block, 20), (accesses.warp, 5), (accesses.line, 8)):
            keys = keys << bits | values.astype(np.int64) & (1 << bits) - 1
        return keys
