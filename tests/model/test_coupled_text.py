"""Accel-Sim's text tells less of who waits for whom than the tracer does. Times are those of the profile's own path."""

import pytest
from trace_text import HEAP, header, save

import jaxmodel as jm
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS

FULL, EMPTY, ROUNDS = 0x400, 0x440, 60
EXIT = "0ff0 ffffffff 0 EXIT 0 0 0 0 NoVal"


def work(steps):
    return ["0100 ffffffff 1 R2 FFMA 1 R2 0 0 0 NoVal"] * steps


def at(opcode, address):
    return f"0200 00000001 0 {opcode} 0 8 1 {address:#x} 0 0 0 NoVal"


def path(tmp_path, warps, version=90):
    """How often each event lies on it."""
    text = header(threads=32 * len(warps), version=6).replace("binary version = 90", f"binary version = {version}")
    text += "#BEGIN_TB\nthread block = 0,0,0\n"
    for number, lines in enumerate(warps):
        text += f"warp = {number}\ninsts = {len(lines) + 1}\n" + "".join(f"{line} \n" for line in [*lines, EXIT])
    profile = jm.profile(save(tmp_path, text + "#END_TB\n"))
    assert not profile.kernels[0].unknown_opcodes
    return dict(zip(PATH_EVENTS, profile.arrays.paths.mean[0, 1].tolist(), strict=True))


@pytest.mark.parametrize("arrives_first", [False, True], ids=["the first wait passes", "the consumer opens"])
@pytest.mark.parametrize(("stages", "waits"), [(1, ROUNDS), (2, ROUNDS / 2), (4, 1)])
def test_the_depth_of_a_pipeline_is_inferred(tmp_path, stages, waits, arrives_first):
    producer = []
    consumer = [at("SYNCS.ARRIVE.TRANS64.A1T0", EMPTY + 8 * stage) for stage in range(stages * arrives_first)]
    for number in range(ROUNDS):
        full, empty = FULL + number % stages * 8, EMPTY + number % stages * 8
        copies = [
            f"0300 00000001 0 UTMALDG.2D 0 16 {full:x} 0 16 0 3 1 {HEAP + 256 * number + n:#x} 0 0 NoVal"
            for n in (0, 128)
        ]
        producer += [at("SYNCS.PHASECHK.TRANS64.TRYWAIT", empty), at("SYNCS.ARRIVE.TRANS64", full), *copies]
        polls = [at("SYNCS.PHASECHK.TRANS64.TRYWAIT", full)] * (1 + number % 3)
        consumer += [*polls, *work(100), at("SYNCS.ARRIVE.TRANS64.A1T0", empty)]
    assert path(tmp_path, [producer, consumer])["bulk"] == waits


def test_named_barriers_join_only_their_groups(tmp_path):
    def group(number):
        phases = [
            [*work(100 if (n + number) % 2 else 2), f"0400 ffffffff 0 BAR.SYNC 0 0 {number + 1} 64 NoVal"]
            for n in range(20)
        ]
        return [[line for phase in phases for line in phase]] * 2

    assert path(tmp_path, group(0) + group(1))["fp32.latency"] == pytest.approx(10 * 102, rel=0.03)


@pytest.mark.parametrize("columns", [16, 64, 128, 256, None])
def test_tcgen05_takes_what_a_b200_measures(tmp_path, columns):
    values = f"Val 1 4000 1 {8 << 24 | columns // 8 << 17 | 0x490:x}" if columns else "NoVal"
    products = [f"0500 00000001 0 UTCHMMA 2 UR4 UR5 0 0 0 {values}"] * 1000
    warps = [[*products, at("UTCBAR", FULL)], [at("SYNCS.PHASECHK.TRANS64.TRYWAIT", FULL), *work(1000)]]
    path(tmp_path, warps, version=100)
    found, columns = jm.predict(tmp_path, "b200"), columns or 256
    running = found.cycles[0] - found.cycle_stack["launch"][0]
    assert running == pytest.approx(1000 * max(39, 32 + columns / 4, columns / 2) + 4000, rel=0.02)
