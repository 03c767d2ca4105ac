"""What L2 still holds from an application's earlier kernels and host copies, and how much of that is dirty.

A stored sector stays dirty until it is stored again or written back. It is written back once the lines touched since
its launch last touched it fill L2, or the sectors stored since then fill the room that L2 gives to dirty data.
Copies from the host dirty nothing, and what they evict is no launch's cost.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import take
from jaxmodel.profiles.demand.coalescing import LINE, SECTORS
from jaxmodel.profiles.reuse.lru import Entries, SampledLru
from jaxmodel.profiles.reuse.sampling import sampled_rows
from jaxmodel.profiles.reuse.stack import COLD, misses, to_bins
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE

_MOST_LINES = 2048  # sampled of one kernel or copy
_WHOLE_LINE = (1 << SECTORS) - 1
_CAPACITIES = np.append(2 ** (np.arange(BINS - 1) / BINS_AN_OCTAVE), np.inf)  # lines, of each entry of a table


class Touches(NamedTuple):
    """A hashed sample of the lines that a kernel touches, ascending."""

    line: NDArray
    gap: NDArray  # traced lines that each stands for
    weight: NDArray  # lines that each stands for, with those of blocks that were not traced
    first: NDArray  # these two order the lines by their first and their last touch
    last: NDArray
    reads: NDArray  # sectors that are read before they are written
    stored: NDArray  # a bit for each sector that is written
    dirtied: NDArray  # written sectors that each stands for


NO_TOUCHES = Touches(*np.zeros((len(Touches._fields), 0), np.int64))


def thinned(found: Touches) -> Touches:
    """About _MOST_LINES of them, which stand for the rest."""
    if not len(found.line):
        return NO_TOUCHES
    thinning = max(1.0, len(found.line) / _MOST_LINES)
    kept = sampled_rows(found.line, 1 / (found.gap[0] * thinning))
    if found.stored.any() and not found.stored[kept].any():  # a reduction's few results
        kept = np.sort(np.append(kept, found.stored.argmax()))
    sample = take(found, kept)
    sample = sample._replace(gap=sample.gap * thinning, weight=sample.weight * thinning)
    return sample._replace(dirtied=sample.dirtied * found.dirtied.sum() / max(sample.dirtied.sum(), 1e-9))


def left_dirty(kernel: Touches) -> NDArray:
    """The table of the sectors that are dirty when a kernel ends, if it began with an empty L2."""
    order = np.argsort(-kernel.last)
    within = np.searchsorted(np.cumsum(kernel.weight[order]), _CAPACITIES + 1e-6)
    return np.append(0, np.cumsum(kernel.dirtied[order]))[within]


class WarmL2:
    """Two LRU stacks over one order of places: of lines by their last touch, and of sectors by their last store."""

    def __init__(self) -> None:
        self._touched, self._dirty = SampledLru(), SampledLru()
        self._places = 0
        self._stock: NDArray | None = np.zeros(BINS)

    def copy(self, address: int, size: int) -> None:
        first, end = address // LINE, -(-(address + size) // LINE)
        stride = max(1, (end - first) // _MOST_LINES)
        line = np.arange(first, end, stride)
        if len(line):
            new = self._entries(line, np.full(len(line), stride), np.full(len(line), float(stride)), line)
            self._touched.push(new, self._touched.displace(new))
            self._stock = None

    def run(self, kernel: Touches) -> tuple[NDArray, NDArray]:
        """The launch's `Reuse.warm` and `Reuse.carried`."""
        missed, overwritten, inherited = np.ones(BINS), np.zeros((2, BINS)), self._dirty_sectors()
        if len(kernel.line):
            new = self._entries(kernel.line, kernel.gap, kernel.weight, kernel.last)
            depths = self._touched.reuse_depths(new, kernel.first)
            if kernel.reads[np.isfinite(depths)].any():
                bins = np.where(np.isfinite(depths), to_bins(depths), COLD)
                missed = misses(bins, kernel.reads * kernel.weight) / (kernel.reads @ kernel.weight)
            if len(rows := np.flatnonzero(kernel.stored)):
                stores = take(new._replace(sectors=kernel.stored, weight=kernel.dirtied), rows)
                overwritten = self._store(stores, kernel.first[rows], depths[rows])
            self._touched.push(new, self._touched.displace(new))
            self._stock = None
        return missed, np.stack([inherited, *overwritten, self._dirty_sectors()], axis=1)

    def _store(self, stores: Entries, first: NDArray, depths: NDArray) -> NDArray:
        """Tables of the dirty sectors that are stored again in time: by L2's lines, and by its room for dirty ones."""
        dirty_depths = self._dirty.reuse_depths(stores, first)
        old, tables = self._dirty.displace(stores), np.zeros((2, BINS))
        if len(old.place):
            for table, stack, when_stored, unit in zip(
                tables, (self._touched, self._dirty), (depths, dirty_depths), (1, SECTORS), strict=True
            ):
                depth = np.maximum(stack.depth(old.place), np.where(np.isfinite(when_stored), when_stored, 0)[old.by])
                table[:] = old.weight.sum() - misses(to_bins(depth / unit), old.weight)
        self._dirty.push(stores, old)
        return tables

    def _dirty_sectors(self) -> NDArray:
        """The table of the sectors that are dirty now."""
        if self._stock is None:
            self._stock = self._dirty.depth(self._touched.lowest_within(_CAPACITIES))
        return self._stock

    def _entries(self, line: NDArray, gap: NDArray, weight: NDArray, last: NDArray) -> Entries:
        place = self._places + np.argsort(np.argsort(last))
        self._places += len(line)
        for stack in (self._touched, self._dirty):
            stack.reserve(self._places)
        return Entries(line, gap, np.full(len(line), _WHOLE_LINE, np.uint8), weight, place)
