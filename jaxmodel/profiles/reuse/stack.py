"""What a sectored LRU cache of any size would do with a stream of accesses, as logarithmic bins of distance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import run_starts, sorted_with_positions, stable_order
from jaxmodel.profiles.reuse.distances import distances_of
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE

COLD = BINS  # the bin of a first touch. An access in bin b misses at the capacities with an index below b.
_PHASES = 16  # times within a tick that are told apart


def to_bins(depth: NDArray) -> NDArray:
    """The bin of an access that needs a cache of `depth` lines to hit."""
    octaves = np.log2(np.maximum(depth, 1), dtype=np.float32)
    return np.minimum(np.ceil(BINS_AN_OCTAVE * octaves), BINS - 1).astype(np.uint8)


class Stack(NamedTuple):
    """The accesses by line, and within a line by time."""

    order: NDArray  # each one's row in the input
    time_rank: NDArray
    bins: NDArray  # of the line's reuse distance
    line_starts: NDArray
    tick_starts: NDArray  # the line's first access in each tick

    def since_last(self, touched: NDArray) -> NDArray:
        """The bin of an access to one part of a line: the part is there if the line stayed since its last touch."""
        return running_max(self.bins, np.append(False, touched[:-1])) * touched

    def by_sector(self, sectors: NDArray) -> NDArray:
        """[4, accesses] bins, 0 for an untouched sector."""
        return np.array([self.since_last((sectors >> sector & 1).view(bool)) for sector in range(4)])

    def late(self, bins: NDArray) -> NDArray:
        """An access in the same tick as a miss on its line waits for that miss. In the order of the input."""
        result = np.empty_like(bins)
        result[self.order] = running_max(bins, self.tick_starts)
        return result


def stack(line: NDArray, tick: NDArray, rate: float = 1.0) -> Stack:
    """Replay accesses by tick, and in the order given where equal. `rate` is the share of all lines that these are."""
    time = (tick * _PHASES).astype(np.int64)
    by_time = stable_order(time)
    packed, bits = sorted_with_positions(line[by_time])
    by_line = packed & (1 << bits) - 1
    distance = distances_of(packed, bits)[by_line]
    first, order = distance < 0, by_time[by_line]
    bins = np.where(first, np.uint8(COLD), to_bins(distance / rate + 1))
    return Stack(order, by_line, bins, first, first | run_starts(time[order] // _PHASES))


def running_max(bins: NDArray, starts: NDArray) -> NDArray:
    runs: NDArray = np.cumsum(starts, dtype=np.int32 if len(bins) < 1 << 23 else np.int64)
    return np.maximum.accumulate(runs << 8 | bins).astype(np.uint8)


def misses(bins: NDArray, group: NDArray | int = 0, groups: int = 1, weights: NDArray | None = None) -> NDArray:
    """[groups, BINS] capacity tables. `bins` may have leading axes, such as sectors, that are summed."""
    cells = np.asarray(group, np.intp) * (BINS + 1) + bins
    weights = None if weights is None else np.broadcast_to(weights, cells.shape).ravel()
    counts = np.bincount(cells.ravel(), weights, groups * (BINS + 1)).reshape(groups, -1)
    return np.cumsum(counts[:, :0:-1], axis=1, dtype=float)[:, ::-1]


def start_ticks(lengths: NDArray, slots: int) -> NDArray:
    """When each block starts, if `slots` run at once: the first together, the rest as the work before them drains.

    The last axis is the order of launch. Starts fall between ticks, or short blocks would never overlap.
    """
    first = lengths[..., :slots].sum(axis=-1, keepdims=True)
    before = np.cumsum(lengths, axis=-1) - lengths
    ticks = (before - first + first * (slots + 1) / (2 * slots)) / slots
    return np.where(np.arange(lengths.shape[-1]) < slots, 0, ticks)
