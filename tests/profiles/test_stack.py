from collections import OrderedDict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxmodel.profiles.isa.code import decode
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.distances import larger_before
from jaxmodel.profiles.reuse.l1 import SampledSms
from jaxmodel.profiles.reuse.l2 import SampledL2
from jaxmodel.profiles.reuse.stack import COLD, capacity_tables, start_ticks
from jaxmodel.profiles.schema import BINS_AN_OCTAVE, L2_FIELDS
from jaxmodel.traces.rows import Instruction, code_batch
from jaxmodel.traces.schema import Space

LOAD = decode(code_batch([Instruction(0, "LDG.E", (1,), (2,), Space.GLOBAL, 4)]))


def loads(lines, sectors, ticks):
    """Of one warp, in L1 and in L2."""
    zeros, length = np.zeros(len(lines), np.int32), np.array([max(ticks) + 1])
    sectors, warp = np.uint8(sectors), zeros.astype(np.int16)
    accesses = Accesses(np.array(lines), sectors, sectors, zeros, zeros, warp, np.int32(ticks))
    l1 = SampledSms([accesses], np.array([len(lines)]), length, np.zeros((1, 1), int), LOAD)
    return l1.replay(1), SampledL2(accesses, 1, LOAD, length, np.ones(1)).replay(1)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 15)), min_size=1, max_size=400), st.integers(0, 5))
def test_tables_equal_a_sectored_lru_cache(accesses, octave):
    cache, missed = OrderedDict(), 0
    for line, sectors in accesses:
        held = cache.pop(line, 0)
        missed += (sectors & ~held).bit_count()
        cache[line] = held | sectors
        if len(cache) > 2**octave:
            cache.popitem(last=False)
    l1, l2 = loads(*zip(*accesses, strict=True), range(len(accesses)))
    assert capacity_tables(l1.by_code)[0, BINS_AN_OCTAVE * octave] == missed
    assert l2.tables()[0, BINS_AN_OCTAVE * octave, L2_FIELDS.index("read")] == missed


def test_a_hit_in_the_tick_of_a_miss_is_late():
    assert loads([7, 7, 7], [1, 1, 1], [0, 0, 1])[1].late.tolist() == [COLD, COLD, 0]


def test_one_slot_runs_blocks_one_after_another():
    assert start_ticks(np.array([3, 1, 5, 2]), 1).tolist() == [0, 3, 4, 9]


@given(st.permutations(range(40)))
def test_larger_before(ranks):
    expected = [sum(earlier > rank for earlier in ranks[:place]) for place, rank in enumerate(ranks)]
    assert larger_before(np.array(ranks)).tolist() == expected
