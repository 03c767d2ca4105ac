"""Moves between NumPy and Arrow without copying. (`pa.array` and `to_numpy` would import pandas, where it is found.)"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jaxmodel.native.loops import native

_TYPES = {np.dtype(code): pa.from_numpy_dtype(np.dtype(code)) for code in "bBhHiIqQ"}
_DTYPES = {kind.id: dtype for dtype, kind in _TYPES.items()}


def to_arrow(values: np.ndarray) -> pa.Array:
    values = np.ascontiguousarray(values).reshape(-1)
    return pa.Array.from_buffers(
        _TYPES.get(values.dtype) or pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)]
    )


def to_numpy(array: pa.Array) -> np.ndarray:
    """A read-only view of an integer array. Nulls hold any value."""
    dtype = _DTYPES[array.type.id]
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def to_batch(schema: pa.Schema, *columns: np.ndarray | Sequence) -> pa.RecordBatch:
    """Columns of integers, lists of integers or strings, cast to the schema. A matrix gives fixed-size lists."""
    return pa.RecordBatch.from_arrays([*map(_column, columns, schema.types)], schema=schema)


def _column(values: np.ndarray | Sequence, kind: pa.DataType) -> pa.Array:
    if kind.id in _DTYPES:
        return to_arrow(np.asarray(values, _DTYPES[kind.id]))
    if pa.types.is_fixed_size_list(kind):
        return pa.Array.from_buffers(kind, len(values), [None], children=[_column(values, kind.value_type)])
    if pa.types.is_string(kind):
        encoded = [value.encode() for value in values]
        return pa.Array.from_buffers(kind, len(values), [None, _offsets(encoded), pa.py_buffer(b"".join(encoded))])
    items = _column([item for value in values for item in value], kind.value_type)
    return pa.Array.from_buffers(kind, len(values), [None, _offsets(values)], children=[items])


def _offsets(values: np.ndarray | Sequence) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int32))


def with_room(values: np.ndarray, kept: int, more: int) -> np.ndarray:
    """An array that begins as this one does, and has room for more after that."""
    if kept + more <= len(values):
        return values
    larger = np.empty((2 * (kept + more), *values.shape[1:]), values.dtype)
    larger[:kept] = values[:kept]
    return larger


def bounds(counts: np.ndarray) -> np.ndarray:
    """Where each of some consecutive runs starts, and then where the last ends."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=result[1:])
    return result


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, joined."""
    edges = bounds(counts)
    return np.repeat(starts - edges[:-1], counts) + np.arange(edges[-1])


def sorted_with_positions(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """`key << bits | position` of some integers, ascending, and `bits`. This sorts ten times faster than an argsort."""
    bits, packed = len(keys).bit_length(), keys.astype(np.int64)
    if not _pack(packed, bits):
        _pack(packed := np.unique(keys, return_inverse=True)[1], bits)
    packed.sort()
    return packed, bits


@native
def _pack(keys: np.ndarray, bits: int) -> bool:
    """In place, if the keys lie near enough to each other."""
    lowest = highest = keys[0] if len(keys) else 0
    for index in range(len(keys)):
        lowest, highest = min(lowest, keys[index]), max(highest, keys[index])
    if (highest - lowest) >> 63 - bits:
        return False
    for index in range(len(keys)):
        keys[index] = keys[index] - lowest << bits | index
    return True


def stable_order(keys: np.ndarray) -> np.ndarray:
    packed, bits = sorted_with_positions(keys)
    packed &= (1 << bits) - 1
    return packed
