import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmodel as jm


def lru_stack(addresses):
    stack, distances = [], []
    for address in addresses:
        depth = stack.index(address) if address in stack else -1
        if depth >= 0:
            del stack[depth]
        stack.insert(0, address)
        distances.append(depth)
    return distances


def test_the_textbook_stream():
    assert jm.reuse_distances([1, 2, 3, 2, 1]).tolist() == [-1, -1, -1, 1, 2]
    assert jm.reuse_distances([]).tolist() == []


@given(st.lists(st.integers(0, 40), max_size=300), st.sampled_from([1, 3, 32]))
def test_short_streams_match_an_lru_stack(addresses, line):
    assert jm.reuse_distances(addresses, line).tolist() == lru_stack([address // line for address in addresses])


@pytest.mark.parametrize("length", [63, 64, 65, 129, 4096, 4097, 4400, 20_000])
@pytest.mark.parametrize("pattern", ["uniform", "cyclic", "sawtooth", "skewed", "constant"])
def test_long_streams_match_an_lru_stack(length, pattern):
    random, time, lines = np.random.default_rng(length), np.arange(length), min(length // 3, 300)
    addresses = {
        "uniform": random.integers(0, lines, length),
        "cyclic": time % lines,
        "sawtooth": np.abs(time % (2 * lines) - lines),
        "skewed": (lines * random.random(length) ** 4).astype(int),
        "constant": 0 * time,
    }[pattern]
    assert jm.reuse_distances(addresses).tolist() == lru_stack(addresses.tolist())


def test_a_stream_deep_enough_for_every_level_of_the_count():
    addresses = np.random.default_rng(0).integers(0, 50_000, 400_000)
    distances = jm.reuse_distances(addresses)
    for at in range(1000, len(addresses), 7919):
        earlier = np.flatnonzero(addresses[:at] == addresses[at])
        assert distances[at] == (len(np.unique(addresses[earlier[-1] + 1 : at])) if len(earlier) else -1)


@given(st.data(), st.sampled_from([np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]))
def test_any_integer_type_and_its_extremes(data, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    pool = [low, high, high - 1, high // 2, high // 2 + 1, 0]
    addresses = data.draw(st.lists(st.sampled_from(pool), max_size=40))
    for line in (1, 128):
        found = jm.reuse_distances(np.array(addresses, dtype), line)
        assert found.tolist() == lru_stack([address // line for address in addresses])


@pytest.mark.parametrize(("addresses", "line"), [([1.5, 2.5], 1), (["a"], 1), ([1], 0)])
def test_what_is_no_stream_is_refused(addresses, line):
    with pytest.raises(jm.InputError):
        jm.reuse_distances(addresses, line)
