"""Kernels whose time is known on paper, one for each mechanism that a plain chain or stream does not show."""

import pytest
from kernels import access, numbered, op, profile_of, strided
from trace_text import HEAP

import jaxmodel as jm

GPU = jm.gpu("h200").set({"launch.latency": 0, "launch.drain": 0, "icache.preload": "1MiB"})
WARPS, TRIPS = 8, 40


def predicted(profile, settings=None):
    return jm.summarize(profile, GPU.set(settings or {})).kernels[0]


def atomics(opcode, addresses_of_warp, blocks=33):
    block = [numbered([access(opcode, addresses_of_warp(warp), None, 2, 4)] * TRIPS) for warp in range(WARPS)]
    return profile_of([block] * blocks), blocks * WARPS * TRIPS


def test_floating_point_atomics_on_one_address_await_each_other():
    profile, requests = atomics("RED.E.ADD.F32.FTZ.RN.STRONG.GPU", lambda warp: strided(HEAP, 0))
    kernel = predicted(profile)
    assert kernel["cycles"] == pytest.approx(32 * requests * GPU["l2.atomic_interval"], rel=0.02)
    assert kernel["bottleneck"] == "l2.atomic_interval"


@pytest.mark.parametrize(("spacing", "slices"), [(0, 1), (64, 1), (128, 2), (256, 4)])
def test_atomics_within_512_bytes_share_a_slice(spacing, slices):
    profile, requests = atomics("RED.E.ADD.STRONG.GPU", lambda warp: strided(HEAP + spacing * warp // 128 * 128))
    expected = 4 * requests / slices * GPU["l2.hot_atomic_interval"]
    assert predicted(profile, {"crossbar.write_bandwidth": 4096})["cycles"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("fields", "sectors", "partial"), [(3, 12, 0), (14, 14 * 32, 14 * 32)])
def test_stores_to_the_fields_of_small_structures_are_joined(fields, sectors, partial):
    stores = [access("STG.E", strided(HEAP + 4 * field, 4 * fields), None, 2, 4) for field in range(fields)]
    profile = profile_of([[numbered(stores)]])
    assert (predicted(profile)["l2_write_sectors"], profile.arrays.stores.partial_sectors[0]) == (sectors, partial)


def test_l2_keeps_its_own_clock_until_a_slow_core_takes_it_down():
    chase = profile_of([[numbered([access("LDG.E.STRONG.GPU", [HEAP], 2, 2)] * 2000)]])
    l1, l2 = GPU["l1.latency"], GPU["l2.latency"] - GPU["l1.latency"]
    for factor, l2_cycle in ((2, 2), (0.9, 0.9), (0.25, 0.8)):
        cycles = predicted(chase, {"clock": f"x{factor}", "l2.clock_ratio": 1.25})["cycles"]
        assert cycles == pytest.approx(2000 * (l1 + l2 * l2_cycle), rel=0.01)


def test_a_larger_l2_gains_nothing_by_keeping_stores():
    blocks = [
        [numbered([access("STG.E", strided(HEAP + 128 * (64 * b + i)), None, 2, 4) for i in range(64)])]
        for b in range(64)
    ]
    card = {"l2.size": "256KiB", "reference_l2_size": "256KiB", "dram.bandwidth": "10GB/s"}
    small, large = (predicted(profile_of(blocks), card | {"l2.size": size}) for size in ("256KiB", "64MiB"))
    assert small["dram_write_sectors"] > 8192
    assert large["cycles"] == pytest.approx(small["cycles"], rel=0.01)


def test_blocks_without_work_still_take_their_time_to_start():
    """The first half of the grid is bound by a pipe, and the second by starting blocks, so the two add up."""
    busy, empty = [numbered([op("MUFU.RCP", 2 + i % 8, 20) for i in range(50)])] * 4, [numbered([])] * 4
    kernel = predicted(profile_of([busy] * 400 + [empty] * 400), {"sms": 1, "sm.max_blocks": 4, "launch.interval": 200})
    assert kernel["cycles"] == pytest.approx(400 * (4 * 50 * 2 + 200), rel=0.08)


def test_warps_that_end_early_make_room_for_later_blocks():
    block = [numbered([op("DFMA", 2, 2)] * 400), *[numbered([])] * 7]
    settings = {"sms": 1, "sm.max_warps": 16, "sm.early_release": 1}
    freed, held = (predicted(profile_of([block] * 64), settings | more) for more in ({}, {"sm.max_blocks": 2}))
    assert freed["resident_blocks"] == held["resident_blocks"] == 2
    assert freed["cycles"] < held["cycles"] / 3
