"""Small NumPy building blocks that the profile's passes share."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.hashing import GOLDEN

Columns = TypeVar("Columns", bound=tuple)


def column(batch: pa.RecordBatch, name: str) -> NDArray:
    return to_numpy(batch.column(name))


def run_starts(*keys: NDArray) -> NDArray:
    """Whether each element differs, in any key, from the one before."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_edges(*keys: NDArray) -> NDArray:
    """Where each run of equal elements starts, and then where the last ends."""
    return np.append(run_starts(*keys).nonzero()[0], len(keys[0]))


def offsets(counts: NDArray) -> NDArray:
    """Where each of consecutive runs of these lengths starts."""
    return np.cumsum(counts) - counts


def latest(flags: NDArray) -> NDArray:
    """For each position, the last flagged position up to it, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def grown(values: NDArray, length: int) -> NDArray:
    """With zeros after them, for the rows of code that a chunk has added."""
    if len(values) == length:
        return values
    longer = np.zeros(length, values.dtype)
    longer[: len(values)] = values
    return longer


def is_among(values: NDArray, *choices: int) -> NDArray:
    """`np.isin` for a few choices, at a fifth of its fixed cost."""
    return reduce(operator.or_, (values == int(choice) for choice in choices))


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
    return parts[0] if len(parts) == 1 else type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
