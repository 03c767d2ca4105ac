"""Small NumPy building blocks that the profile's passes share."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.traces.arrays import to_numpy

Columns = TypeVar("Columns", bound=tuple)

GOLDEN = 0x9E3779B97F4A7C15


def column(batch: pa.RecordBatch, name: str) -> NDArray:
    return to_numpy(batch.column(name))


def encode(values: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct integers in order of appearance, and each element's index among them."""
    values = values.astype(np.int64, copy=False)
    distinct, index = np.empty((2, len(values)), np.int64)
    return distinct[: _encode(values, hash_table(len(values)), distinct, index)], index


@native
def _encode(values: NDArray, table: NDArray, distinct: NDArray, index: NDArray) -> int:
    count = 0
    for place in range(len(values)):
        index[place] = number_of(values[place], table, distinct, count)
        count += index[place] == count
    return count


def hash_table(keys: int) -> NDArray:
    return np.zeros(1 << (keys + keys // 2).bit_length(), np.int32)


def slot_of(key: int, table: NDArray) -> int:
    """Where native code first looks for a key in a hash table."""
    return (key ^ key >> 32) * GOLDEN >> 32 & len(table) - 1


def number_of(key: int, table: NDArray, keys: NDArray, count: int) -> int:
    """In native code, the place of a key among `count` known ones, which it joins if it is new."""
    slot = slot_of(key, table)
    while table[slot] and keys[table[slot] - 1] != key:
        slot = slot + 1 & len(table) - 1
    if not table[slot]:
        keys[count], table[slot] = key, count + 1
    return table[slot] - 1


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


def grown(values: NDArray, length: int) -> NDArray:
    """With zeros after them, for the rows of code that a chunk has added."""
    return values if len(values) == length else np.concatenate([values, np.zeros(length - len(values), values.dtype)])


def by_name(counts: NDArray, scale: float) -> dict[str, NDArray]:
    """The fields of some records, scaled."""
    return {name: counts[name] * float(scale) for name in counts.dtype.names or ()}


def scatter(values: NDArray) -> NDArray:
    """A hash in [0, 1) that spreads any run or stride of integers almost evenly, so that samples have little noise."""
    return (values.astype(np.uint64) * GOLDEN >> np.uint64(40)).astype(np.float32) / np.float32(1 << 24)


def take(columns: Columns, rows: NDArray | slice) -> Columns:
    """Some rows of a named tuple of equally long arrays."""
    if isinstance(rows, slice):
        return type(columns)(*(values[rows] for values in columns))
    rows = rows.nonzero()[0] if rows.dtype == bool else rows
    return type(columns)(*[values.take(rows) for values in columns])


def concatenate(parts: Sequence[Columns]) -> Columns:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
