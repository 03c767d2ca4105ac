import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmodel as jm
from jaxmodel.tracer import grid, sampling
from jaxmodel.traces.schema import Launch


@given(st.tuples(*[st.integers(1, 40)] * 3), st.floats(0, 1))
def test_a_sample_is_distinct_blocks_whose_columns_follow_on(shape, share):
    launch = Launch("k", 1, shape, (32, 1, 1), 8, 0, 90)
    count = max(int(share * launch.blocks), 1)
    blocks = sampling.choose(launch, count, from_start=False)
    assert len(blocks) == count
    assert (np.diff(blocks, prepend=-1, append=launch.blocks) > 0).all()
    assert (np.diff(blocks) > 1).sum() < sampling.STRETCHES
    if shape[0] > 1 and shape[1] > 1:
        assert (blocks % shape[0] == np.arange(count) % shape[0]).all()


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_COST", 200_000)
    monkeypatch.setattr(sampling, "SAMPLE_COST", 100_000)
    monkeypatch.setattr(grid, "BATCH_WARPS", 64)


def test_a_large_grid_is_sampled_fairly(cubin, little_time):
    """Work grows with the block's number, so the first blocks would not do as a sample."""
    arguments = ["ones:float:512x512", "ones:float:512x32", out := np.zeros((512, 32), np.float32), 512]
    sample = jm.trace(cubin("linear_algebra"), "triangular_multiply", 512, 32, arguments)
    assert sample.sampled
    assert not out.any()
    whole = jm.trace(cubin("linear_algebra"), "triangular_multiply", 512, 32, arguments, blocks="all")
    assert not whole.sampled
    assert (np.arange(1, 513) == out.T).all()
    few, every = (
        [n for chunk in trace.chunks() for n in chunk.warps["steps"].to_pylist()] for trace in (sample, whole)
    )
    assert len(few) < len(every) / 4
    assert np.mean(few) == pytest.approx(np.mean(every), rel=0.02)


def test_a_drained_queue_is_not_scaled_up(cubin, little_time):
    owners = np.full(9000, -1, np.int32)
    assert not jm.trace(cubin("programs"), "work_queue", 600, 1024, ["zeros:int:1", 9000, owners]).sampled
    assert owners.min() == 0
