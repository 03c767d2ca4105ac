"""Reuse in the L1 of a few SMs, and the level that each of their warps' waits ends at."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import run_starts, scatter
from jaxmodel.profiles.constants import CRITICAL_WARP_POWER
from jaxmodel.profiles.demand.coalescing import SECTORS
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access, is_store
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE, blocks_of
from jaxmodel.profiles.reuse.stack import COLD, Replay, Timeline, capacity_tables, start_ticks, touch
from jaxmodel.profiles.schema import BINS
from jaxmodel.traces.arrays import stable_order
from jaxmodel.traces.hashing import factorize

BUDGET = 40_000  # accesses replayed for one anchor
_CANDIDATES = 12

_LINE = np.dtype([("deepest", "u1", SECTORS), ("tick", "i4"), ("late", "u1")], align=True)  # see `touch`
# `slowest` holds the largest bin of a wait's accesses: in L1; in L2, of those new to the SM; and in L2, of any. The
# others tell of the lines that it awaits from DRAM: the share of the least shared, as `L2Reuse.joined` has it.
_WAIT = np.dtype([("slowest", "u1", 3), ("lines", "i4"), ("granules", "i4"), ("joined", "f4")], align=True)


class InL2(NamedTuple):
    """How each access would fare in L2: see `L2Reuse`."""

    late: NDArray
    joined: NDArray


class L1Reuse(NamedTuple):
    by_code: NDArray  # [rows of code that access memory, bins] sectors; those that a request leaves out are in bin 0
    by_kind: NDArray  # [Access, bins] share of the sectors
    sectors: NDArray  # of each row of `by_code`
    waits: NDArray  # [3, bins] share of the waits, by their `slowest`
    each_wait: NDArray

    def missed_by_code(self) -> NDArray:
        """Capacity tables of the share of each row's sectors."""
        return capacity_tables(self.by_code) / np.maximum(self.sectors, 1)[:, None]

    def wait_lines(self) -> float:
        """Neighbouring lines share a DRAM page, so their latencies are only partly independent."""
        lines = self.each_wait["lines"] * self.each_wait["granules"].astype(float)
        return np.log(lines[lines > 0]).sum() / 2 / max(np.count_nonzero(lines), 1)

    def joined(self) -> float:
        return self.each_wait["joined"].sum() / max(np.count_nonzero(self.each_wait["lines"]), 1)


def place(counts: NDArray, sms: int, fewest_rounds: int, whole: bool) -> NDArray:
    """[sampled SMs, rounds] blocks, or -1. Each round deals one block to every SM, starting at a scrambled one.

    `counts` holds each block's accesses. Enough SMs are taken to fill the budget, spread evenly in the order of work.
    """
    rounds = -(-len(counts) // sms)
    turn = (scatter(np.arange(rounds) ** 2) * sms).astype(int)
    blocks = (np.arange(sms)[:, None] + turn) % sms + np.arange(rounds) * sms
    blocks[blocks >= len(counts)] = -1
    load = np.append(counts, 0)[blocks].sum(axis=1)
    if whole or load.sum() <= BUDGET:
        return blocks
    busy = np.flatnonzero(load)
    busy = busy[stable_order(load[busy] << 16 | (scatter(busy) * (1 << 16)).astype(int))]
    wanted = max(1, round(len(busy) * BUDGET / load.sum()))
    chosen = busy[((np.arange(wanted) + 0.5) * len(busy) / wanted).astype(int)]
    return blocks[chosen, : max(fewest_rounds, int(4 * rounds * BUDGET / load[chosen].sum()))]


class SampledSms:
    """The accesses of the blocks on some SMs, ready to be replayed with any number of them resident.

    With `together`, a block's warps meet at barriers so often that they wait for each other's loads.
    """

    def __init__(
        self,
        parts: list[Accesses],
        counts: NDArray,
        ticks: NDArray,
        blocks: NDArray,
        code: Code,
        together: bool = False,
    ) -> None:
        present = np.flatnonzero(blocks.ravel() >= 0)
        chosen = blocks.ravel()[present]
        self.accesses = sample = blocks_of(parts, counts, chosen)
        cell, self._code = np.repeat(present.astype(np.int32), counts[chosen]), code
        self._lengths, self.rounds = np.where(blocks >= 0, ticks[blocks], 0), blocks.shape[1]
        self._sectors = np.bincount(
            code.accessor.take(sample.code), np.bitwise_count(sample.sectors), code.accessor[-1] + 1
        )
        kinds = code.access[code.access >= 0] == np.arange(len(Access))[:, None]
        self._shares = kinds / np.maximum((kinds * self._sectors).sum(axis=1, keepdims=True), 1)
        line = factorize(sample.line * len(blocks) + cell // blocks.shape[1])[1]
        self._timeline = Timeline(
            np.flatnonzero((code.access < Access.BYPASS).take(sample.code)), line, cell, sample.tick
        )

        self._wait, waiter, waiter_cell = np.empty((3, len(cell)), np.int32)
        latest = np.full(self._lengths.max() + 1, -1, np.int32)
        waits, waiters = _number_waits(sample, cell, code.is_awaited, together, latest, self._wait, waiter, waiter_cell)
        self._waiter, self._waiter_cell = waiter[:waits], waiter_cell[:waiters]
        # A block ends with its longest warp, so that warp's waits count most.
        length, longest = np.bincount(self._waiter), np.zeros(blocks.size, np.int64)
        np.maximum.at(longest, self._waiter_cell, length)
        weights = ((length / longest[self._waiter_cell]) ** CRITICAL_WARP_POWER)[self._waiter]
        self._weights = weights / max(weights.sum(), 1)

    def replay(self, resident: int, l2: InL2 | None = None) -> L1Reuse:
        """The SMs run one after another. Without `l2`, all of `accesses` hit there."""
        starts, count = start_ticks(self._lengths, resident), len(self._wait)
        starts += np.arange(len(starts))[:, None] * int((starts + self._lengths).max() + 2)
        by_code, late = np.zeros((len(self._sectors), BINS + 1), np.int32), np.full(count, COLD, np.uint8)
        replay, lines = self._timeline.replay(starts.ravel()), np.zeros(self._timeline.lines, _LINE)
        _replay(replay, self.accesses, self._code.access, self._code.accessor, lines, by_code, late)
        by_kind = np.einsum("kr,rb->kb", self._shares, by_code)  # a matrix product would wake BLAS's threads
        reuse = L1Reuse(by_code, by_kind, self._sectors, np.zeros((3, BINS + 1)), np.zeros(len(self._weights), _WAIT))
        l2 = l2 or InL2(np.zeros(count, np.uint8), np.zeros(count, np.float32))
        _await(self._wait, self.accesses.line, late, l2, self._weights, reuse.each_wait, reuse.waits)
        return reuse

    def worst_warps(self) -> NDArray:
        """For each block, the most waits of one warp on sectors that are new to its SM."""
        worst, is_new = np.zeros(self._lengths.size), self.replay(1).each_wait["slowest"][:, 0] == COLD
        np.maximum.at(worst, self._waiter_cell, np.bincount(self._waiter, is_new))
        return worst


@native
def _number_waits(
    sample: Accesses,
    cell: NDArray,
    is_awaited: NDArray,
    together: bool,
    latest: NDArray,
    wait: NDArray,
    waiter: NDArray,
    waiter_cell: NDArray,
) -> tuple[int, int]:
    """Each access's wait or -1, each wait's warp, and each of those warps' block. `latest` is a wait for each tick."""
    waits = waiters = first = 0
    current = -1
    for row in range(len(cell)):
        wait[row] = -1
        if is_awaited[sample.code[row]]:
            owner, tick = cell[row] << 16 | (0 if together else sample.warp[row]), sample.tick[row]
            if owner != current:
                current, first, waiter_cell[waiters] = owner, waits, cell[row]
                waiters += 1
            if latest[tick] < first:
                latest[tick], waiter[waits] = waits, waiters - 1
                waits += 1
            wait[row] = latest[tick]
    return waits, waiters


@native
def _replay(
    replay: Replay, sample: Accesses, kinds: NDArray, accessor: NDArray, lines: NDArray, by_code: NDArray, late: NDArray
) -> None:
    """`late` is the bin below which an access waits for L2: one in the same tick as a miss on its line does too."""
    for now in range(len(replay.row)):
        row, line, line_bin = replay.row[now], lines[replay.line[now]], replay.bins[replay.distance[now] + 1]
        counts, sectors, slowest = by_code[accessor[sample.code[row]]], sample.sectors[row], 0
        for sector in range(SECTORS):
            sector_bin = touch(line.deepest, sector, sectors, line_bin)
            counts[sector_bin] += 1
            slowest = max(slowest, sector_bin)
        slowest = max(slowest * (not is_store(kinds[sample.code[row]])), line.late * (line.tick == replay.tick[now]))
        late[row], line.late, line.tick = slowest, slowest, replay.tick[now]


@native
def _await(
    waits: NDArray, lines: NDArray, late: NDArray, l2: InL2, weights: NDArray, each_wait: NDArray, shares: NDArray
) -> None:
    last_wait = last_granule = -1
    for row in range(len(waits)):
        if waits[row] >= 0:
            wait, if_new = each_wait[waits[row]], l2.late[row] * (late[row] == COLD)
            wait.slowest[0] = max(wait.slowest[0], late[row])
            wait.slowest[1] = max(wait.slowest[1], if_new)
            wait.slowest[2] = max(wait.slowest[2], l2.late[row])
            if if_new == COLD:
                wait.joined = min(wait.joined, l2.joined[row]) if wait.lines else l2.joined[row]
                wait.lines += 1
                wait.granules += waits[row] != last_wait or lines[row] // LINES_A_GRANULE != last_granule
                last_wait, last_granule = waits[row], lines[row] // LINES_A_GRANULE
    for number in range(len(each_wait)):
        for level in range(3):
            shares[level, each_wait[number].slowest[level]] += weights[number]


def worst_misses(parts: list[Accesses], counts: NDArray, ticks: NDArray, code: Code) -> tuple[float, float]:
    """The waits that miss L1 in the grid's worst warp: over those of a typical block's worst, and their number.

    The blocks with the most accesses in one warp, and some evenly spread ones, are each replayed alone.
    """
    each = int(min(_CANDIDATES, BUDGET / 2 // counts.max(), len(counts)))
    if counts.min() == counts.max() or not each:
        return 1.0, ticks.max()
    first = np.flatnonzero(np.concatenate([run_starts(part.block, part.warp) for part in parts]))
    heaviest = np.zeros(len(counts), np.int64)
    np.maximum.at(heaviest, np.searchsorted(np.cumsum(counts), first, "right"), np.diff(first, append=counts.sum()))
    typical = ((np.arange(each) + 0.5) * len(counts) / each).astype(int)
    blocks = np.append(np.argsort(counts, kind="stable")[typical], np.argsort(heaviest, kind="stable")[-each:])
    worst = SampledSms(parts, counts, ticks, blocks[:, None], code).worst_warps()
    return max(worst.max(), 1) / max(worst[:each].mean(), 1), worst.max()


class NearestSampled:
    """Finds, for any access, the access in L2's sample that is most like it: itself if it was sampled, and otherwise
    one by the same instruction, at the same tick, in a nearby warp."""

    def __init__(self, sample: Accesses) -> None:
        keys = _keys(sample)
        self._order = np.argsort(keys)
        self._sorted = keys.take(self._order)

    def find(self, accesses: Accesses) -> NDArray:
        keys = _keys(accesses)
        above = np.minimum(self._sorted.searchsorted(keys), len(self._sorted) - 1)
        is_below = (self._sorted.take(above - 1, mode="clip") ^ keys) < (self._sorted.take(above) ^ keys)
        return self._order.take(above - is_below)


def _keys(accesses: Accesses) -> NDArray:
    keys = accesses.code.astype(np.int64) & 0x3FFF
    for values, bits in ((accesses.tick, 16), (accesses.block, 20), (accesses.warp, 5), (accesses.line, 8)):
        keys <<= bits
        keys |= values & (1 << bits) - 1
    return keys
