import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.profiles.arrays import concatenate, take
from jaxmodel.profiles.reuse import sampling
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.hashing import factorize

LONG = 1 << 19


def accesses(line, code=0, block=0):
    ones, tick = np.ones(len(line), np.uint8), np.arange(len(line), dtype=np.int32) // 32
    zeros = np.zeros_like(tick)
    return Accesses(line, ones, ones, zeros + code, zeros + block, zeros.astype(np.int16), tick)


@pytest.mark.parametrize(
    ("line", "code", "kept"),
    [
        (np.arange(LONG), 0, LONG // 4),  # a stream
        (np.arange(LONG) // 64, 0, LONG // 4),  # with reuse near by
        (np.arange(LONG) % 50_000, 0, LONG),  # its beginning would seem to miss four times as often
        (np.arange(LONG), np.arange(LONG, dtype=np.int32) // (LONG // 2), LONG),  # two phases
    ],
)
def test_a_long_block_is_cut_only_if_its_beginning_is_like_the_rest(line, code, kept):
    sample = sampling.BlockSample(whole=False)
    sample.add(block := accesses(line, code), np.array([LONG]))
    (found,) = sample.finish()
    assert found.line.tolist() == line[:kept].tolist()
    assert found.tick[-1] == pytest.approx(block.tick[-1], rel=0.001)


def test_the_hashed_sample_does_not_depend_on_the_chunks():
    whole = accesses(np.random.default_rng(0).integers(0, 10**6, 700_000))
    at_once, in_parts = sampling.AddressSample(whole=False), sampling.AddressSample(whole=False)
    at_once.add(whole)
    for start in range(0, len(whole.line), 90_000):
        in_parts.add(take(whole, slice(start, start + 90_000)))
    np.testing.assert_array_equal(at_once.finish().line, in_parts.finish().line)
    assert at_once.rate == in_parts.rate == 1 / 8


@given(st.lists(st.integers(0, 4), min_size=6, max_size=6), st.lists(st.integers(0, 5), min_size=1), st.integers(0, 6))
def test_blocks_are_found_across_parts(counts, blocks, cut):
    edges = bounds(counts := np.array(counts))
    whole = accesses(np.arange(edges[-1]))
    parts = [take(whole, slice(edges[cut])), take(whole, slice(edges[cut], None))]
    expected = concatenate([take(whole, slice(edges[block], edges[block + 1])) for block in blocks])
    assert sampling.blocks_of(parts, counts, np.array(blocks)).line.tolist() == expected.line.tolist()


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, -1, 2**32, -(2**63)])] * 2)))
def test_rows_are_numbered_as_they_first_appear(rows):
    distinct, index = factorize(np.array(rows, np.int64).reshape(-1, 2))
    expected = list(dict.fromkeys(rows))
    assert (list(map(tuple, distinct.tolist())), index.tolist()) == (expected, list(map(expected.index, rows)))
