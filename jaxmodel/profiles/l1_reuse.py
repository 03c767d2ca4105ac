"""Reuse in the L1 of a few SMs, and the level that each of their warps' waits ends at."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..traces.arrays import ranges
from .accesses import Accesses
from .arrays import encode, offsets, scatter, stable_order, take
from .code import Code
from .l2_reuse import is_store
from .opcodes import Access, Role
from .stack import COLD, misses, stack, start_ticks

_BUDGET = 40_000  # accesses replayed for one anchor


class L1Reuse(NamedTuple):
    missed: NDArray  # [Access, BINS] share of the sectors
    waits: NDArray  # [3, BINS] share of waits that pass L1; that pass L2 on a sector new to the SM; on any sector
    wait_lines: NDArray
    by_code: NDArray  # [rows of code, BINS] share of the sectors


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
    """The accesses of the blocks on some SMs, ready to be replayed with any number of them resident."""

    def __init__(self, accesses: Accesses, counts: NDArray, ticks: NDArray, blocks: NDArray, code: Code) -> None:
        present = np.flatnonzero(blocks.ravel() >= 0)
        chosen = blocks.ravel()[present]
        self.accesses = sample = take(accesses, ranges(offsets(counts)[chosen], counts[chosen]))
        self._cell = np.repeat(present, counts[chosen])
        self._lengths = np.where(blocks >= 0, ticks[blocks], 0)
        self._sm = self._cell // blocks.shape[1]
        self._line = encode(sample.line)[1] * len(blocks) + self._sm
        self._kind, self._rows = code.access[sample.code], len(code.pc)
        self._sectors = np.bitwise_count(sample.sectors)

        # Warps that meet at barriers wait for each other's loads.
        awaited = ~is_store(code.access) & ((code.access != Access.ATOMIC) | (code.writes[:, 0] >= 0))
        self._awaited = np.flatnonzero(awaited[sample.code])
        together = (code.role == Role.BARRIER).any()
        waiter = self._cell << 6 | (0 if together else sample.warp & 63)
        waits, self._wait = encode((waiter << 32 | sample.tick)[self._awaited])
        self._waits = len(waits)

    def replay(self, resident: int, l2_late: NDArray) -> L1Reuse:
        """`l2_late` holds, for each of `accesses`, the bin of L2 capacity below which it would wait for DRAM."""
        sample = self.accesses
        tick = start_ticks(self._lengths, resident).ravel()[self._cell] + sample.tick
        tick += self._sm * (tick.max(initial=0) + 1)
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
        slowest = np.zeros((3, self._waits), np.uint8)
        for level, bins in zip(slowest, (late, new_to_sm, l2_late), strict=True):
            np.maximum.at(level, self._wait, bins[self._awaited])
        lines = np.bincount(self._wait), np.bincount(self._wait, new_to_sm[self._awaited] == COLD)
        return L1Reuse(
            missed=shares(self._kind, len(Access)),
            waits=misses(slowest, np.arange(3)[:, None], 3) / max(self._waits, 1),
            wait_lines=np.array([np.log(count[count > 0]).sum() / max(np.count_nonzero(count), 1) for count in lines]),
            by_code=shares(sample.code, self._rows),
        )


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
