import jax
import numpy as np
import pytest
from command_line import run
from kernels_by_hand import read_lines, store, write_kernel

import jaxmodel as jm

GPU = jm.gpu("h100").set({"sms": 16})


def own_lines_twice(block, warp):
    lines = range(8 * block, 8 * block + 8)
    return [*read_lines([*lines, *lines]), store(2**24 + 128 * block)]


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    return [jm.profile(write_kernel(tmp_path_factory.mktemp("k"), own_lines_twice, blocks)) for blocks in (40, 320)]


@pytest.mark.parametrize("changes", [{}, {"l2.size": "32KiB"}, {"sms": 4, "l1.size": "36KiB"}, {"sms": 200}])
def test_scaling_agrees_with_tracing_the_larger_grid(small_and_large, changes):
    small, large = small_and_large
    scaled, traced = jax.device_get([jm.predict(each, GPU.set(changes)) for each in (jm.scale(small, 8), large)])
    for name in ("cycles", "joules", "l2_read_sectors", "dram_read_sectors", "global_store_sectors"):
        assert getattr(scaled, name)[0] == pytest.approx(getattr(traced, name)[0], rel=0.03), name
    assert scaled.cycles_high[0] / scaled.cycles[0] > traced.cycles_high[0] / traced.cycles[0]


def test_the_launch_is_the_larger_one(small_and_large):
    small, large = small_and_large
    scaled = jm.scale(small, 8)
    assert scaled.kernels[0].launch.grid == (320, 1, 1)
    assert scaled.kernels[0].warp_instructions == large.kernels[0].warp_instructions
    for ours, theirs in zip(scaled.arrays.demand, large.arrays.demand, strict=True):
        np.testing.assert_allclose(ours, theirs)
    assert jax.tree.map(jax.typeof, scaled.arrays) == jax.tree.map(jax.typeof, large.arrays)  # no new compilation
    assert jm.scale(small, 1) is small and jm.scale(small, 1.51).arrays.grid.blocks[0] == 60


def test_data_that_outgrows_a_warm_l2_misses_it(tmp_path):
    for launch in 1, 2:
        write_kernel(tmp_path, own_lines_twice, 40, id=launch)
    profile, gpu = jm.profile(tmp_path), GPU.set({"l2.size": "256KiB"})
    fits, outgrows = (jm.predict(jm.scale(profile, k), gpu, warm=True).dram_read_sectors.tolist() for k in (1, 64))
    assert fits[1] < 0.01 * fits[0] and outgrows[1] == pytest.approx(outgrows[0], rel=0.01)


def test_the_option_takes_a_factor():
    (kernel,) = run("predict", "example:gemm_tiled", "--gpu", "h100", "--scale", "x8", "--json").json["kernels"]
    assert kernel["grid"] == [80, 10, 1]
    for factor, code in ("0", 1), ("nan", 1), ("1e9", 1), ("large", 2):
        assert run("predict", "example:saxpy", "--scale", factor).code == code
