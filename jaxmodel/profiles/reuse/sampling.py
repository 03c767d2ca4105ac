"""Two bounded samples of a kernel's line accesses: whole blocks for L1, and hashed addresses for L2."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import concatenate, offsets, take
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.hashing import GOLDEN, factorize

LINES_A_GRANULE = 4  # hashed together, so that the sample shows how lines of up to 512 bytes would fill
HASHED_BUDGET = 150_000  # accesses
_FEWEST_GRANULES = 512  # a small footprint is sampled less, up to the hard limit
_HASHED_LIMIT = 8 * HASHED_BUDGET
_HASH_BITS = 24
_LOWEST_RATE = 2.0**-20
_RUN = 1 << 20  # accesses in a run of consecutive blocks
_MOST_RUNS = 8
# A block with more accesses is cut to so many, in a few windows. That moves predictions by about 1% at most.
_LONGEST_BLOCK, _WINDOWS = 1 << 17, 4


class AddressSample:
    """Every access to the granules whose hash is below `rate`, which halves whenever the sample outgrows its budget."""

    def __init__(self, whole: bool) -> None:
        self.rate = 1.0
        self._whole = whole
        self._parts: list[Accesses] = []

    def add(self, accesses: Accesses) -> None:
        self._parts.append(take(accesses, sampled_rows(accesses.line, self.rate)) if self.rate < 1 else accesses)
        self._thin(_HASHED_LIMIT, 0)

    def finish(self) -> Accesses:
        self._thin(HASHED_BUDGET, _FEWEST_GRANULES)
        return concatenate(self._parts)

    def _thin(self, budget: int, fewest_granules: int) -> None:
        if self._whole or sum(len(part.line) for part in self._parts) <= budget:
            return
        line, rate = np.concatenate([part.line for part in self._parts]), self.rate
        while len(line) > budget and self.rate > _LOWEST_RATE and _has_granules(line, 2 * fewest_granules):
            self.rate /= 2
            line = line[sampled_rows(line, self.rate)]
        if self.rate < rate:
            self._parts = [take(part, sampled_rows(part.line, self.rate)) for part in self._parts]


def _has_granules(line: NDArray, count: int) -> bool:
    """Whether these lines lie in so many. The first few mostly settle it."""
    return not count or any(len(factorize(some // LINES_A_GRANULE)[0]) >= count for some in (line[: 64 * count], line))


def sampled_rows(line: NDArray, rate: float) -> NDArray:
    """The places of the lines whose granule is in a share `rate` of all, by a hash like `scatter`."""
    rows = np.empty(len(line), np.int64)
    return rows[: _sample(line, math.ceil(rate * (1 << _HASH_BITS)), rows)]


@native
def _sample(line: NDArray, below: int, rows: NDArray) -> int:
    count = 0
    for row in range(len(line)):
        rows[count] = row
        count += (line[row] // LINES_A_GRANULE * GOLDEN >> 64 - _HASH_BITS) % (1 << _HASH_BITS) < below
    return count


def _with_long_blocks_cut(accesses: Accesses, counts: NDArray) -> tuple[Accesses, NDArray]:
    edges, long, counts = bounds(counts), np.flatnonzero(counts > _LONGEST_BLOCK), counts.copy()
    cuts = [0, *edges[np.column_stack([long, long + 1])].ravel(), edges[-1]]
    parts = [take(accesses, slice(*ends)) for ends in pairwise(cuts)]
    parts[1::2] = map(_shortened, parts[1::2])
    counts[long] = [len(part.line) for part in parts[1::2]]
    return concatenate(parts), counts


def _shortened(block: Accesses) -> Accesses:
    """Evenly spaced windows of a block's time, with about _LONGEST_BLOCK accesses."""
    ticks = int(block.tick.max()) + 1
    window = (ticks - 1) // _WINDOWS + 1
    return take(block, (np.arange(ticks) % window < window * _LONGEST_BLOCK / len(block.tick))[block.tick])


class BlockSample:
    """Evenly spaced runs of consecutive blocks. All of them, unless the kernel has many millions of accesses."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._stride, self._seen = 1, 0
        self._runs: dict[int, list[Accesses]] = {}

    def add(self, accesses: Accesses, counts: NDArray) -> None:
        """`counts` holds each block's accesses."""
        if counts.max() > _LONGEST_BLOCK and not self._whole:
            accesses, counts = _with_long_blocks_cut(accesses, counts)
        first = offsets(counts[counts > 0])
        runs, cuts = np.unique((self._seen + first) // _RUN, return_index=True)
        self._seen += len(accesses.block)
        edges = np.append(first[cuts], len(accesses.block))
        for run, start, end in zip(runs.tolist(), edges[:-1], edges[1:], strict=True):
            if run % self._stride == 0:
                kept = Accesses(*(values[start:end].copy() for values in accesses))  # a view would keep the chunk's
                self._runs.setdefault(run, []).append(kept)
            while len(self._runs) > _MOST_RUNS and not self._whole:
                self._stride *= 2
                self._runs = {run: parts for run, parts in self._runs.items() if run % self._stride == 0}

    @property
    def is_complete(self) -> bool:
        return self._stride == 1

    def finish(self, blocks: int) -> tuple[Accesses, NDArray]:
        """With the accesses that it holds of each of so many blocks."""
        parts = [part for parts in self._runs.values() for part in parts]
        self._runs.clear()
        edges = bounds(np.array([len(part.line) for part in parts]))
        accesses = Accesses(*(np.empty(edges[-1], values.dtype) for values in parts[0]))
        for start, end in pairwise(edges):  # each part is freed as it is copied
            for values, part in zip(accesses, parts.pop(0), strict=True):
                values[start:end] = part
        return accesses, np.diff(np.searchsorted(accesses.block, np.arange(blocks + 1, dtype=accesses.block.dtype)))
