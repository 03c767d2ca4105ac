"""A native function gives what Python gives for the same source, and never leaves its arrays."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.native.arrays import eight_bytes, find, same_bytes
from jaxmodel.native.loops import native

SMALL = st.integers(-(2**20), 2**20)
LIMIT = 7


class Pair(NamedTuple):
    values: np.ndarray
    weights: np.ndarray | None


def halves(number):
    if number < 0:
        return -number // 2, True
    return number >> 1, False


@native
def arithmetic(a, b):
    half, is_negative = halves(a)
    a, b = b, a + is_negative
    chosen = a // 3 if 0 < a < b or not b else a % 8 - b % 5
    return chosen, min(a, b, LIMIT), half ^ ~b, (a & 255).bit_count() << 2, int(a / 4 + 0.5), a % 4 in (1, 2)


@native
def loops(pair, sums):
    count = 0
    for row in range(1, len(pair.values)):
        column = 0
        while column < len(pair.values[row]):
            column += 1
            if pair.values[row, column - 1] % 2:
                continue
            if count == LIMIT:
                break
            if pair.weights is not None:
                sums[row] += pair.weights[row]
            sums[row] += pair.values[row, column - 1]
            count += 1
    return count


@native
def copy(records, source, target):
    if source == LIMIT:
        raise ValueError(f"not {LIMIT}")
    records[target].bytes[source] = records[target].number


@native
def search(text, start, size):
    return find(text, 10, start), same_bytes(text, 0, text, start, size), eight_bytes(text, size) & 255


@given(SMALL, SMALL)
def test_arithmetic_is_pythons(a, b):
    assert arithmetic(a, b) == arithmetic.__wrapped__(a, b)


@given(st.lists(st.tuples(SMALL, SMALL, SMALL), min_size=1, max_size=9), st.booleans())
def test_loops_are_pythons(rows, is_weighted):
    pair = Pair(np.int32(rows), np.linspace(0, 1, len(rows)) if is_weighted else None)
    sums = np.zeros((2, len(rows)))
    assert loops(pair, sums[0]) == loops.__wrapped__(pair, sums[1])
    assert sums[0].tolist() == sums[1].tolist()


def test_records_and_faults():
    records = np.array([(0, 258), (0, -1)], [("bytes", "u1", 2), ("number", "i8")])
    copy(records, 1, 0)
    for source, target in ((2, 0), (-1, 0), (0, 2), (0, -1), (0, 2**62)):
        with pytest.raises(IndexError, match="copy"):
            copy(records, source, target)
    with pytest.raises(ValueError, match="not 7"):
        copy(records, 7, 0)
    with pytest.raises(TypeError, match="contiguous"):
        copy(np.tile(records, 2)[::2], 0, 0)
    assert records["bytes"].tolist() == [[0, 2], [0, 0]]


def test_bytes():
    text = np.frombuffer(b"abc\nabc\nabd", np.uint8)
    assert [search(text, 4, 3), search(text, 8, 3)] == [(7, True, 10), (11, False, 10)]
    for start, size in ((12, 0), (-1, 1), (9, 3), (0, -1), (0, 4)):
        with pytest.raises(IndexError):
            search(text, start, size)
