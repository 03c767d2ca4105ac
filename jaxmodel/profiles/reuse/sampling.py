"""Two bounded samples of a kernel's line accesses: whole blocks for L1, and hashed addresses for L2."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, run_starts, scatter, take
from jaxmodel.profiles.reuse.accesses import Accesses

LINES_A_GRANULE = 4  # hashed together, so that the sample shows how lines of up to 512 bytes would fill
_HASHED_BUDGET = 150_000  # accesses
_FEWEST_GRANULES = 512  # a small footprint is sampled less, up to the hard limit
_HASHED_LIMIT = 8 * _HASHED_BUDGET
_LOWEST_RATE = 2.0**-20
_RUN = 1 << 20  # accesses in a run of consecutive blocks
_MOST_RUNS = 8
_WINDOWS = 4  # that stand for a block with more accesses than a run


class AddressSample:
    """Every access to the granules whose hash is below `rate`, which halves whenever the sample outgrows its budget."""

    def __init__(self, whole: bool) -> None:
        self.rate = 1.0
        self._whole = whole
        self._parts: list[Accesses] = []

    def add(self, accesses: Accesses) -> None:
        self._parts.append(self._thinned(accesses, self.rate))
        while self._can_halve(_HASHED_LIMIT):
            self._halve()

    def finish(self) -> Accesses:
        while self._can_halve(_HASHED_BUDGET):
            granules = np.sort(np.concatenate([part.line for part in self._parts]) // LINES_A_GRANULE)
            if run_starts(granules).sum() < 2 * _FEWEST_GRANULES:
                break
            self._halve()
        return concatenate(self._parts)

    def _can_halve(self, budget: int) -> bool:
        return not self._whole and self.rate > _LOWEST_RATE and sum(len(part.line) for part in self._parts) > budget

    def _halve(self) -> None:
        self.rate /= 2
        self._parts = [concatenate([self._thinned(part, self.rate) for part in self._parts])]

    @staticmethod
    def _thinned(accesses: Accesses, rate: float) -> Accesses:
        return accesses if rate == 1 else take(accesses, granule_hash(accesses.line) < rate)


def granule_hash(line: NDArray) -> NDArray:
    return scatter(line // LINES_A_GRANULE)


def _with_long_blocks_cut(accesses: Accesses) -> Accesses:
    """Of a block with more accesses than a run, evenly spaced windows of its time that hold about that many."""
    first = np.flatnonzero(run_starts(accesses.block))
    counts = np.diff(first, append=len(accesses.block))
    if counts.max(initial=0) <= _RUN:
        return accesses
    window = (np.maximum.reduceat(accesses.tick, first) // _WINDOWS + 1).astype(np.int32)
    kept = np.ceil(window * (_RUN / counts)).astype(np.int32)
    return take(accesses, accesses.tick % np.repeat(window, counts) < np.repeat(kept, counts))


class BlockSample:
    """Evenly spaced runs of consecutive blocks. All of them, unless the kernel has many millions of accesses."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._stride, self._seen = 1, 0
        self._runs: dict[int, list[Accesses]] = {}

    def add(self, accesses: Accesses) -> None:
        accesses = accesses if self._whole else _with_long_blocks_cut(accesses)
        first = np.flatnonzero(run_starts(accesses.block))
        runs, cuts = np.unique((self._seen + first) // _RUN, return_index=True)
        self._seen += len(accesses.block)
        edges = np.append(first[cuts], len(accesses.block))
        for run, start, end in zip(runs.tolist(), edges[:-1], edges[1:], strict=True):
            if run % self._stride == 0:
                self._runs.setdefault(run, []).append(Accesses(*(values[start:end] for values in accesses)))
            while len(self._runs) > _MOST_RUNS and not self._whole:
                self._stride *= 2
                self._runs = {run: parts for run, parts in self._runs.items() if run % self._stride == 0}

    @property
    def is_complete(self) -> bool:
        return self._stride == 1

    def finish(self) -> Accesses:
        return concatenate([part for parts in self._runs.values() for part in parts])
