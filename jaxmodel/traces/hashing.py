"""Numbering equal integers, or equal rows of them, through a hash table."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native

GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: its multiples spread evenly


def factorize(values: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct elements of a vector, or rows of a matrix, as they first appear; and each one's index in those."""
    rows = np.ascontiguousarray(values if values.ndim > 1 else values[:, None], np.int64)
    table = np.zeros(1 << (3 * len(rows) // 2).bit_length(), np.int32)
    firsts, index = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    return values[firsts[: _number(rows, table, firsts, index)]], index


def slot_of(key: int, table: NDArray) -> int:
    """Where native code first looks for a key, in a table whose length is a power of two."""
    return (key ^ key >> 32) * GOLDEN >> 32 & len(table) - 1


@native
def _number(rows: NDArray, table: NDArray, firsts: NDArray, index: NDArray) -> int:
    """A slot of the table holds a number plus 1."""
    count = 0
    for place in range(len(rows)):
        row, key = rows[place], 0
        for column in range(len(row)):
            key = key * GOLDEN + (key >> 32) + row[column]
        slot = slot_of(key, table)
        while table[slot] and not _are_equal(row, rows[firsts[table[slot] - 1]]):
            slot = slot + 1 & len(table) - 1
        if not table[slot]:
            firsts[count], table[slot] = place, count + 1
            count += 1
        index[place] = table[slot] - 1
    return count


def _are_equal(one: NDArray, other: NDArray) -> bool:
    differing = 0
    for column in range(len(one)):
        differing |= one[column] ^ other[column]
    return not differing
