"""What L2 still holds from an application's earlier kernels and host copies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import concatenate, take
from .coalescing import LINE
from .distances import larger_before
from .layout import BINS
from .sampling import LINES_A_GRANULE, granule_hash
from .stack import COLD, Stack, misses, to_bins

_MOST_LINES = 2048  # kept of one kernel or copy
_DEEPEST = 16 * _MOST_LINES  # kept of one application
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


class WarmL2:
    """A sampled LRU stack that lasts for an application, with the most recent line last."""

    def __init__(self) -> None:
        self._stack = NO_TOUCHES

    def copy(self, address: int, size: int) -> None:
        first, end = address // LINE, -(-(address + size) // LINE)
        stride = max(1, (end - first) // _MOST_LINES)
        line = np.arange(first, end, stride)
        self._push(Touches(line, np.full(len(line), float(stride)), line, line, np.zeros(len(line), int)))

    def run(self, kernel: Touches) -> NDArray:
        """The capacity table of the share of the kernel's first reads that miss."""
        table = np.ones(BINS)
        if len(self._stack.line) and kernel.reads.any():
            ordered = take(kernel, np.argsort(kernel.first))
            depths = self._depths(ordered)
            bins = np.where(np.isfinite(depths), to_bins(np.nan_to_num(depths, posinf=1)), COLD)
            table = misses(bins, weights=ordered.reads)[0] / kernel.reads.sum()
        self._push(kernel)
        return table

    def _depths(self, kernel: Touches) -> NDArray:
        """depth = the lines above it in the stack + the kernel's earlier lines, less those counted in both."""
        position, found = _nearest(self._stack, kernel.line)
        above = np.cumsum(self._stack.weight[::-1])[::-1][position]
        recency = np.argsort(np.argsort(np.where(found, position, -1), kind="stable"))
        fresh = np.arange(len(position)) - larger_before(recency)
        return np.where(found, above + fresh * kernel.weight, np.inf)

    def _push(self, new: Touches) -> None:
        if not len(new.line):
            return
        # A coarse sample is not displaced by a fine one, which covers too little of what it stands for.
        position, found = _nearest(new, self._stack.line)
        kept = take(self._stack, ~found | (self._stack.weight > 2 * _REACH * new.weight[position]))
        stack = concatenate([kept, take(new, np.argsort(new.last))])
        self._stack = Touches(*(values[-_DEEPEST:] for values in stack))


def _nearest(sample: Touches, line: NDArray) -> tuple[NDArray, NDArray]:
    """The sampled line nearest to each line, and whether it is near enough to stand for it."""
    order = np.argsort(sample.line, kind="stable")
    ordered = sample.line[order]
    above = np.minimum(np.searchsorted(ordered, line), len(order) - 1)
    below = np.maximum(above - 1, 0)
    position = order[np.where(line - ordered[below] < ordered[above] - line, below, above)]
    return position, np.abs(sample.line[position] - line) <= _REACH * (sample.weight[position] - 1)
