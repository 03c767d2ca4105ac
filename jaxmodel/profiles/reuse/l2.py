"""Reuse in the chip's L2, from the sample of hashed addresses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import run_starts
from jaxmodel.profiles.constants import DISTANT_BYTES, OPEN_PAGE_WAITS, SMALLEST_STORE
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR, SECTORS
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access, is_store
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.profiles.reuse.stack import COLD, Replay, Timeline, capacity_tables, start_ticks, to_bins, touch
from jaxmodel.profiles.reuse.warm import Touches, thinned
from jaxmodel.profiles.schema import BINS, LINE_SIZES
from jaxmodel.traces.arrays import stable_order

_OWN, _OTHER, _ATOMIC, _STORE = range(4)
# Sectors that miss; pairs of them that are fetched; sectors asked for in those pairs; sectors that become dirty.
_SINGLE, _PAIRS, _ASKED, _DIRTIED = range(4)
_DISTANT = int(to_bins(np.array(DISTANT_BYTES / LINE)))

_LINE = np.dtype(
    [
        ("deepest", "u1", SECTORS),  # see `touch`
        ("deepest_since_stored", "u1", SECTORS),
        *((name, "i4") for name in ("first", "last", "block", "tick")),  # its accesses, and the last one's
        ("fetch", "i4"),  # its first access in that tick
        ("late", "u1"),
        ("stored", "u1"),  # a bit a sector
        ("cold_reads", "u2"),
    ]
)
_FETCH = np.dtype([("first", "i4"), ("waiting", "i4")])  # blocks that asked for a sector first, and all that await one


class L2Reuse(NamedTuple):
    counts: NDArray  # [_SINGLE and so on, _OWN and so on, bins]
    by_code: NDArray  # [rows of code that access memory, bins] sectors that are read
    late: NDArray  # for each sampled access, the bin below which it waits for DRAM
    fetch: NDArray  # and its row of `fetches`
    fetches: NDArray
    lines: NDArray
    order: NDArray  # of the accesses in time
    page_openings: float | None = None  # visits to a granule, for each pair of sectors from afar: 1/8 for a stream

    def tables(self) -> NDArray:
        """[fetch, BINS, L2_FIELDS]"""
        single, pairs, asked, dirtied = capacity_tables(self.counts)
        by_fetch = [
            [
                fetched[_OWN],
                fetched[_OTHER] + fetched[_ATOMIC],
                missed[_OWN] + missed[_OTHER],
                missed[_ATOMIC],
                dirtied[0],
            ]
            for fetched, missed in ((single, single), (2 * pairs, asked))
        ]
        return np.array(by_fetch).transpose(0, 2, 1)

    def joined(self, rows: NDArray) -> NDArray:
        """For some sampled accesses, the share of the blocks that await their line and did not ask first."""
        fetches = self.fetches.take(self.fetch.take(rows))
        return (1 - fetches["first"] / np.maximum(fetches["waiting"], 1)).astype(np.float32)


class SampledL2:
    """The accesses to a share `rate` of the lines, ready to be replayed with any number of blocks in flight.

    `ticks` is each block's length, and `weights` how many blocks of the grid it stands for.
    """

    def __init__(self, sample: Accesses, rate: float, code: Code, ticks: NDArray, weights: NDArray) -> None:
        self._sample, self._rate, self._code, self._ticks, self._weights = sample, rate, code, ticks, weights / rate
        self._by_line = order = stable_order(sample.line)
        starts, number = run_starts(sample.line[order]), np.empty(len(order), np.int32)
        number[order] = starts.cumsum() - 1
        self._firsts = np.flatnonzero(starts)
        self._line = sample.line[order[self._firsts]]
        self._granule = run_starts(self._line // LINES_A_GRANULE).cumsum() - 1
        self._timeline = Timeline(np.arange(len(order)), number, sample.block, sample.tick, rate)

    def replay(self, in_flight: int) -> L2Reuse:
        replay, code = self._timeline.replay(start_ticks(self._ticks, in_flight)), self._code
        result = L2Reuse(
            counts=np.zeros((4, 4, BINS + 1)),
            by_code=np.zeros((code.accessor[-1] + 1, BINS + 1)),
            late=np.empty(len(replay.row), np.uint8),
            fetch=np.empty(len(replay.row), np.int32),
            fetches=np.zeros(len(replay.row), _FETCH),
            lines=np.zeros(len(self._line), _LINE),
            order=replay.row,
        )
        opened = np.full(len(self._line), -1, np.int32)
        visits, pairs = _replay(
            replay, self._sample, code.access, code.accessor, self._weights, self._granule, opened, result
        )
        return result._replace(page_openings=visits / max(pairs, 1))

    def touches(self, reuse: L2Reuse) -> Touches:
        first, last, reads, stored = (reuse.lines[name] for name in ("first", "last", "cold_reads", "stored"))
        weight, gap = self._weights[self._sample.block[reuse.order[first]]], np.full(len(first), 1 / self._rate)
        return thinned(Touches(self._line, gap, weight, first, last, reads, stored, weight * np.bitwise_count(stored)))

    def coverage(self) -> tuple[NDArray, float]:
        """The bytes that lines of each of LINE_SIZES would occupy, and the sectors only ever written in part."""
        sample, order, first = self._sample, self._by_line, self._firsts
        weight = self._weights[sample.block[order[first]]]
        store, sectors = is_store(self._code.access)[sample.code[order]], sample.sectors[order]
        used = np.bitwise_or.reduceat(sectors, first)
        halves = np.bitwise_count((used | used >> 1) & 0b0101)
        pieces = [
            np.bitwise_count(used),
            halves,
            *(run_starts(self._line // (size // LINE)) for size in LINE_SIZES[2:]),
        ]
        footprint = np.array([size * (weight * count).sum() for size, count in zip(LINE_SIZES, pieces, strict=True)])

        written = np.bitwise_count(used & ~np.bitwise_or.reduceat(sectors * ~store, first)).astype(int)
        missing = SECTOR * written - np.add.reduceat(sample.bytes[order] * store, first, dtype=int)
        return footprint, float((weight * np.clip(missing / (SECTOR - SMALLEST_STORE), 0, written)).sum())


@native
def _replay(
    replay: Replay,
    sample: Accesses,
    kinds: NDArray,
    accessor: NDArray,
    weights: NDArray,
    granules: NDArray,
    opened: NDArray,
    reuse: L2Reuse,
) -> tuple[int, int]:
    """Returns the visits to granules, and the pairs of sectors that come from afar.

    A read is "own" if its block was also the last to touch the line: L1 may then hide it from L2. An access in the same
    tick as a miss on its line waits for that miss.
    """
    visits = distant = 0
    for now in range(len(replay.row)):
        row, line, line_bin = replay.row[now], reuse.lines[replay.line[now]], replay.bins[replay.distance[now] + 1]
        block, sectors, code = sample.block[row], sample.sectors[row], sample.code[row]
        weight, kind, tick, is_first = weights[block], kinds[code], replay.tick[now], line_bin == COLD
        is_read, is_same_block = not is_store(kind), line.block == block and not is_first
        other = _STORE if not is_read else _ATOMIC if kind == Access.ATOMIC else _OTHER
        own = _OWN if other == _OTHER and is_same_block and kind != Access.BYPASS else other
        slowest = pairs = cold = 0
        for pair in range(2):
            count = (sectors >> 2 * pair & 3).bit_count()
            if count:
                pair_bin = max(min(line.deepest[2 * pair], line.deepest[2 * pair + 1]), line_bin)
                group = own if pair_bin < COLD else other
                reuse.counts[_PAIRS, group, pair_bin] += weight
                reuse.counts[_ASKED, group, pair_bin] += weight * count
                reuse.by_code[accessor[code], pair_bin] += weight * count * is_read
                slowest, pairs = max(slowest, pair_bin * is_read), pairs + (pair_bin > _DISTANT)
        for sector in range(SECTORS):
            sector_bin = touch(line.deepest, sector, sectors, line_bin)
            if sector_bin:
                reuse.counts[_SINGLE, own if sector_bin < COLD else other, sector_bin] += weight
                cold += sector_bin == COLD
        line.cold_reads += cold * is_read
        stored = sectors * (other != _OTHER)
        if stored or line.stored:
            for sector in range(SECTORS):
                sector_bin = touch(line.deepest_since_stored, sector, stored, line_bin if line.stored else COLD)
                reuse.counts[_DIRTIED, 0, sector_bin] += weight

        if is_first:
            line.first = now
        if is_first or line.tick != tick:
            line.fetch, line.tick, line.late, is_same_block = now, tick, 0, False
        line.last, line.block, line.late, line.stored = now, block, max(line.late, slowest), line.stored | stored
        reuse.late[row], reuse.fetch[row] = line.late, line.fetch
        if not is_same_block:
            reuse.fetches[line.fetch].first += slowest == COLD
            reuse.fetches[line.fetch].waiting += line.late == COLD
        if pairs:
            granule, period = granules[replay.line[now]], tick // OPEN_PAGE_WAITS
            visits, distant, opened[granule] = visits + (opened[granule] != period), distant + pairs, period
    return visits, distant
