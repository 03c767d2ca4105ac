from collections import OrderedDict
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel import reuse_distances
from jaxmodel.profiles import arrays
from jaxmodel.profiles.reuse import distances
from jaxmodel.profiles.reuse.stack import COLD, misses, stack, start_ticks
from jaxmodel.profiles.schema import BINS_AN_OCTAVE


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 15)), min_size=1, max_size=400), st.integers(0, 5))
def test_tables_equal_a_sectored_lru_cache(accesses, octave):
    cache, missed = OrderedDict(), 0
    for line, sectors in accesses:
        held = cache.pop(line, 0)
        missed += (sectors & ~held).bit_count()
        cache[line] = held | sectors
        if len(cache) > 2**octave:
            cache.popitem(last=False)
    lines, sectors = np.array(accesses).T
    replay = stack(lines, np.arange(len(lines)))
    assert misses(replay.by_sector(sectors.astype(np.uint8)[replay.order]))[0, BINS_AN_OCTAVE * octave] == missed


def test_a_hit_in_the_tick_of_a_miss_is_late():
    replay = stack(np.array([7, 7, 7]), np.array([0, 0, 1]))
    assert replay.late(replay.bins).tolist() == [COLD, COLD, 0]


def test_one_slot_runs_blocks_one_after_another():
    assert start_ticks(np.array([3, 1, 5, 2]), 1).tolist() == [0, 3, 4, 9]


@given(st.lists(st.integers(0, 60), max_size=600), st.integers(8, 200))
def test_distances_do_not_depend_on_the_window(lines, window):
    whole = reuse_distances(np.array(lines, int))
    with patch.object(arrays, "WINDOW", window), patch.object(distances, "WINDOW", window):
        np.testing.assert_array_equal(reuse_distances(np.array(lines, int)), whole)
