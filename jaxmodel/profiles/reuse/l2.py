"""Reuse in the chip's L2, from the sample of hashed addresses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import encode, run_starts, stable_order
from jaxmodel.profiles.constants import DISTANT_BYTES, OPEN_PAGE_WAITS, SMALLEST_STORE
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access, is_store
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.profiles.reuse.stack import COLD, misses, stack, start_ticks, to_bins
from jaxmodel.profiles.reuse.warm import Touches, touches
from jaxmodel.profiles.schema import BINS_AN_OCTAVE, LINE_SIZES

_OWN, _OTHER, _ATOMIC, _STORE = range(4)


class L2Reuse(NamedTuple):
    tables: NDArray  # [fetch, BINS, L2_FIELDS]
    joined: NDArray  # for each sampled access, the share of the blocks that await its line and did not ask first
    late: NDArray  # for each sampled access, the bin below which it waits for DRAM
    by_code: NDArray  # [rows of code, octaves] sectors that miss
    touches: Touches
    page_openings: float


def l2_reuse(sample: Accesses, rate: float, code: Code, ticks: NDArray, weights: NDArray, in_flight: int) -> L2Reuse:
    """`ticks` is each block's length and `weights` how many blocks of the grid it stands for.

    A read is "own" if its block was also the last to touch the line: L1 may then hide it from L2.
    """
    tick = start_ticks(ticks, in_flight)[sample.block] + sample.tick
    replay = stack(sample.line, tick, rate)
    block, row, sectors = sample.block[replay.order], sample.code[replay.order], sample.sectors[replay.order]
    kind, weight = code.access[row], weights[block] / rate
    store = is_store(kind)
    by_sector = replay.by_sector(sectors)
    by_pair = np.array([replay.since_last(sectors & pair > 0) for pair in (0b0011, 0b1100)])
    asked = np.where(by_sector > 0, np.repeat(by_pair, 2, axis=0), 0)

    def tables(bins: NDArray) -> NDArray:
        own = ~run_starts(block) & (kind != Access.BYPASS) & (bins < COLD)
        group = np.where(store, _STORE, np.where(kind == Access.ATOMIC, _ATOMIC, np.where(own, _OWN, _OTHER)))
        return misses(bins, group, 4, weight)

    stored = sectors * (store | (kind == Access.ATOMIC))
    dirtied = misses(replay.by_sector(stored), weights=weight)[0]
    single = tables(by_sector)
    by_fetch = [
        [fetched[_OWN], fetched[_OTHER] + fetched[_ATOMIC], missed[_OWN] + missed[_OTHER], missed[_ATOMIC], dirtied]
        for fetched, missed in ((single, single), (2 * tables(by_pair), tables(asked)))
    ]
    slowest = by_pair.max(axis=0) * ~store
    late, first = replay.late(slowest), (slowest == COLD) & (replay.tick_starts | run_starts(block))
    waiting = (late[replay.order] == COLD) & (replay.tick_starts | run_starts(block))
    fetch = np.cumsum(replay.tick_starts) - 1
    joined = np.empty(len(fetch), np.float32)
    joined[replay.order] = (1 - np.bincount(fetch, first) / np.maximum(np.bincount(fetch, waiting), 1))[fetch]
    cold_reads = ((by_sector == COLD) & ~store).sum(axis=0)
    distant_pairs = (by_pair > to_bins(np.array(DISTANT_BYTES / LINE))).sum(axis=0)
    return L2Reuse(
        tables=np.array(by_fetch).transpose(0, 2, 1),
        joined=joined,
        late=late,
        by_code=misses(asked * ~store, row, len(code.pc), weight)[:, ::BINS_AN_OCTAVE],
        touches=touches(sample.line[replay.order], replay, cold_reads, stored, weight, rate),
        page_openings=_page_openings(sample.line[replay.order], tick[replay.order], distant_pairs),
    )


def _page_openings(line: NDArray, tick: NDArray, pairs: NDArray) -> float:
    """Visits to a granule, for each pair of sectors that an access brings from afar: 1/8 for a stream, 1 at most."""
    chosen = np.flatnonzero(pairs)
    visit = line[chosen] // LINES_A_GRANULE << 22 | (tick[chosen] // OPEN_PAGE_WAITS).astype(np.int64) & 0x3FFFFF
    return len(encode(visit)[0]) / max(int(pairs.sum()), 1)


def coverage(sample: Accesses, code: Code, weights: NDArray) -> tuple[NDArray, float]:
    """The bytes that lines of each of LINE_SIZES would occupy, and the sectors that are only ever written in part."""
    order = stable_order(sample.line)
    first = np.flatnonzero(run_starts(sample.line[order]))
    line, weight = sample.line[order[first]], weights[sample.block[order[first]]]
    store, sectors = is_store(code.access[sample.code[order]]), sample.sectors[order]
    used = np.bitwise_or.reduceat(sectors, first)
    halves = np.bitwise_count((used | used >> 1) & 0b0101)
    pieces = [np.bitwise_count(used), halves, *(run_starts(line // (size // LINE)) for size in LINE_SIZES[2:])]
    footprint = np.array([size * (weight @ count) for size, count in zip(LINE_SIZES, pieces, strict=True)])

    written = np.bitwise_count(used & ~np.bitwise_or.reduceat(sectors * ~store, first)).astype(int)
    missing = SECTOR * written - np.add.reduceat(sample.bytes[order] * store, first, dtype=int)
    return footprint, float(weight @ np.clip(missing / (SECTOR - SMALLEST_STORE), 0, written))
