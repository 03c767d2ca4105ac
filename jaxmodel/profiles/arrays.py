"""Small NumPy building blocks that the profile's passes share."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxmodel.traces.arrays import factorize, to_numpy

Columns = TypeVar("Columns", bound=tuple)

WINDOW = 1 << 18  # elements at a time, so that a long array needs no long temporaries
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def column(batch: pa.RecordBatch, name: str) -> NDArray:
    return to_numpy(batch.column(name))


def encode(values: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct values in order of appearance, and each element's index among them."""
    distinct, index = factorize(values)
    return distinct, index.astype(np.intp)


def sorted_with_positions(keys: NDArray) -> tuple[NDArray, int]:
    """`key << bits | position` of some integers, ascending, and `bits`. This sorts ten times faster than an argsort."""
    bits = len(keys).bit_length()
    if len(keys) and (int(keys.max()) - int(keys.min())) >> (63 - bits):
        keys = np.unique(keys, return_inverse=True)[1]
    packed = keys.astype(np.int64)
    lowest = packed.min() if len(keys) else 0
    for first in range(0, len(keys), WINDOW):
        part = packed[first : first + WINDOW]
        part -= lowest
        part <<= bits
        part |= np.arange(first, first + len(part))
    packed.sort()
    return packed, bits


def stable_order(keys: NDArray) -> NDArray:
    packed, bits = sorted_with_positions(keys)
    packed &= (1 << bits) - 1
    return packed


def run_starts(*keys: NDArray) -> NDArray:
    """Whether each element differs, in any key, from the one before."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def offsets(counts: NDArray) -> NDArray:
    """Where each of consecutive runs of these lengths starts."""
    return np.cumsum(counts) - counts


def latest(flags: NDArray) -> NDArray:
    """For each position, the last flagged position up to it, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def follow(successor: NDArray, start: int) -> NDArray:
    """The nodes met by following `successor` from `start`, up to the first that was met before."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and a cached profile never needs it

    size = len(successor)
    graph = csr_array((np.ones(size), successor.astype(np.int32), np.arange(size + 1, dtype=np.int32)), (size, size))
    return csgraph.breadth_first_order(graph, start, return_predecessors=False)


def scatter(values: NDArray) -> NDArray:
    """A hash in [0, 1) that spreads any run or stride of integers almost evenly, so that samples have little noise."""
    return (values.astype(np.uint64) * GOLDEN >> np.uint64(40)).astype(np.float32) / np.float32(1 << 24)


def take(columns: Columns, rows: NDArray) -> Columns:
    """Some rows of a named tuple of equally long arrays."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    return type(columns)(*(values[rows] for values in columns))


def concatenate(parts: Sequence[Columns]) -> Columns:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
