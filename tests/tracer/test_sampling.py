"""A sample stands for its grid, or more of the grid is recorded. The budgets here are a hundredth of the real ones."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmodel as jm
from jaxmodel.tracer import grid
from jaxmodel.tracer.sampling import stretches
from jaxmodel.traces.schema import Launch

SHAPES = st.tuples(*[st.integers(1, 40)] * 3)
SIDE, THREADS = 128, 32
BLOCKS = SIDE * SIDE


@pytest.fixture(scope="module")
def gpu():
    """So small that these grids have many waves, and overflow L2."""
    return jm.gpu("h100").set({"sms": 4, "sm.max_blocks": 8, "l2.size": "1MiB", "reference_l2_size": "1MiB"})


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch):
    for name in ("OPENING_COST", "SAMPLE_COST", "WHOLE_COST", "MOST_COST", "MOST_COUNTED"):
        monkeypatch.setattr(grid, name, getattr(grid, name) // 100)


def figures(trace, gpu):
    kernel = jm.summarize(jm.profile(trace), gpu).kernels[0]
    return [kernel[name] for name in ("cycles", "warp_instructions", "dram_read_sectors", "dram_write_sectors")]


@given(SHAPES, st.floats(0, 1))
def test_a_given_count_is_distinct_blocks_whose_columns_follow_on(shape, share):
    launch = Launch("k", 1, shape, (32, 1, 1), 8, 0, 90)
    count = max(int(share * launch.blocks), 1)
    blocks = stretches.evenly(launch, count)
    assert len(blocks) == count
    assert (np.diff(blocks, prepend=-1, append=launch.blocks) > 0).all()
    assert (np.diff(blocks) > 1).sum() < stretches.STRETCHES
    if shape[0] > 1 and shape[1] > 1:
        assert (blocks % shape[0] == np.arange(count) % shape[0]).all()


@given(SHAPES, st.floats(0, 1), st.booleans())
def test_a_balanced_sample_is_distinct_blocks_and_no_fewer_than_asked(shape, share, ends):
    launch = Launch("k", 1, shape, (32, 1, 1), 8, 0, 90)
    count = max(int(share * launch.blocks), 1)
    blocks = stretches.balanced(launch, count, np.random.default_rng(0).integers(1, 99, launch.blocks), ends)
    assert len(blocks) >= count
    assert (np.diff(blocks, prepend=-1, append=launch.blocks) > 0).all()
    assert not ends or (blocks[0], blocks[-1]) == (0, launch.blocks - 1)


ROW, COLUMN = np.divmod(np.arange(BLOCKS), SIDE)
LENGTHS = {
    "even": np.full(BLOCKS, 150),
    "uneven": np.random.default_rng(0).integers(0, 300, BLOCKS),
    "power law": 64 + 400_000 // np.arange(1, BLOCKS + 1),
    "one slow block at the end": np.append(np.full(BLOCKS - 3, 150), [90_000, 150, 150]),
    "triangular": np.where(ROW <= COLUMN, 300, 0),
    "idle edges": np.where((ROW > 1) & (ROW < 120) & (COLUMN < 100), 200, 0),
}


@pytest.mark.parametrize(
    ("kernel", "lengths", "table", "sampled"),
    [
        ("rows", "even", BLOCKS, True),
        ("rows", "uneven", BLOCKS, True),
        ("rows", "power law", BLOCKS, False),
        ("rows", "one slow block at the end", BLOCKS, None),
        ("rows", "triangular", BLOCKS, True),
        ("rows", "idle edges", BLOCKS, None),
        ("rows", "even", SIDE, True),  # tiles: each row of blocks reads what the last did
        ("rows", "even", BLOCKS // 5, False),  # reuse too far apart for any sample to show
        ("ticketed_rows", "uneven", BLOCKS, True),
        ("ticketed_rows", "power law", BLOCKS, False),
    ],
)
def test_cycles_and_traffic_are_those_of_the_whole_grid(cubin, gpu, kernel, lengths, table, sampled):
    def trace(**options):
        arrays = [f"ones:float:{table * THREADS}", table, f"zeros:float:{BLOCKS * THREADS}"]
        arguments = [LENGTHS[lengths].astype(np.int32), *arrays, *["zeros:int:1"] * (kernel == "ticketed_rows")]
        return jm.trace(cubin("sampling"), kernel, (SIDE, SIDE), THREADS, arguments, gpu=gpu, **options)

    default = trace()
    assert sampled in (None, default.sampled)
    if default.sampled:
        assert figures(default, gpu) == pytest.approx(figures(trace(blocks="all"), gpu), rel=0.05)
    else:  # blocks that ran twice saw the memory that they saw the first time
        assert default.digest() == trace(blocks="all").digest()


def test_arrays_hold_results_only_if_every_block_is_recorded(cubin, gpu):
    for lengths, expected in (("even", 0), ("power law", 1)):
        arguments = [LENGTHS[lengths].astype(np.int32), "ones:float:32", 1, out := np.zeros(BLOCKS * THREADS, "f4")]
        jm.trace(cubin("sampling"), "rows", BLOCKS, THREADS, arguments, gpu=gpu)
        assert (out == expected).all()


def test_a_program_gets_the_results_of_the_whole_grid_from_a_sampled_launch(gpu, capfd):
    result = jm.run(Path(__file__).parent / "kernels/sampling.cu", gpu=gpu)
    assert [trace.sampled for trace in result.traces] == [True, True]
    assert capfd.readouterr().out == "0 wrong\n"


def test_a_grid_too_large_to_check_is_sampled_with_a_warning(cubin, gpu, caplog):
    arguments = ["zeros:float:32"]
    trace = jm.trace(cubin("sampling"), "idle", 2**31 - 1, THREADS, arguments, gpu=gpu)
    assert "is not known to stand for the grid" in caplog.text
    one = jm.trace(cubin("sampling"), "idle", 1, THREADS, arguments, gpu=gpu)
    assert figures(trace, gpu)[1] == (2**31 - 1) * figures(one, gpu)[1]


def test_a_small_sample_reads_no_more_than_the_arrays_hold(cubin, tmp_path):
    arguments = [f"ones:float:{SIDE * THREADS * 64}", "zeros:float:32"]
    trace = jm.trace(cubin("sampling"), "panels", (SIDE, SIDE), THREADS, arguments, blocks=11)
    read = 32 * figures(jm.convert([trace], tmp_path / "stored"), jm.gpu("h100"))[2]
    assert read == pytest.approx(4 * SIDE * THREADS * 64, rel=0.05)


def test_a_few_blocks_stand_for_a_regular_grid_which_is_counted_unless_its_code_proves_it(cubin, gpu, monkeypatch):
    def trace(kernel, shape, *arguments, **options):
        return jm.trace(cubin("sampling"), kernel, shape, THREADS, arguments, gpu=gpu, **options)

    def way(*launch):
        counts.clear()
        is_few = sum(len(chunk.warps) for chunk in trace(*launch).chunks()) <= 64
        return "few" if is_few else "many", "counted" if counts else "proven"

    counts, count_work = [], grid.Passes.count_work
    monkeypatch.setattr(grid.Passes, "count_work", lambda *args, **more: counts.append(1) or count_work(*args, **more))
    monkeypatch.setattr(grid, "REGULAR_COST", 0)
    table, out = f"ones:float:{SIDE * THREADS * 64}", f"zeros:float:{BLOCKS * THREADS}"
    few, whole = (trace("columns", (SIDE, SIDE), table, out, SIDE, blocks=blocks) for blocks in (None, "all"))
    (cycles, *counts_of_few), (expected, *counts_of_whole) = figures(few, gpu), figures(whole, gpu)
    assert cycles == pytest.approx(expected, rel=0.06)
    assert counts_of_few == pytest.approx(counts_of_whole, rel=0.05)
    assert way("columns", (SIDE, SIDE), table, out, SIDE) == ("few", "proven")
    assert way("columns", (SIDE, SIDE), table, out, SIDE // 2) == ("many", "counted")
    assert way("one_long_block", BLOCKS, out) == ("many", "counted")
    assert way("rows", (SIDE, SIDE), LENGTHS["even"].astype(np.int32), table, SIDE, out) == ("few", "counted")
    assert way("rows", (SIDE, SIDE), LENGTHS["even"].astype(np.int32), table, 100, out) == ("many", "counted")


def test_a_drained_queue_is_not_scaled_up(cubin):
    owners = np.full(9000, -1, np.int32)
    assert not jm.trace(cubin("programs"), "work_queue", 600, 1024, ["zeros:int:1", 9000, owners]).sampled
    assert owners.min() == 0
