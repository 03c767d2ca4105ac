"""What L2 still holds from an application's earlier kernels and host copies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, take
from jaxmodel.profiles.demand.coalescing import LINE
from jaxmodel.profiles.reuse.distances import larger_before
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE, granule_hash
from jaxmodel.profiles.reuse.stack import COLD, Stack, misses, to_bins
from jaxmodel.profiles.schema import BINS
from jaxmodel.traces.arrays import ranges

_MOST_LINES = 2048  # kept of one kernel or copy
_DEEPEST = 256 * _MOST_LINES  # kept of one application
_ROW = 64  # places whose weights are kept summed
_REACH = 1.5 * LINES_A_GRANULE  # mean gaps: the hash leaves no line of a dense range further from a sampled one


class Touches(NamedTuple):
    """A hashed sample of the lines that a kernel touches, ascending."""

    line: NDArray
    weight: NDArray  # lines that each stands for
    first: NDArray  # these two order the lines by their first and their last touch
    last: NDArray
    reads: NDArray  # sectors that are read before they are written


NO_TOUCHES = Touches(*np.zeros((5, 0), np.int64))


def touches(line: NDArray, replay: Stack, cold_reads: NDArray, rate: float) -> Touches:
    starts = np.flatnonzero(replay.line_starts)
    if not len(starts):
        return NO_TOUCHES
    ends = np.append(starts[1:], len(line)) - 1
    rate *= min(1.0, _MOST_LINES / len(starts))
    weight = np.full(len(starts), 1 / rate)
    found = Touches(
        line[starts], weight, replay.time_rank[starts], replay.time_rank[ends], np.add.reduceat(cold_reads, starts)
    )
    return take(found, granule_hash(found.line) < rate)


class _Held(NamedTuple):
    """Sampled lines that L2 may still hold, ascending."""

    line: NDArray
    weight: NDArray  # 0 once a later kernel or copy has touched it
    place: NDArray  # in the order of last touches


_NOTHING_HELD = _Held(*(np.zeros(0, kind) for kind in (np.int64, float, np.int64)))


class WarmL2:
    """A sampled LRU stack that lasts for an application.

    New lines join a short table that is merged into the long one now and then, so a small kernel costs little.
    """

    def __init__(self) -> None:
        self._long = self._short = _NOTHING_HELD
        self._places = 0
        self._weights = np.zeros((0, _ROW))  # by place
        self._row_sums = np.zeros(0)

    def copy(self, address: int, size: int) -> None:
        first, end = address // LINE, -(-(address + size) // LINE)
        stride = max(1, (end - first) // _MOST_LINES)
        line = np.arange(first, end, stride)
        self._push(Touches(line, np.full(len(line), float(stride)), line, line, np.zeros(len(line), int)))

    def run(self, kernel: Touches) -> NDArray:
        """The capacity table of the share of the kernel's first reads that miss.

        depth = the lines above it in the stack + the kernel's earlier lines, less those counted in both
        """
        table = np.ones(BINS)
        above = np.minimum(self._depths(self._long, kernel.line), self._depths(self._short, kernel.line))
        if kernel.reads[np.isfinite(above)].any():
            order = np.argsort(kernel.first)
            above = above[order]
            fresh = np.arange(len(order)) - larger_before(np.argsort(np.argsort(-above, kind="stable")))
            bins = np.where(np.isfinite(above), to_bins(above + fresh * kernel.weight[order]), COLD)
            table = misses(bins, weights=kernel.reads[order])[0] / kernel.reads.sum()
        self._push(kernel)
        return table

    def _depths(self, held: _Held, line: NDArray) -> NDArray:
        """The depth of the sampled line nearest to each line, if it is near enough to stand for it; else infinity."""
        if not len(held.line):
            return np.full(len(line), np.inf)
        higher = np.minimum(np.searchsorted(held.line, line), len(held.line) - 1)
        lower = np.maximum(higher - 1, 0)
        nearest = take(held, np.where(line - held.line[lower] < held.line[higher] - line, lower, higher))
        found = np.abs(nearest.line - line) <= _REACH * (nearest.weight - 1)
        if not found.any():
            return np.full(len(line), np.inf)
        row, cell = np.divmod(nearest.place, _ROW)
        up_to = np.cumsum(self._row_sums)
        in_row = (self._weights[row] * (np.arange(_ROW) >= cell[:, None])).sum(axis=1)
        return np.where(found, up_to[-1] - up_to[row] + in_row, np.inf)

    def _weigh(self, place: NDArray, change: NDArray) -> None:
        self._weights.ravel()[place] += change
        np.add.at(self._row_sums, place // _ROW, change)

    def _push(self, new: Touches) -> None:
        count = len(new.line)
        if not count:
            return
        weight = float(new.weight[0])
        reach = int(_REACH * (weight - 1))
        for held in (self._long, self._short):
            ends = np.searchsorted(held.line, new.line + reach, "right")
            starts = np.maximum(np.searchsorted(held.line, new.line - reach), np.append(0, ends[:-1]))
            covered = ranges(starts, ends - starts)
            # A coarse sample is not displaced by a fine one, which covers too little of what it stands for.
            covered = covered[held.weight[covered] <= 2 * _REACH * weight]
            self._weigh(held.place[covered], -held.weight[covered])
            held.weight[covered] = 0
        place = self._places + np.argsort(np.argsort(new.last))
        self._places += count
        if self._places > self._weights.size:
            more = self._places // _ROW + 1
            self._weights = np.pad(self._weights, ((0, more), (0, 0)))
            self._row_sums = np.pad(self._row_sums, (0, more))
        self._weigh(place, new.weight)
        self._short = _merged(self._short, _Held(new.line, new.weight, place))
        if len(self._short.line) > _MOST_LINES:
            self._long, self._short = _merged(self._long, self._short), _NOTHING_HELD
            if len(self._long.line) > _DEEPEST:
                self._long = take(self._long, self._long.place >= np.median(self._long.place))


def _merged(earlier: _Held, later: _Held) -> _Held:
    both = concatenate([earlier, later])
    order = np.argsort(both.line, kind="stable")
    return take(both, order[both.weight[order] > 0])
