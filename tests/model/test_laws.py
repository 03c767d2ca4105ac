"""What must hold for every trace and every GPU."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import profile_of, random_blocks

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.profiles.isa.opcodes import PIPES

MORE_IS_FASTER = [name for name in KEYS if name.endswith(("bandwidth", "lanes", "launch.rate", "efficiency"))]
LESS_IS_FASTER = [name for name in KEYS if name.endswith("latency")]
VARIED = [*MORE_IS_FASTER, *LESS_IS_FASTER, "clock", "l2.size", "sm.subcores", "sm.max_blocks"]
ROUNDING = 1e-5


@pytest.fixture(scope="module")
def profile():
    return profile_of(*map(random_blocks, range(48)))


def scaled(gpu, name, factor):
    key = KEYS[name]
    value = np.clip(gpu[name] * factor, max(key.low, 1e-9), key.high)
    return gpu.set({name: max(round(value), 1) if is_whole(key) else float(value)})


@st.composite
def gpus(draw):
    gpu = jm.gpu(draw(st.sampled_from(["h200", "a100", "v100", "rtx2060", "l40"])))
    gpu = gpu.set({"sms": draw(st.sampled_from([1, 2, 3, 7, 30, 200]))})
    for name, octaves in draw(st.dictionaries(st.sampled_from(VARIED), st.integers(-6, 4), max_size=6)).items():
        gpu = scaled(gpu, name, 2.0**octaves)
    return gpu


def predict(profile, gpu):
    return jax.device_get(jm.predict(profile, gpu))


@given(gpus())
def test_time_is_finite_and_at_least_every_roofline(profile, gpu):
    found, demand = predict(profile, gpu), profile.arrays.demand
    bounds = [
        demand.instructions / gpu["sms"] / gpu["sm.subcores"],
        *(demand.pipes[:, PIPES.index(p)] * 32 / gpu[f"pipes.{p}.lanes"] / gpu["sms"] for p in ("fp32", "fp64", "xu")),
        demand.wavefronts * 128 / gpu["l1.bandwidth"] / gpu["sms"],
        32 * found.l2_read_sectors / gpu["l2.bandwidth"],
        32 * (found.dram_read_sectors + found.dram_write_sectors) / gpu["dram.bandwidth"] * gpu["clock"],
        profile.arrays.paths.warp_instructions,
    ]
    assert np.isfinite(found.cycles).all()
    assert ((found.cycles - gpu["launch.latency"]) * (1 + 1e-3) + 0.01 >= np.max(bounds, axis=0)).all()


@given(gpus())
def test_the_stack_and_the_shares_sum_to_the_cycles(profile, gpu):
    found = predict(profile, gpu)
    for parts, tolerance in ((found.cycle_stack, ROUNDING), (found.time_shares, 0.02)):
        assert all((part >= -ROUNDING * found.cycles).all() for part in parts.values())
        np.testing.assert_allclose(sum(parts.values()), found.cycles, rtol=tolerance)
    assert ((found.achieved_occupancy > 0) & (found.achieved_occupancy <= found.theoretical_occupancy + 1e-6)).all()


@settings(max_examples=10)
@given(gpus(), st.sampled_from([1.1, 2, 8]))
def test_more_bandwidth_or_lanes_or_less_latency_never_slows_a_kernel(profile, gpu, factor):
    before = predict(profile, gpu).cycles
    for name in MORE_IS_FASTER + LESS_IS_FASTER:
        better = scaled(gpu, name, factor if name in MORE_IS_FASTER else 1 / factor)
        assert (predict(profile, better).cycles <= before * (1 + ROUNDING)).all(), name


@given(gpus(), st.sampled_from([1.3, 2, 16]), st.sampled_from([17, 40, 200]))
def test_a_larger_cache_never_lowers_its_own_hit_rate(profile, gpu, factor, kibibytes):
    gpu = gpu.set({"shared.carveout": 16 * 1024, "l1.size": kibibytes * 1024, "l2.size": kibibytes * 1024})
    before = predict(profile, gpu)
    for level in ("l1", "l2"):
        after = predict(profile, scaled(gpu, f"{level}.size", factor))
        assert not (getattr(after, f"{level}_hit_rate") < getattr(before, f"{level}_hit_rate") - ROUNDING).any(), level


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


def test_vmap_over_designs_equals_one_at_a_time(profile):
    few, gpu, counts = profile.take([0, 1, 2]), jm.gpu("a100"), np.array([1.0, 5.0, 108.0])
    together = jax.vmap(lambda sms: jm.predict(few, gpu.set({"sms": sms})).cycles)(counts)
    np.testing.assert_allclose(together, [predict(few, gpu.set({"sms": n})).cycles for n in counts.tolist()], rtol=1e-4)
