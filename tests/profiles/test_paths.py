import random

import pytest
from kernels import access, numbered, one_warp, op, profile_of, strided
from trace_text import HEAP, Step, save
from trace_text import one_warp as text_of

import jaxmodel as jm
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.critical_path.paths import corner

TYPICAL = dict(zip(PATH_EVENTS, corner(600), strict=False))


def counts(profile):
    return dict(zip(PATH_EVENTS, profile.arrays.paths.mean[0, 1].tolist(), strict=True))


def cycles(profile):
    return sum(TYPICAL[name] * count for name, count in counts(profile).items())


def load(index, target, source=20):
    return access("LDG.E", strided(HEAP + 128 * index), target, source)


def test_a_chain_pays_each_latency():
    assert counts(one_warp(*[op("DFMA", 2, 2)] * 50))["fp64.latency"] == 49


def test_independent_loads_overlap_and_dependent_ones_do_not():
    together = one_warp(*(load(i, i) for i in range(8)), *(op("FADD", 10, 10, i) for i in range(8)))
    chase = one_warp(*(load(i, 2, 2) for i in range(8)), op("FADD", 10, 2))
    assert (counts(together)["memory"], counts(chase)["memory"]) == (1, 8)


def test_every_register_of_a_wide_result_is_awaited():
    assert counts(one_warp(access("LDG.E.128", strided(HEAP, 16), 4, 2), op("FADD", 10, 7)))["memory"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_path_equals_a_plain_in_order_simulation(seed):
    chance, pipes = random.Random(seed), {"FMUL": "fp32", "LOP3": "alu", "MUFU.RCP": "xu", "HADD2": "fp16"}
    steps = [op(chance.choice([*pipes]), *chance.choices(range(8), k=3)) for _ in range(300)]
    now, ready, free = -1, {}, {}
    for step in steps:
        pipe = pipes[step.opcode]
        now = max(now + 1, free.get(pipe, 0), *(ready.get(register, 0) for register in step.sources))
        ready[step.destinations[0]], free[pipe] = now + TYPICAL[f"{pipe}.latency"], now + TYPICAL[f"{pipe}.interval"]
    assert cycles(one_warp(*steps)) == now + 2  # EXIT, and its own cycle


def test_a_barrier_waits_for_the_slowest_warp_of_each_phase():
    chain, barrier = [op("DFMA", 2, 2)] * 21, op("BAR.SYNC")
    found = counts(profile_of([[numbered([*chain, barrier]), numbered([barrier, *chain])]]))
    assert (found["fp64.latency"], found["barrier"]) == (40, 1)


def test_the_longest_warp_need_not_be_the_first():
    assert counts(profile_of([[numbered([]), numbered([op("DFMA", 2, 2)] * 11)]]))["fp64.latency"] == 10


def test_warps_that_differ_only_in_order_are_both_kept():
    slow, barrier = [Step(16, "DFMA", destinations=(2,), sources=(2,))] * 11, Step(32, "BAR.SYNC")
    warps = [[*slow, barrier, Step(48, "EXIT")], [barrier, *slow, Step(48, "EXIT")]]
    assert counts(profile_of([warps]))["fp64.latency"] == 20


def test_a_wait_for_copies_leaves_the_latest_groups_in_flight(tmp_path):
    def waits(pending):
        copy = f"ffffffff 0 LDGSTS.E 2 R2 R4 4 1 {HEAP:#x} 4 0"
        trip = [f"0000 {copy}", "0010 ffffffff 0 LDGDEPBAR 0 0 0", f"0020 ffffffff 0 DEPBAR.LE 0 0 {pending}"]
        text = text_of(*trip * 12, "0030 ffffffff 0 EXIT 0 0 0")
        return counts(jm.profile(save(tmp_path, text, f"{pending}/kernel-1.traceg")))["memory"]

    assert [waits(0), waits(1), waits(2)] == [12, 6, 4]


def test_a_warp_too_long_to_analyse_whole_is_scaled_from_windows(tmp_path):
    text = text_of(*["0000 ffffffff 1 R2 DFMA 1 R2 0 0"] * 400_000, "0010 ffffffff 0 EXIT 0 0 0")
    assert counts(jm.profile(save(tmp_path, text)))["fp64.latency"] == pytest.approx(400_000, rel=1e-3)
