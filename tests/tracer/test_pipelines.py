"""Warps that wait for each other, for copies and for products, on kernels whose time is known on paper."""

import numpy as np
import pytest

import jaxmodel as jm
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS

LATENCY, ROUNDS = 2000, 200
GPU = {"dram.latency": LATENCY - 200, "tma.latency": 200, "dram.spread": 0, "l2.jitter": 0, "l2.far_latency": 0}


def cycles(trace, **settings):
    """Without the launch."""
    found = jm.predict(trace, jm.gpu("h100").set(GPU | {k.replace("__", "."): v for k, v in settings.items()}))
    return float(found.cycles[0] - found.cycle_stack["launch"][0])


@pytest.fixture(scope="module")
def run(cubin):
    return lambda kernel, block, *args, **more: jm.trace(cubin("pipelines"), kernel, block=block, args=args, **more)


@pytest.fixture(scope="module")
def pipeline(run):
    def round_of(stages, producing, consuming):
        data, out = np.ones(32 * ROUNDS, np.float32), np.zeros(2, np.float32)
        trace = run("pipeline", 64, data, out, ROUNDS, stages, producing, consuming)
        assert out[1] == ROUNDS
        return cycles(trace) / ROUNDS

    return round_of


def test_two_independent_groups_take_as_long_as_the_longer(run):
    both, longer, shorter = (
        cycles(run("groups", 128, np.zeros(128, np.float32), *rounds)) for rounds in [(100, 90), (100, 0), (0, 90)]
    )
    assert shorter == pytest.approx(0.9 * longer, rel=0.02)
    assert both == pytest.approx(longer, rel=0.01)


def test_further_stages_hide_a_copy(pipeline):
    """A round takes max(work, (work + latency) / stages). The work here is a little over half of the latency."""
    work = pipeline(4, 0, 14)
    assert 14 * 64 < work < 0.7 * LATENCY
    assert pipeline(1, 0, 14) == pytest.approx(work + LATENCY, rel=0.06)
    assert pipeline(2, 0, 14) == pytest.approx((work + LATENCY) / 2, rel=0.06)
    assert pipeline(3, 0, 14) == pytest.approx(work, rel=0.02)


def test_a_slow_producer_sets_the_pace(pipeline):
    assert pipeline(4, 60, 14) == pytest.approx(pipeline(4, 60, 1), rel=0.01)
    assert pipeline(4, 60, 14) == pytest.approx(pipeline(4, 0, 60), rel=0.04)


@pytest.fixture(scope="module")
def products(run):
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 64)).astype(np.float16) for rows in (64, 16))

    def traced(groups, rounds, tiles=1, epilogue=0, in_turn=False):
        out, maps = (
            np.zeros((groups, 4, 8, 4, 2, 2, 2), np.float32),
            [jm.tensor_map(x, x.shape, swizzle=128) for x in (a, b)],
        )
        trace = run("products", 128 * groups, *maps, out, rounds, tiles, epilogue, in_turn)
        assert (out.transpose(0, 1, 5, 2, 4, 3, 6).reshape(-1, 64, 16) == rounds * tiles * (a @ b.T).astype(int)).all()
        return trace

    return traced


def test_a_narrow_product_waits_for_its_operands(products):
    """2,560 bytes take 20 cycles at 128 a cycle, and the multiplying takes 8. Two groups take turns."""
    one, two = products(1, 1000), products(2, 1000)
    assert cycles(one) - LATENCY == pytest.approx(4000 * 20, rel=0.03)
    assert cycles(two) - LATENCY == pytest.approx(8000 * 20, rel=0.03)
    assert jm.summarize(two, jm.gpu("h100").set({"sms": 1})).kernels[0]["bottleneck"] == "l1.bandwidth"
    assert cycles(two, pipes__tensor__lanes=256) - LATENCY == pytest.approx(8000 * 64, rel=0.03)


def test_an_epilogue_overlaps_the_other_groups_tile(products):
    tile = 40 * 4 * 20
    together, in_turn = (cycles(products(2, 40, 20, 30, turns)) - LATENCY for turns in (False, True))
    assert together > 20 * (2 * tile + 30 * 64)
    assert in_turn == pytest.approx(20 * 2 * tile, rel=0.1)  # each hand-over drains the tensor cores


def test_a_product_is_done_only_when_all_its_warps_are(run):
    run("freed_early", 128, out := np.zeros(128, np.float32), 1000)
    assert (out == 16).all()


def test_a_wait_is_one_look_in_the_trace(run):
    trace = run("pipeline", 64, np.ones(32 * 50, np.float32), np.zeros(2, np.float32), 50, 2, 0, 99)
    (chunk,) = trace.chunks()
    assert sum("PHASECHK" in chunk.code["opcode"][row].as_py() for row in chunk.steps["code"].to_pylist()) == 2 * 50


def test_a_multicast_is_received_twice_and_read_once(cubin):
    array, out = np.zeros((64, 32), np.float32), np.zeros(4096, np.float32)
    trace = jm.trace(cubin("hopper"), "multicast", 2, args=[jm.tensor_map(array, (32, 32)), 32, 4096, out])
    arrays = jm.profile(trace).arrays
    assert arrays.demand.bulk_sectors == arrays.demand.multicast_sectors == 256
    assert arrays.paths.mean[0, 1, PATH_EVENTS.index("receive")] == 64
