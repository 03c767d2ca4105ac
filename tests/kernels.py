"""Small kernels written instruction by instruction, and their profiles."""

import random
import tempfile
from pathlib import Path

from trace_text import EXIT, FULL, HEAP, SHARED_BASE, Kernel, Step, save

import jaxmodel as jm


def numbered(steps):
    """Straight-line code: each step gets the next PC."""
    return [
        Step(16 * i, s.opcode, s.mask, s.destinations, s.sources, s.addresses) for i, s in enumerate([*steps, EXIT])
    ]


def op(opcode, destination=None, *sources):
    return Step(0, opcode, FULL, () if destination is None else (destination,), sources)


def access(opcode, addresses, destination=None, *sources):
    addresses = tuple(addresses)
    return Step(0, opcode, (1 << len(addresses)) - 1, () if destination is None else (destination,), sources, addresses)


def strided(start, stride=4, lanes=32):
    return range(start, start + stride * lanes, stride) if stride else [start] * lanes


def profile_of(*kernels, registers=16, shared=0):
    """Each kernel is a list of blocks, each a list of warps, each a list of steps."""
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for index, blocks in enumerate(kernels):
            text = Kernel((len(blocks), 1, 1), blocks).grouped()
            text = text.replace("-nregs = 16", f"-nregs = {registers}").replace("-shmem = 0", f"-shmem = {shared}")
            paths.append(save(Path(folder), text, f"{index}/kernel-1.traceg"))
        return jm.profile(paths)


def one_warp(*steps):
    return profile_of([[numbered(steps)]])


def random_blocks(seed):
    """Unequal blocks of a loop that mixes every pipe, barriers and every kind of memory access."""
    chance = random.Random(seed)
    arithmetic = ["FFMA", "IMAD", "IADD3", "HFMA2", "DFMA", "MUFU.RCP", "HMMA.16816.F32", "ISETP.GE.AND", "BAR.SYNC"]
    memory = ["LDG.E", "LDG.E", "STG.E", "LDS", "STS", "LDL", "STL", "RED.E.ADD.STRONG.GPU", "LDG.E.STRONG.GPU"]
    menu = chance.sample(arithmetic + memory, chance.randint(1, 6))
    body = [(chance.choice(menu), chance.randrange(6), chance.randrange(6)) for _ in range(chance.randint(1, 10))]
    span, stride = 1 << chance.randint(9, 24), chance.choice([0, 4, 4, 8, 128])

    def step(pc, opcode, target, source):
        target = () if opcode.startswith(("ST", "RED", "BAR", "ISETP")) else (target,)
        if opcode not in memory:
            return Step(pc, opcode, FULL, target, (source,))
        base = {"LDS": SHARED_BASE, "STS": SHARED_BASE, "LDL": 0xFFF000, "STL": 0xFFF000}.get(opcode)
        start = HEAP + chance.randrange(0, span, 128) if base is None else base + 4 * chance.randrange(16)
        return Step(pc, opcode, FULL, target, (source,), tuple(strided(start, 0 if opcode[2] == "L" else stride)))

    def warp(trips):
        return [*(step(16 * i, *parts) for _ in range(trips) for i, parts in enumerate(body)), EXIT]

    warps, longest = chance.choice([1, 2, 5, 8]), chance.choice([1, 1, 6])
    return [
        [warp(trips) for _ in range(warps)] for trips in chance.choices(range(1, longest + 1), k=chance.randint(1, 40))
    ]
