import random

import pytest
from kernels import access, numbered, one_warp, profile_of, strided
from trace_text import HEAP, SHARED_BASE, Step

from jaxmodel.profiles.isa.opcodes import Access


def demand(*steps):
    return type(found := one_warp(*steps).arrays.demand)(*(leaf[0] for leaf in found))


@pytest.mark.parametrize(
    ("opcode", "offset", "stride", "lines", "sectors", "wavefronts"),
    [
        ("LDG.E", 0, 4, 1, 4, 1),
        ("LDG.E", 4, 4, 2, 5, 1),
        ("LDG.E", 0, 0, 1, 1, 1),
        ("LDG.E", 0, 8, 2, 8, 2),
        ("LDG.E", 0, 128, 32, 32, 32),
        ("LDG.E.64", 0, 8, 2, 8, 2),
        ("LDG.E.128", 0, 16, 4, 16, 4),
        ("LDG.E.U8", 0, 1, 1, 1, 1),
    ],
)
def test_global_requests(opcode, offset, stride, lines, sectors, wavefronts):
    found = demand(access(opcode, strided(HEAP + offset, stride), 4, 2))
    assert (found.requests[0], found.lines[0], found.sectors[0], found.wavefronts) == (1, lines, sectors, wavefronts)


@pytest.mark.parametrize(
    ("opcode", "stride", "by_banks"),
    [
        ("LDS", 4, [2, 1, 1]),
        ("LDS", 0, [2, 1, 1]),
        ("LDS", 8, [4, 2, 1]),
        ("LDS", 128, [32, 32, 16]),
        ("LDS", 132, [2, 1, 1]),
        ("LDS.128", 16, [8, 4, 2]),
        ("LDS.128", 0, [4, 2, 1]),
        ("ATOMS.ADD", 0, [32, 32, 32]),
    ],
)
def test_bank_conflicts(opcode, stride, by_banks):
    assert demand(access(opcode, strided(SHARED_BASE, stride), 4, 2)).shared_wavefronts.tolist() == by_banks


def test_random_lanes_against_sets():
    chance, steps = random.Random(1), []
    for _ in range(200):
        mask = chance.getrandbits(32) | 1
        lanes = [HEAP + 4 * chance.randrange(1 << chance.randint(2, 14)) for _ in range(mask.bit_count())]
        steps.append(Step(0, "STG.E", mask, (), (2, 4), tuple(lanes)))
    found = demand(*steps)
    assert found.sectors[Access.STORE] == sum(len({a // 32 for a in step.addresses}) for step in steps)
    assert found.lines[Access.STORE] == sum(len({a // 128 for a in step.addresses}) for step in steps)


def test_local_words_interleave_by_thread_and_warps_do_not_share_them():
    warp = numbered([access("STL.64", strided(0xFFFB00, 0), None, 1, 4)])
    arrays = profile_of([[warp, warp]]).arrays
    assert arrays.demand.sectors[0, Access.LOCAL_STORE] == 2 * 8
    assert arrays.reuse.footprint[0, 0] == 2 * 256


def test_atomics_on_one_word_take_turns():
    atomics = one_warp(access("RED.E.ADD.STRONG.GPU", strided(HEAP, 0), None, 2, 4)).arrays.atomics
    assert atomics.hottest_granule.sum() == 32


def test_accesses_with_no_lane_one_lane_and_address_zero():
    found = demand(Step(0, "LDG.E", 0, (4,), (2,), ()), access("LDG.E", [0], 4, 2), access("LDG.E", [HEAP], 4, 2))
    assert (found.requests[Access.LOAD], found.sectors[Access.LOAD], found.instructions) == (2, 2, 4)
