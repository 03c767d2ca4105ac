"""What must hold for every trace and every GPU."""

import random
from itertools import cycle

import jax
import numpy as np
import pytest
from kernels import access, numbered, profile_of, random_blocks
from trace_text import HEAP

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.model.latencies import l2_cycle, launch_latency
from jaxmodel.model.occupancy import STEPPED_KEYS
from jaxmodel.model.prediction import SMALL_GRID
from jaxmodel.profiles.isa.opcodes import PIPES
from jaxmodel.study.explore.evaluate import Study

DESIGN = [name for name, key in KEYS.items() if key.role == "design"]
MORE_IS_FASTER = [name for name in DESIGN if name.endswith(("bandwidth", "lanes", "rate", "efficiency", "l2.clock"))]
LESS_IS_FASTER = [name for name in DESIGN if name.endswith(("latency", "interval"))]
VARIED = [*MORE_IS_FASTER, *LESS_IS_FASTER, "clock", "l2.size", "sm.subcores", "sm.max_blocks"]
ROUNDING = 1e-5
SOLVER = 1e-3  # how close the queueing equation is solved


@pytest.fixture(scope="module")
def profile():
    return profile_of(*map(random_blocks, range(48)))


def scaled(gpu, name, factor):
    key = KEYS[name]
    value = np.clip(gpu[name] * factor, max(key.low, 1e-9), key.high)
    return gpu.set({name: max(round(value), 1) if is_whole(key) else float(value)})


@pytest.fixture(params=range(12))
def gpu(request):
    """A shipped GPU with another number of SMs, and up to six keys far from their values."""
    chance = random.Random(request.param)
    gpu = jm.gpu(chance.choice(["h200", "a100", "v100", "rtx2060", "l40"]))
    gpu = gpu.set({"sms": chance.choice([1, 2, 3, 7, 30, 200])})
    for name in chance.sample(VARIED, chance.randint(0, 6)):
        gpu = scaled(gpu, name, 2.0 ** chance.randint(-6, 4))
    return gpu


def predict(profile, gpu):
    return jax.device_get(jm.predict(profile, gpu))


def test_time_is_finite_and_at_least_every_roofline(profile, gpu):
    found, demand = predict(profile, gpu), profile.arrays.demand
    bounds = [
        demand.instructions / gpu["sms"] / gpu["sm.subcores"],
        *(demand.pipes[:, PIPES.index(p)] * 32 / gpu[f"pipes.{p}.lanes"] / gpu["sms"] for p in ("fp32", "fp64", "xu")),
        demand.wavefronts * 128 / gpu["l1.bandwidth"] / gpu["sms"],
        32 * found.l2_read_sectors / gpu["l2.bandwidth"] * float(l2_cycle(gpu)),
        32 * (found.dram_read_sectors + found.dram_write_sectors) / gpu["dram.bandwidth"] * gpu["clock"],
        profile.arrays.paths.warp_instructions,
    ]
    assert np.isfinite(found.cycles).all()
    assert ((found.cycles - float(launch_latency(gpu, False))) * (1 + 1e-3) + 0.01 >= np.max(bounds, axis=0)).all()


def test_the_stack_and_the_shares_sum_to_the_cycles(profile, gpu):
    found = predict(profile, gpu)
    for parts, tolerance in ((found.cycle_stack, ROUNDING), (found.time_shares, 0.02)):
        assert all((part >= -ROUNDING * found.cycles).all() for part in parts.values())
        np.testing.assert_allclose(sum(parts.values()), found.cycles, rtol=tolerance)
    assert ((found.achieved_occupancy > 0) & (found.achieved_occupancy <= found.theoretical_occupancy + 1e-6)).all()


def test_more_bandwidth_or_lanes_or_less_latency_never_slows_a_kernel(profile, gpu):
    before = predict(profile, gpu).cycles
    for name, factor in zip(MORE_IS_FASTER + LESS_IS_FASTER, cycle([1.1, 2, 8])):
        better = scaled(gpu, name, factor if name in MORE_IS_FASTER else 1 / factor)
        assert (predict(profile, better).cycles <= before * (1 + SOLVER)).all(), name


def roomier(gpu):
    """Designs with more of something that holds or runs warps."""
    pipes = {name: "x2" for name in KEYS if name.endswith(".lanes")}
    changes = [{"sms": gpu["sms"] + 1}, {"sm.registers": "x2"}, {"sm.max_warps": "x2"}, {"sm.max_blocks": "x2"}]
    return [(change, gpu.set(change)) for change in [*changes, {"sm.subcores": "x2"} | pipes]]


def check_more_room(profile, gpu):
    before = predict(profile, gpu)
    for change, larger in roomier(gpu):
        after = predict(profile, larger)
        misses_more = [getattr(after, f) > 1.01 * getattr(before, f) for f in ("l2_read_sectors", "dram_read_sectors")]
        has_cause = np.any([*misses_more, after.l1_size < before.l1_size], axis=0)
        assert (after.cycles <= 1.02 * before.cycles)[~has_cause].all(), change


def test_more_room_slows_a_kernel_only_through_a_cause_that_shows(profile, gpu):
    check_more_room(profile, gpu)


@pytest.mark.slow
def test_a_small_change_of_a_key_makes_a_small_change_of_time(profile, gpu):
    """Keys that decide how many blocks an SM holds, or how many waves there are, act in steps."""
    before = predict(profile, gpu).cycles
    for name in set(DESIGN) - {*STEPPED_KEYS, "l1.size", "l2.partitions", "dram.fetch"}:
        if not KEYS[name].choices:
            after = predict(profile, gpu.set({name: np.asarray(gpu[name] * 1.002)})).cycles
            np.testing.assert_allclose(after, before, rtol=0.02, err_msg=name)


def check_the_bottleneck(profile, gpu):
    before = predict(profile, gpu)
    named = np.array(sorted(before.time_shares))[before.bottleneck]
    for name in set(named) - {SMALL_GRID}:
        factor = 0.5 if name.endswith(("latency", "interval", "jitter", "turnover", "drain")) else 2
        assert (predict(profile, scaled(gpu, name, factor)).seconds < before.seconds)[named == name].all(), name


def test_improving_the_bottleneck_shortens_the_time(profile, gpu):
    check_the_bottleneck(profile, gpu.set({"launch.latency": 0, "launch.drain": 0}))


@pytest.mark.parametrize("clock", ["x0.1", "x0.25", "x1", "x4"])
def test_a_miss_never_takes_less_than_a_hit(gpu, clock):
    def chase(opcode, lines):
        return [[numbered([access(opcode, [HEAP + 4096 * (i % lines)], 2, 2) for i in range(64)])]]

    chases = profile_of(chase("LDG.E", 1), chase("LDG.E.STRONG.GPU", 1), chase("LDG.E.STRONG.GPU", 64))
    in_l1, in_l2, in_dram = predict(chases, gpu.set({"clock": clock})).cycles
    assert in_l1 <= in_l2 * (1 + SOLVER) and in_l2 <= in_dram * (1 + SOLVER)


def test_the_interval_holds_the_prediction_and_widens_far_from_what_was_measured(profile, gpu):
    near, far = (predict(profile, gpu.set({"pipes.tensor.lanes": lanes})) for lanes in (1024, 65536))
    assert ((near.cycles_low < near.cycles) & (near.cycles < near.cycles_high)).all()
    assert (far.weaknesses["distance"] > near.weaknesses["distance"]).all()
    assert np.median(far.cycles_high / far.cycles) > np.median(near.cycles_high / near.cycles)


@pytest.fixture(scope="module")
def applications(shared):
    return jm.profile([path for path in (shared / "corpus/traces").iterdir() if not path.name.startswith("micro_")])


@pytest.mark.slow
def test_the_laws_hold_on_the_applications(applications):
    check_more_room(applications, jm.gpu("h100"))
    check_the_bottleneck(applications, jm.gpu("h100"))


@pytest.mark.slow
def test_one_more_sm_costs_no_application_over_two_percent(applications):
    study = Study(applications, jm.gpu("h100"), np.ones(len(applications)), per_kernel=True)
    cycles = study.evaluate({"sms": np.arange(8.0, 1025)})["cycles"]
    assert (cycles[1:] <= 1.02 * cycles[:-1]).all()


@pytest.mark.parametrize(("factor", "kibibytes"), [(1.3, 17), (2, 40), (16, 200)])
def test_a_larger_cache_never_lowers_its_own_hit_rate(profile, gpu, factor, kibibytes):
    gpu = gpu.set({"shared.carveout": 16 * 1024, "l1.size": kibibytes * 1024, "l2.size": kibibytes * 1024})
    before = predict(profile, gpu)
    for level in ("l1", "l2"):
        after = predict(profile, scaled(gpu, f"{level}.size", factor))
        assert not (getattr(after, f"{level}_hit_rate") < getattr(before, f"{level}_hit_rate") - ROUNDING).any(), level


@pytest.mark.slow
def test_slopes_lie_between_the_one_sided_differences(profile):
    gpu = jm.gpu("h200").set({"sms": 3, "l2.size": "256KiB", "dram.bandwidth": "60GB/s"})
    each = jax.tree.map(lambda leaf: np.full(len(profile), leaf, np.float32), gpu)
    slopes = jax.jit(jax.grad(lambda g: jax.numpy.log(jm.predict(profile, g).cycles).sum()))(each)
    base, step = np.log(predict(profile, gpu).cycles), 0.004
    assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))
    for name in (name for name, key in KEYS.items() if not key.step and gpu[name] and gpu[name] * 1.01 < key.high):
        moved = [
            np.log(predict(profile, gpu.set({name: np.asarray(gpu[name] * np.exp(h))})).cycles) for h in (-step, step)
        ]
        sides = np.array([base - moved[0], moved[1] - base]) / step
        elasticity = slopes[name] * gpu[name]
        assert ((sides.min(0) - 0.01 <= elasticity) & (elasticity <= sides.max(0) + 0.01)).all(), name


@pytest.mark.slow
def test_vmap_over_designs_equals_one_at_a_time(profile):
    few, gpu, counts = profile.take([0, 1, 2]), jm.gpu("a100"), np.array([1.0, 5.0, 108.0])
    together = jax.vmap(lambda sms: jm.predict(few, gpu.set({"sms": sms})).cycles)(counts)
    np.testing.assert_allclose(together, [predict(few, gpu.set({"sms": n})).cycles for n in counts.tolist()], rtol=1e-4)
