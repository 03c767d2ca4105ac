import numpy as np
import pytest
from kernels import access, numbered, one_warp, op, profile_of, strided
from scipy.optimize import brentq
from trace_text import HEAP, SHARED_BASE, Kernel, save
from trace_text import one_warp as text_of

import jaxmodel as jm
from jaxmodel.model.prediction import REFUSALS
from jaxmodel.model.timing.queueing import Queues, time_with_queues

GPU = jm.gpu("h200").set({"launch.latency": 0, "launch.drain": 0, "icache.preload": "1MiB"})


def cycles(profile, **settings):
    return float(jm.predict(profile, GPU.set({k.replace("__", "."): v for k, v in settings.items()})).cycles[0])


def bottleneck(profile, **settings):
    found = jm.predict(profile, GPU.set({"sms": 1} | {k.replace("__", "."): v for k, v in settings.items()}))
    return sorted(found.time_shares)[int(found.bottleneck[0])]


@pytest.mark.parametrize(
    ("gpu", "warps", "registers", "shared", "resident", "l1_kib"),
    [
        ("h100", 8, 32, 0, 8, 248),
        ("h100", 8, 33, 0, 6, 248),
        ("h100", 1, 16, 0, 32, 224),
        ("h100", 3, 72, 0, 9, 240),
        ("h100", 4, 32, 48 * 1024, 4, 60),
        ("v100", 4, 32, 48 * 1024, 2, 32),
        ("v100", 8, 32, 0, 8, 128),
        ("rtx2060", 8, 32, 0, 4, 64),
        ("a40", 32, 32, 0, 1, 120),
    ],
)
def test_occupancy_and_carveout(gpu, warps, registers, shared, resident, l1_kib):
    found = jm.predict(profile_of([[numbered([])] * warps], registers=registers, shared=shared), jm.gpu(gpu))
    assert (found.resident_blocks[0], found.l1_size[0]) == (resident, l1_kib * 1024)


@pytest.mark.parametrize(
    ("key", "value"),
    [("sm.max_warps", 7), ("sm.registers", 2048), ("shared.max_size", 1024), ("pipes.tensor.lanes", 0)],
)
def test_a_kernel_that_cannot_launch_gets_no_time(key, value):
    profile = profile_of([[numbered([op("HMMA.16816.F32", 4, 8, 12, 4)])] * 8], shared=4096)
    found = jm.predict(profile, GPU.set({key: value}))
    assert REFUSALS[int(found.refusal[0])] == key and np.isnan(found.cycles[0])


def test_a_chain_takes_its_latencies():
    profile = one_warp(*[op("DFMA", 2, 2)] * 1000)
    assert cycles(profile, pipes__fp64__latency=50) == pytest.approx(50_000, rel=0.002)
    assert bottleneck(profile) == "pipes.fp64.latency"


def test_many_warps_fill_a_pipe():
    profile = profile_of([[numbered([op("MUFU.RCP", 2, 2)] * 200)] * 32])
    assert cycles(profile) == pytest.approx(32 * 200 * 32 / 16, rel=0.01)
    assert bottleneck(profile) == "pipes.xu.lanes"


def test_bank_conflicts_serialise():
    profile = profile_of([[numbered([access("LDS", strided(SHARED_BASE, 128), 4, 2)] * 50)] * 16])
    assert cycles(profile) == pytest.approx(16 * 50 * 32, rel=0.01)
    assert bottleneck(profile) == "shared.banks"


@pytest.mark.parametrize(("opcode", "key"), [("LDG.E", "l1.latency"), ("LDG.E.STRONG.GPU", "l2.latency")])
def test_a_chase_round_a_small_ring_takes_the_cache_s_latency(opcode, key):
    short, long = (one_warp(*(access(opcode, [HEAP + 128 * (i % 8)], 2, 2) for i in range(n))) for n in (200, 1200))
    assert cycles(long) - cycles(short) == pytest.approx(1000 * GPU[key], rel=0.01)


def test_only_the_off_chip_part_of_a_miss_keeps_its_nanoseconds():
    profile = one_warp(*(access("LDG.E", [HEAP + 4096 * i], 2, 2) for i in range(500)))
    assert cycles(profile) == pytest.approx(499 * GPU["dram.latency"], rel=0.01)
    on_chip, off_chip = GPU["l2.latency"], GPU["dram.latency"] - GPU["l2.latency"]
    assert cycles(profile, clock="x2", l2__clock="x2") == pytest.approx(499 * (on_chip + 2 * off_chip), rel=0.01)
    assert cycles(profile, l2__latency="x2") == pytest.approx(499 * (2 * on_chip + off_chip), rel=0.01)
    assert jm.predict(profile, GPU).dram_read_sectors[0] == pytest.approx(1000)  # 64 bytes a miss


def test_one_block_too_many_costs_a_second_wave():
    block = [numbered([op("DFMA", 2, 2)] * 2000)]
    four, five = (cycles(profile_of([block] * n), sms=4, sm__max_blocks=1) for n in (4, 5))
    assert five == pytest.approx(2 * four, rel=0.02)


def test_a_nearly_empty_last_block_loads_no_sm_beyond_a_full_one():
    full, empty = [numbered([op("MUFU.RCP", 2, 2)] * 200)] * 32, [numbered([])] * 32
    assert cycles(profile_of([full] * 8 + [empty])) == pytest.approx(32 * 200 * 32 / 16, rel=0.05)


def test_an_arrival_at_a_barrier_takes_a_wavefront():
    loads = [access("LDS", strided(SHARED_BASE), 4 + i, 2) for i in range(4)]
    profile = profile_of([[numbered([*loads, op("BAR.SYNC")] * 100)] * 4] * 16)
    assert cycles(profile, sms=1, l1__bandwidth=16) == pytest.approx(64 * 100 * (4 + 1) * 128 / 16, rel=0.02)


def test_a_sleep_keeps_its_nanoseconds(tmp_path):
    lines = ["0000 ffffffff 0 NANOSLEEP 0 0 450"] * 100 + ["0010 ffffffff 0 EXIT 0 0 0"]
    profile = jm.profile(save(tmp_path, text_of(*lines, version=5)))
    for gigahertz in (1, 2):
        assert cycles(profile, clock=gigahertz * 1e9, sm__sleep=1) == pytest.approx(45_000 * gigahertz, rel=0.01)


def test_sms_that_cannot_form_a_cluster_stay_unused(tmp_path):
    kernel = Kernel((12, 1, 1), [[numbered([op("DFMA", 2, 2)] * 500)]] * 12)
    clustered, free = (jm.profile(save(tmp_path, kernel.grouped(n), f"{n}/kernel-1.traceg")) for n in (4, 0))
    assert cycles(clustered, sms=7, sm__max_blocks=1) == pytest.approx(cycles(free, sms=4, sm__max_blocks=1))


def test_a_warp_group_product_takes_half_its_width_in_cycles(tmp_path):
    product = "0000 ffffffff 1 R24 HGMMA.64x128x16.F32 1 R24 1 0 0 0 NoVal"
    lines = [
        *[product] * 100,
        "0010 ffffffff 0 WARPGROUP.DEPBAR.LE 0 0 0 0 NoVal",
        "0020 ffffffff 0 EXIT 0 0 0 0 NoVal",
    ]
    assert cycles(jm.profile(save(tmp_path, text_of(*lines, version=6)))) == pytest.approx(100 * 64, rel=0.02)


def test_an_unknown_opcode_is_named_and_timed_as_an_integer_operation():
    unknown, known = (one_warp(*[op(opcode, 2, 2)] * 99) for opcode in ("FROB.X", "LOP3"))
    assert unknown.kernels[0].unknown_opcodes == {"FROB": pytest.approx(0.99)}
    assert cycles(unknown) == cycles(known)


@pytest.mark.parametrize("seed", range(8))
def test_the_queueing_equation_is_solved(seed):
    bursts, others, own = 10 ** np.random.default_rng(seed).uniform(1, 4, (3, 4))
    alone, busy = own.max(), others + own
    root = brentq(lambda t: t - alone - sum(others * bursts / (bursts + t - busy)), busy.max() * (1 - 1e-9), 1e7)
    assert float(time_with_queues(alone, Queues(busy, others, bursts))) == pytest.approx(root, rel=1e-3)


def test_a_grid_that_leaves_most_sms_idle_is_blamed_itself():
    profile = profile_of([[numbered([op("FFMA", 2, 2)] * 2000)]] * 24)
    kernel = jm.summarize(profile, GPU.set({"sms": 108})).kernels[0]
    assert kernel["bottleneck"] == "grid"
    assert kernel["verdict"].startswith("SMs idle for 7") and "the grid has only 24 blocks" in kernel["verdict"]
    assert bottleneck(profile, sms=24) == "pipes.fp32.latency"


def test_a_stream_is_blamed_on_the_limit_that_binds_it():
    warps = [
        numbered([access("LDG.E", strided(HEAP + 4096 * (40 * w + i), 128), 2 + i % 8, 20) for i in range(40)])
        for w in range(32)
    ]
    assert bottleneck(profile_of([warps]), l1__mshrs=64) == "l1.mshrs"
    assert bottleneck(profile_of([warps]), crossbar__request_rate=0.1) == "crossbar.request_rate"


def test_scattered_stores_are_bound_by_modifying_sectors_and_not_by_atomics():
    blocks = [[numbered([access("STG.E", strided(HEAP + 4 * b, 128), None, 2, 4)] * 40)] for b in range(32)]
    assert bottleneck(profile_of(blocks), sms=32, l2__slices=1) == "l2.partial_line_interval"


def test_a_profile_and_a_prediction_show_as_tables():
    profile = one_warp(*[op("DFMA", 2, 2)] * 99)
    assert ">100<" in profile._repr_html_()
    assert "pipes.fp64.latency" in jm.predict(profile, GPU.set({"sms": 1}))._repr_html_()


def test_one_long_chase_among_short_blocks_stalls_on_latency_and_not_in_queues():
    chase = numbered([access("LDG.E", [HEAP + 4096 * i], 2, 2) for i in range(50)])
    short = [[numbered([access("LDG.E", [HEAP - 4096 * b], 2, 2), op("FADD", 4, 2)])] for b in range(1, 8)]
    stack = jm.predict(profile_of([[chase], *short]), GPU).cycle_stack
    assert stack["memory_structural"][0] < 0.05 * stack["memory_data"][0]
