"""Exact reuse distances."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxmodel.errors import InputError
from jaxmodel.native.loops import native
from jaxmodel.traces.arrays import sorted_with_positions

_WORD = 64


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
    if lines.size >= 2**31:
        raise InputError(f"{lines.size:,} addresses are over the limit, which is {2**31 - 1:,}")
    lines = lines.astype(np.uint64 if lines.dtype.kind == "u" else np.int64, copy=False)
    previous = np.empty(lines.size, np.int32)
    _link(*sorted_with_positions(lines // line if line > 1 else lines), previous)
    return distances_of(previous).astype(np.int64)


@native
def _link(packed: NDArray, bits: int, previous: NDArray) -> None:
    for index in range(len(packed)):
        is_reuse = index > 0 and packed[index] >> bits == packed[index - 1] >> bits
        previous[packed[index] & (1 << bits) - 1] = packed[index - 1] & (1 << bits) - 1 if is_reuse else -1


def distances_of(previous: NDArray) -> NDArray:
    """Likewise, in place of each access's previous one to the same line, or -1."""
    words = len(previous) // _WORD + 1
    _measure(previous, np.zeros(words, np.int64), np.zeros(words + 1, np.int32))
    return previous


@native
def _measure(distances: NDArray, outdated: NDArray, tree: NDArray) -> None:
    """distance = the accesses since the line's last - those of them whose own line has been touched again

    `outdated` has a bit for each of those. `tree` is a Fenwick tree of their counts by word, over the full words.
    """
    for now in range(len(distances)):
        full = now // _WORD
        if now % _WORD == 0 and full:
            tree[full] = outdated[full - 1].bit_count() + _between(tree, full & full - 1, full - 1)
        before = distances[now]
        if before >= 0:
            word = before // _WORD
            since = (outdated[word] >> before % _WORD & ~(-2 << _WORD - 1 - before % _WORD)).bit_count()
            if word < full:
                since += outdated[full].bit_count() + _between(tree, word + 1, full)
            distances[now] = now - before - 1 - since
            outdated[word] |= 1 << before % _WORD
            _add(tree, word, full)


def larger_before(ranks: NDArray) -> NDArray:
    """For each element of a permutation, how many of the earlier ones are larger."""
    counts = np.empty(len(ranks), np.int64)
    _count_larger(ranks, np.zeros(len(ranks) + 1, np.int32), counts)
    return counts


@native
def _count_larger(ranks: NDArray, tree: NDArray, counts: NDArray) -> None:
    for index in range(len(ranks)):
        counts[index] = _between(tree, ranks[index], len(ranks))
        _add(tree, ranks[index], len(ranks))


def _between(tree: NDArray, start: int, stop: int) -> int:
    """The sum of some elements of a Fenwick tree. The two walks to its root end where they meet."""
    total = 0
    while stop > start:
        total, stop = total + tree[stop], stop & stop - 1
    while start > stop:
        total, start = total - tree[start], start & start - 1
    return total


def _add(tree: NDArray, index: int, size: int) -> None:
    node = index + 1
    while node <= size:
        tree[node] += 1
        node += node & -node
