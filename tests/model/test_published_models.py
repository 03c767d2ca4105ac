"""GCoM and PPT-GPU on cases worked out on paper."""

import csv

import jax
import numpy as np
import pytest
from kernels_by_hand import compute, load, read_lines, write_kernel
from scipy.stats import binom
from trace_text import FULL, SHARED_BASE, Step

import jaxmodel as jm
from jaxmodel.model.published import gcom, ppt_gpu
from jaxmodel.model.published import shared as published
from jaxmodel.model.published.shared import Cost
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS

MODELS = ["gcom", "ppt-gpu"]
LAUNCH = 1000
CHAIN = [compute(3, [3])] * 10
INDEPENDENT = [compute(16 + i % 64, [1]) for i in range(100)]


@pytest.fixture(scope="module")
def gpu():
    """One SM of round numbers, whose memory never queues."""
    sizes = {"sms": 1, "sm.subcores": 4, "sm.max_blocks": 2, "pipes.fp32.lanes": 128, "l2.partitions": 1}
    latencies = {"pipes.fp32.latency": 4, "l1.latency": 30, "l2.latency": 200, "dram.latency": 500}
    latencies |= {"reference_l2_latency": 200, "l2.clock": 1e9, "launch.off_chip_share": 0}
    wide = {"l2.bandwidth": 1e7, "dram.bandwidth": 1e16, "crossbar.read_bandwidth": 65536, "l1.bandwidth": 128}
    rest = {"launch.latency": LAUNCH, "clock": 1e9, "reference_clock": 1e9, "dram.efficiency": 1, "dram.fetch": 32}
    return jm.gpu("v100").set(sizes | latencies | wide | rest | {"sm.scheduler": "gto", "sm.bank_conflict": 0})


@pytest.fixture
def cycles(tmp_path, gpu):
    def after_launch(model, program, changes=None, **shape):
        found = jm.predict(jm.profile(write_kernel(tmp_path, program, **shape)), gpu.set(changes or {}), model=model)
        assert np.sum(list(found.cycle_stack.values())) == pytest.approx(found.cycles.item(), rel=1e-5)
        return pytest.approx(float(found.cycles[0]) - LAUNCH, abs=0.05, rel=2e-3)

    return after_launch


def test_intervals_keep_stalls_as_sums_of_latencies(tmp_path):
    """The load issues at 0 and an addition at 1. The next addition waits for that one, and the last for the load."""
    program = [load(0, to=2), compute(3, [1]), compute(4, [3]), compute(5, [2])]
    frequency, instructions, gap, _ = (leaf[0] for leaf in jm.profile(write_kernel(tmp_path, program)).arrays.intervals)
    found = [
        (instructions[k], {name: count for name, count in zip(PATH_EVENTS, gap[k], strict=True) if count})
        for k in np.flatnonzero(frequency)
    ]
    assert len(found) == 3 and frequency @ instructions == 1
    assert (2, {"fp32.latency": 1}) in found and (1, {"issue": 1}) in found
    assert (1, {"memory": 1, "fp32.latency": -1, "issue": -1}) in found


@pytest.mark.parametrize("model", MODELS)
def test_a_lone_warp_takes_its_critical_path(model, cycles):
    assert cycles(model, CHAIN) == 9 * 4 + 1
    assert cycles(model, CHAIN, {"pipes.fp32.latency": 11}) == 9 * 11 + 1
    assert cycles(model, CHAIN * 2000) == 19_999 * 4 + 1
    assert cycles(model, read_lines([0])) == 500 + 1
    assert cycles(model, read_lines([0]), {"clock": 2e9, "l2.clock": 2e9}) == 200 + 2 * 300 + 1
    assert cycles(model, read_lines([0, 0, 0, 0])) == 500 + 3 * (1 + 30) + 1


def test_gcom_schedulers(cycles):
    """x = 2 warps a sub-core; 9 intervals with n = 1 and s = 3; p = 10 / 37; base 20."""
    assert cycles("gcom", CHAIN, warps=8) == 20 + 9 * (3 - 3 * 10 / 37)
    assert cycles("gcom", CHAIN, {"sm.scheduler": "lrr"}, warps=8) == 20 + 9 * (3 - 10 / 37)
    assert cycles("gcom", CHAIN, warps=32) == 80


def test_gcom_structural_stalls(cycles):
    """C_min = 200 and C_u = 800, and the queues hold 4 of the 800 instructions, with no stall to drain in."""
    assert cycles("gcom", INDEPENDENT, {"pipes.fp32.lanes": 32}, warps=8) == 800
    # S = 40 - 10 and phi = 6 / 12, so S' = 15 + max(15 - 5, 0), which the units share as 30 : 10.
    found = gcom.structural_stall(np.array([10.0]), np.array([[40.0, 20, 0]]), np.array([5.0]), np.array([12.0]))
    assert found[0].tolist() == pytest.approx([18.75, 6.25, 0])


def test_gcom_mshrs(cycles):
    """The one load misses on 4 sectors, in 4 batches."""
    assert cycles("gcom", read_lines([0]), {"l1.mshrs": 1}) == 501 + 3 * 500


def test_ppt_gpu_is_bound_by_its_path_its_schedulers_or_a_unit(cycles):
    assert cycles("ppt-gpu", CHAIN, warps=8) == 37
    assert cycles("ppt-gpu", CHAIN, warps=32) == 80
    assert cycles("ppt-gpu", INDEPENDENT, {"pipes.fp32.lanes": 32}, warps=8) == 800


@pytest.mark.parametrize("model", MODELS)
def test_bank_conflicts_hold_l1(model, cycles):
    column = tuple(SHARED_BASE + 128 * lane for lane in range(32))
    program = [Step(0x500, "STS", FULL, (), (8, 9), column)] * 20
    assert cycles(model, program, warps=8).expected == pytest.approx(8 * 20 * 32, rel=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_waves_and_imbalance(model, cycles, tmp_path, gpu):
    """Two blocks of 4 warps fit. Seven on two SMs are 4 + 3, and the fifth warp of a block doubles its time."""
    assert cycles(model, INDEPENDENT, blocks=5, warps=4) == 200 + 200 + 100
    assert cycles(model, INDEPENDENT, warps=5) == 200
    profile = jm.profile(write_kernel(tmp_path, INDEPENDENT, blocks=7, warps=4))
    stack = jm.predict(profile, gpu.set({"sms": 2}), model=model).cycle_stack
    assert [float(stack[part][0]) for part in ("launch", "base", "idle")] == pytest.approx([LAUNCH, 350, 50], abs=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_the_longest_warp_of_the_grid_counts(model, cycles):
    found = cycles(model, lambda block, _: CHAIN * (100 if block == 3 else 10), {"sms": 8}, blocks=8)
    assert found.expected == pytest.approx(4000, rel=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_dram_queues(model, cycles):
    """128 bytes at a quarter of a byte a cycle: S = 512, against T = 501."""
    assert cycles(model, read_lines([0]), {"dram.bandwidth": 2.5e8}) == 501 + 512**2 / (512 + 501)


def test_only_the_busiest_stage_queues():
    stages = [Cost(np.float32(300), "l2.bandwidth", ""), Cost(np.float32(30), "dram.bandwidth", "")]
    assert [float(cost.cycles) for cost in published.queueing(100, stages)] == pytest.approx([225, 0], abs=1e-3)


def test_the_stack_distance_model():
    distances = np.array([0, 15, 500, 900, 1024, 1200, 2000, 10**6])
    found = ppt_gpu.hit_probability(distances, 1024.0, 16.0)
    assert found.tolist() == pytest.approx(binom.cdf(15, distances, 16 / 1024), abs=0.02)
    assert ppt_gpu.hit_probability(np.array([63, 64]), 64.0, 64.0).tolist() == [1, 0]


@pytest.mark.parametrize("ways", [4, 32])
def test_ppt_gpu_hit_rates_follow_it(tmp_path, gpu, ways):
    """Half of the accesses are reuses at distance 234, in an L1 of 256 lines."""
    profile = jm.profile(write_kernel(tmp_path, read_lines([*range(235)] * 2)))
    small = gpu.set({"l1.size": "32KiB", "l1.ways": ways})
    found = jm.predict(profile, small, model="ppt-gpu").l1_hit_rate[0]
    assert found == pytest.approx(binom.cdf(ways - 1, 234, ways / 256) / 2, abs=0.02)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_slopes_are_finite_and_match_differences(model, tmp_path):
    profile = jm.profile(["example:bfs_frontier", write_kernel(tmp_path, [compute()])])
    gpu = jm.gpu("a100")
    slope = jax.grad(lambda gpu: jm.predict(profile, gpu, model=model).cycles.sum())
    slopes = slope(gpu)
    assert np.isfinite(jax.tree.leaves(slopes)).all()
    for key in ("dram.latency", "dram.bandwidth", "l1.bandwidth"):
        low, high = (jm.predict(profile, gpu.set({key: f"x{f}"}), model=model).cycles.sum() for f in (0.99, 1.01))
        assert float(slopes[key]) * gpu[key] == pytest.approx(float(high - low) / 0.02, rel=0.03, abs=1)


def test_gcom_is_no_further_from_accel_sim_than_its_own_program(shared):
    """On the applications of under 250,000 instructions; bench/simulated.py takes them all."""
    with (shared / "corpus/simulated/results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["design"] == "stock"]
    rows = [
        r for r in rows if not r["workload"].startswith(("micro_", "v3_")) and int(r["warp_instructions"]) < 250_000
    ]
    profile = jm.profile([shared / "corpus/simulated/traces" / row["workload"] for row in rows])
    ours = jm.predict(profile, jm.gpu(shared / "samples/configs/SM75_RTX2060/gpgpusim.config"), model="gcom").cycles
    true, theirs = (np.array([float(row[name]) for row in rows]) for name in ("cycles", "gcom_cycles"))
    assert np.abs(ours / true - 1).mean() <= np.abs((theirs + 5000) / true - 1).mean()
