"""Exact reuse distances from sorts and scans."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmodel.errors import InputError
from jaxmodel.profiles.arrays import WINDOW, sorted_with_positions, stable_order

_WORD = 64
_BATCH = 1 << 16  # elements that stay in the CPU's cache
_ONE = np.uint64(1)


def reuse_distances(addresses: ArrayLike, line: int = 1) -> NDArray[np.int64]:
    """For each access, the distinct lines touched since its own line was last touched; -1 for a first touch.

    A fully associative LRU cache of B lines hits exactly where 0 <= distance < B. `line` is in bytes.

    >>> reuse_distances([10, 20, 30, 20, 10]).tolist()
    [-1, -1, -1, 1, 2]
    """
    lines = np.asarray(addresses).ravel()
    if lines.size and lines.dtype.kind not in "iu":
        raise InputError(f"addresses must be integers of at most 64 bits, not {lines.dtype}")
    if line < 1:
        raise InputError(f"line must be at least 1 byte, not {line}")
    if line > 1:
        lines = lines.astype(np.uint64 if lines.dtype.kind == "u" else np.int64, copy=False) // line
    return distances_of(*sorted_with_positions(lines))


def distances_of(packed: NDArray, bits: int) -> NDArray[np.int64]:
    """Reuse distances, from `sorted_with_positions` of the lines.

    distance = accesses since the previous use - the pairs of uses that lie wholly in between

    Window by window, pairs that end in an earlier one are counted in a bitmap of their starts.
    """
    previous = np.full(len(packed), -1)
    for first in range(0, len(packed), WINDOW):
        part = packed[first : first + WINDOW + 1]
        line, position = part >> bits, part & (1 << bits) - 1
        previous[position[1:]] = np.where(line[1:] == line[:-1], position[:-1], -1)

    starts = np.zeros(len(packed) // _WORD + 1, np.uint64)
    window = max(WINDOW, len(starts) // 2)
    for first in range(0, len(packed), window):
        part = previous[first : first + window]
        reuses = np.flatnonzero(part >= 0)
        earlier = part[reuses]
        nested = larger_before(earlier)
        if len(packed) > window:
            word, bit = earlier >> 6, (earlier & 63).astype(np.uint64)
            up_to = np.cumsum(np.bitwise_count(starts[: (first + window) // _WORD + 1]), dtype=np.uint32)
            nested = nested + (up_to[-1] - up_to[word]) + np.bitwise_count(starts[word] >> bit)
            np.add.at(starts, word, _ONE << bit)
        part[reuses] = reuses + (first - 1) - earlier - nested
    return previous


def larger_before(values: NDArray) -> NDArray:
    """For each of these distinct, non-negative integers, how many of the earlier ones are larger."""
    count = len(values)
    if not count:
        return np.zeros(0, np.int32)
    if values.max() > 2 * count:  # the bitmaps span the values, so sparse ones give way to their ranks
        order, values = stable_order(values), np.empty(count, np.int64)
        values[order] = np.arange(count)
    padding = int(values.max()) + 1 + np.arange(-count % _part_length(count))
    padded = np.concatenate([values, padding])[None]
    return _count_rows(padded, int(padded.max()) + 1)[0, :count]


def _part_length(length: int) -> int:
    """Rows split into at most 64 parts, whose length is 64 times a power of two."""
    return max(_WORD, 1 << (max(length - 1, 1) // _WORD).bit_length())


def _count_rows(values: NDArray, limit: int) -> NDArray:
    """Count larger values in earlier parts of each row from bitmaps, and those in the same part by recursion."""
    rows, length = values.shape
    bit = (values & 63).astype(np.uint64)
    if limit <= _WORD:
        return np.bitwise_count(np.cumsum(_ONE << bit, axis=1) >> bit).astype(np.int32) - 1
    part, words = _part_length(length), -(-limit // _WORD)
    parts = length // part
    cell = (values >> 6).reshape(-1, part) + np.arange(0, rows * parts * words, words)[:, None]
    cell, bit = cell.ravel(), bit.ravel()
    own = np.zeros((rows, parts, words), np.uint64)
    np.add.at(own.ravel(), cell, _ONE << bit)
    seen = np.cumsum(own, axis=1)
    seen -= own
    up_to = np.cumsum(np.bitwise_count(seen), axis=2, dtype=np.int32)
    counts = (up_to[:, :, -1:] - up_to).ravel()[cell] + np.bitwise_count(seen.ravel()[cell] >> bit)
    del cell, bit, own, seen, up_to

    counts, values, batch = counts.reshape(-1, part), values.reshape(-1, part), max(1, _BATCH // part)
    for first in range(0, len(values), batch):
        counts[first : first + batch] += _count_rows(_ranks(values[first : first + batch], limit), part)
    return counts.reshape(rows, length)


def _ranks(values: NDArray, limit: int) -> NDArray:
    """Each value's rank within its row."""
    rows, length = values.shape
    bits = length.bit_length() - 1
    kind = np.uint32 if limit << bits <= 1 << 32 else np.uint64
    packed = values.astype(kind) << bits | np.arange(length, dtype=kind)
    packed.sort(axis=1)
    ranks = np.empty(values.size, np.int32)
    ranks[(packed & (length - 1)).astype(np.int64) + np.arange(0, values.size, length)[:, None]] = np.arange(length)
    return ranks.reshape(rows, length)
