"""What a sectored LRU cache of any size would do with a stream of accesses, as logarithmic bins of distance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import run_edges
from jaxmodel.profiles.reuse.distances import distances_of
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE
from jaxmodel.traces.arrays import sorted_with_positions, stable_order

COLD = BINS  # the bin of a first touch. An access in bin b misses at the capacities with an index below b.
_PHASES = 16  # times within a tick that are told apart


def to_bins(depth: NDArray) -> NDArray:
    """The bin of an access that needs a cache of `depth` lines to hit."""
    octaves = np.log2(np.maximum(depth, 1), dtype=np.float32)
    return np.minimum(np.ceil(BINS_AN_OCTAVE * octaves), BINS - 1).astype(np.uint8)


class Replay(NamedTuple):
    """Accesses in the order of time."""

    row: NDArray
    line: NDArray
    tick: NDArray
    distance: NDArray
    bins: NDArray  # by distance + 1


class Timeline:
    """Some `rows` of accesses, ready to be replayed with their blocks starting at any times.

    Lines are numbered from 0, and are a share `rate` of all. The accesses of one block in one tick stay together.
    """

    def __init__(self, rows: NDArray, line: NDArray, block: NDArray, tick: NDArray, rate: float = 1.0) -> None:
        self.lines = int(line.max(initial=-1)) + 1
        span = np.int64(tick.max(initial=0)) + 1
        packed, bits = sorted_with_positions((block * span + tick).take(rows))
        rows, groups = rows.take(packed & (1 << bits) - 1), packed >> bits
        self._rows, self._line = rows.astype(np.int32), line.take(rows)
        self._edges = run_edges(groups)
        firsts = rows.take(self._edges[:-1])
        self._block, self._tick = block.take(firsts).astype(np.intp), tick.take(firsts)
        self._bins = np.append(np.uint8(COLD), to_bins(np.arange(self.lines) / rate + 1))

    def replay(self, starts: NDArray) -> Replay:
        """By tick, and in the order given where equal."""
        times = ((starts.take(self._block) + self._tick) * _PHASES).astype(np.int64)
        replay = Replay._make([*np.empty((4, len(self._rows)), np.int32), self._bins])
        _lay_out(
            stable_order(times), times, self._edges, self._rows, self._line, np.full(self.lines, -1, np.int32), replay
        )
        distances_of(replay.distance)
        return replay


@native
def _lay_out(
    order: NDArray, times: NDArray, edges: NDArray, rows: NDArray, lines: NDArray, last: NDArray, replay: Replay
) -> None:
    """In place of each distance, the previous access to the line."""
    now = 0
    for place in range(len(order)):
        group = order[place]
        for index in range(edges[group], edges[group + 1]):
            replay.row[now], replay.line[now], replay.tick[now] = rows[index], lines[index], times[group] // _PHASES
            replay.distance[now], last[lines[index]] = last[lines[index]], now
            now += 1


def touch(deepest: NDArray, sector: int, sectors: int, line_bin: int) -> int:
    """The bin of one sector of an access, or 0 if that is not among its `sectors`.

    A sector is there if its line has stayed since its last touch. `deepest` holds the line's largest bins since then.
    """
    depth, is_touched = max(deepest[sector], line_bin), sectors >> sector & 1
    deepest[sector] = depth * (1 - is_touched)
    return depth * is_touched


def capacity_tables(counts: NDArray) -> NDArray:
    """[..., BINS], from counts by bin."""
    return np.cumsum(counts[..., :0:-1], axis=-1, dtype=float)[..., ::-1]


def misses(bins: NDArray, weights: NDArray) -> NDArray:
    return capacity_tables(np.bincount(bins, weights, BINS + 1))


def start_ticks(lengths: NDArray, slots: int) -> NDArray:
    """When each block starts, if `slots` run at once: the first together, the rest as the work before them drains.

    The last axis is the order of launch. Starts fall between ticks, or short blocks would never overlap.
    """
    first = lengths[..., :slots].sum(axis=-1, keepdims=True)
    ticks = (lengths.cumsum(axis=-1) - lengths - first + first * (slots + 1) / (2 * slots)) / slots
    ticks[..., :slots] = 0
    return ticks
