"""Two bounded samples of a kernel's line accesses: whole blocks for L1, and hashed addresses for L2."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import concatenate, offsets, take
from jaxmodel.profiles.demand.coalescing import SECTORS
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.traces.arrays import bounds, ranges
from jaxmodel.traces.hashing import GOLDEN, factorize

LINES_A_GRANULE = 4  # hashed together, so that the sample shows how lines of up to 512 bytes would fill
HASHED_BUDGET = 150_000  # accesses
_FEWEST_GRANULES = 512  # a small footprint is sampled less, up to the hard limit
_HASHED_LIMIT = 8 * HASHED_BUDGET
_GLANCE = 1 << 14  # accesses whose granules are counted before the sample is whole
_HASH_BITS = 24
_LOWEST_RATE = 2.0**-20
_RUN = 1 << 20  # accesses in a run of consecutive blocks
_MOST_RUNS = 8
_WINDOWS = 4  # that stand for a block with more accesses than a run
_BEGINNING, _ALIKE = 1 << 17, 0.02  # so many accesses stand for a longer block, if they are like it to this tolerance


class AddressSample:
    """Every access to the granules whose hash is below `rate`, which halves whenever the sample outgrows its budget."""

    def __init__(self, whole: bool) -> None:
        self.rate = 1.0
        self._whole = whole
        self._parts: list[Accesses] = []

    def add(self, accesses: Accesses) -> None:
        self._parts.append(take(accesses, sampled_rows(accesses.line, self.rate)) if self.rate < 1 else accesses)
        self._thin(_GLANCE)

    def finish(self) -> Accesses:
        self._thin(_HASHED_LIMIT)
        return concatenate(self._parts)

    def _thin(self, counted: int) -> None:
        """Only the granules of so many accesses are `counted`."""
        if self._whole:
            return
        lines, rate = [part.line for part in self._parts], self.rate
        while (size := sum(map(len, lines))) > HASHED_BUDGET and self.rate > _LOWEST_RATE:
            if size <= _HASHED_LIMIT and not _has_granules(np.concatenate(lines)[:counted]):
                break
            self.rate /= 2
            lines = [line.take(sampled_rows(line, self.rate)) for line in lines]
        if self.rate < rate:
            self._parts = [concatenate([take(part, sampled_rows(part.line, self.rate)) for part in self._parts])]


def _has_granules(line: NDArray) -> bool:
    """Whether enough would be left of them after halving."""
    return len(factorize(line // LINES_A_GRANULE)[0]) >= 2 * _FEWEST_GRANULES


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
    edges, long, counts = bounds(counts), np.flatnonzero(counts > 2 * _BEGINNING), counts.copy()
    cuts = [0, *edges[np.column_stack([long, long + 1])].ravel(), edges[-1]]
    parts = [take(accesses, slice(*ends)) for ends in pairwise(cuts)]
    parts[1::2] = map(_shortened, parts[1::2])
    counts[long] = [len(part.line) for part in parts[1::2]]
    return concatenate(parts), counts


def _shortened(block: Accesses) -> Accesses:
    """A long block's beginning, spread over its time, if that is like the whole; or else evenly spaced windows.

    It is alike if it has the same mix of instructions, and the same share of first touches. Reuse that lay too far
    apart for the beginning to show would raise that share.
    """
    ticks, size = np.arange(block.tick.max() + 1), len(block.tick)
    kept = math.ceil(len(ticks) * _BEGINNING / size)
    start, mix = _in_ticks(block, ticks < kept)
    share, rate = len(start.tick) / size, min(2 * _RUN / size, 1)
    has_same_mix = np.abs(np.bincount(start.code, minlength=len(mix)) / share - mix).sum() <= _ALIKE * size
    if has_same_mix and math.isclose(_first_touches(start, rate), share * _first_touches(block, rate), rel_tol=_ALIKE):
        return start._replace(tick=(start.tick * (ticks[-1] / kept)).astype(np.int32))
    window = ticks[-1] // _WINDOWS + 1
    return block if size <= _RUN else _in_ticks(block, ticks % window < window * _RUN / size)[0]


def _in_ticks(block: Accesses, is_kept: NDArray) -> tuple[Accesses, NDArray]:
    """With the whole block's accesses by row of code. NumPy would first copy each column, at twice its size."""
    rows, mix = np.empty(len(block.tick), np.int64), np.zeros(block.code.max() + 1, np.int64)
    return take(block, rows[: _select(block.tick, block.code, is_kept, rows, mix)]), mix


@native
def _select(ticks: NDArray, code: NDArray, is_kept: NDArray, rows: NDArray, mix: NDArray) -> int:
    count = 0
    for row in range(len(ticks)):
        rows[count] = row
        count += is_kept[ticks[row]]
        mix[code[row]] += 1
    return count


def _first_touches(accesses: Accesses, rate: float) -> int:
    """In a share `rate` of the granules, and at least one."""
    rows = sampled_rows(accesses.line, rate) if rate < 1 else slice(None)
    return len(factorize(accesses.line[rows] << SECTORS | accesses.sectors[rows])[0]) or 1


class BlockSample:
    """Evenly spaced runs of consecutive blocks. All of them, unless the kernel has many millions of accesses."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._stride, self._seen = 1, 0
        self._runs: dict[int, list[Accesses]] = {}

    def add(self, accesses: Accesses, counts: NDArray) -> None:
        """`counts` holds each block's accesses."""
        if counts.max() > 2 * _BEGINNING and not self._whole:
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

    def counts(self, blocks: int) -> NDArray:
        """The accesses that it holds of each of so many blocks."""
        counts = np.zeros(blocks, np.int64)
        for part in self.finish():
            first, last = part.block[[0, -1]]
            counts[first : last + 1] = np.diff(part.block.searchsorted(np.arange(first, last + 2, dtype=first.dtype)))
        return counts

    def finish(self) -> list[Accesses]:
        """In parts, each of whole blocks."""
        return [part for parts in self._runs.values() for part in parts]


def blocks_of(parts: list[Accesses], counts: NDArray, blocks: NDArray) -> Accesses:
    """The accesses of some blocks, in that order. `counts` tells how many each block has in the parts."""
    if len(parts) > 1:  # first into one part, of only those blocks
        wanted = np.bincount(blocks, minlength=len(counts)) > 0
        starts, sizes = offsets(counts)[wanted], counts[wanted]
        edges = bounds(np.array([len(part.line) for part in parts]))
        cuts = pairwise(np.searchsorted(starts, edges))
        rows = (ranges(starts[a:b] - first, sizes[a:b]) for (a, b), first in zip(cuts, edges, strict=False))
        parts, counts = [concatenate([*map(take, parts, rows)])], counts * wanted
    return take(parts[0], ranges(offsets(counts)[blocks], counts[blocks]))
