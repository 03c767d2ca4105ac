"""Synthetic Accel-Sim traces, as large as a benchmark needs. Each function fills a folder and returns it.

python bench/generate.py many_instructions /tmp/large 1000000000
"""

import lzma
import random
import re
import sys
from functools import lru_cache
from itertools import accumulate, islice, zip_longest
from pathlib import Path

HEAP = 0x7F1200000000
HEADER = """-kernel name = {name}
-kernel id = {id}
-grid dim = ({blocks},1,1)
-block dim = ({threads},1,1)
-shmem = {shared}
-nregs = 32
-binary version = 90
-cuda stream id = 0
-shmem base_addr = 0x00007f3000000000
-local mem base_addr = 0x00007f2fa5000000
-nvbit version = generated
-accelsim tracer version = 5
-enable lineinfo = 0

"""
EXIT = "ff00 ffffffff 0 EXIT 0 0 0 \n"


def header(name, blocks, warps, shared=0, id=1):
    return HEADER.format(name=name, id=id, blocks=blocks, threads=32 * warps, shared=shared)


def load(pc, register, address, width=4):
    """A coalesced load. `address` may be "%#x", to fill in later."""
    return f"{pc:04x} ffffffff 1 R{register} LDG.E{'.128' * (width == 16)} 1 R2 {width} 1 {address} {width} 0 \n"


def arithmetic(pc, count, mask=0xFFFFFFFF):
    return "".join(
        f"{pc + 16 * i:04x} {mask:08x} 1 R{8 + i % 4} FFMA 3 R4 R5 R{8 + i % 4} 0 0 \n" for i in range(count)
    )


def warp_text(number, body):
    return f"warp = {number}\ninsts = {body.count(chr(10))}\n{body}\n"


def block_text(number, bodies):
    warps = "".join(warp_text(*pair) for pair in enumerate(bodies))
    return f"#BEGIN_TB\n\nthread block = {number},0,0\n\n{warps}#END_TB\n\n"


def write(folder, kernels, suffix="traceg"):
    """Each kernel is an iterable of pieces of text, and becomes one xz file."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    names = []
    for number, pieces in enumerate(kernels, 1):
        names.append(f"kernel-{number}.{suffix}.xz")
        with lzma.open(folder / names[-1], "wt", preset=1) as file:
            file.writelines(pieces)
    return listed(folder, names, suffix)


def listed(folder, names, suffix="traceg"):
    (folder / ("kernelslist.g" if suffix == "traceg" else "kernelslist")).write_text("\n".join(names) + "\n")
    return folder


def many_instructions(folder, instructions=10**9):
    """About so many warp instructions. Each warp streams data of its own, then loops over a table that all share.

    The loop is compressed once and written again and again, as xz allows, so that a billion takes a minute or two.
    """
    own, rounds, warps = 64, 1000, 8
    first = "".join(load(0, 4, "%#x") + arithmetic(16, 1) for _ in range(own))
    shared = "0110 ffffffff 1 R5 LDS 1 R3 4 1 0x7f3000000400 4 0 \n"
    loop = "".join(load(0x100, 4, hex(HEAP + 128 * i)) + shared + arithmetic(0x120, 14) for i in range(rounds)) + EXIT
    length, packed = first.count("\n") + loop.count("\n"), lzma.compress(loop.encode(), preset=1)
    blocks = max(round(instructions / length / warps), 1)
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    with open(folder / "kernel-1.traceg.xz", "wb") as file:
        text = header("many_instructions", blocks, warps, shared=1024)
        for number in range(blocks * warps):
            if number % warps == 0:
                text += "#END_TB\n" * (number > 0) + f"#BEGIN_TB\nthread block = {number // warps},0,0\n"
            start = HEAP + (1 << 20) + number * own * 128
            text += f"warp = {number % warps}\ninsts = {length}\n" + first % tuple(range(start, start + own * 128, 128))
            file.write(lzma.compress(text.encode(), preset=0) + packed)
            text = ""
        file.write(lzma.compress(b"#END_TB\n"))
    return listed(folder, ["kernel-1.traceg.xz"])


def huge_footprint(folder, footprint=4 << 30):
    """Reads `footprint` bytes, each once, 512 to an instruction."""
    loads, warps = 32, 8
    body = "".join(load(16 * i, 4 + 4 * (i % 4), "%#x", 16) for i in range(loads)) + arithmetic(0x400, 4) + EXIT
    template, size = block_text("%d", [body] * warps), loads * warps * 512
    blocks = max(footprint // size, 1)
    texts = (template % (b, *range(HEAP + b * size, HEAP + (b + 1) * size, 512)) for b in range(blocks))
    return write(folder, [_after(header("huge_footprint", blocks, warps), texts)])


def one_long_warp(folder, instructions=10**7):
    """One warp, whose loop walks 8 MiB again and again."""
    body, rounds = load(0, 4, "%#x") + arithmetic(16, 9), max(instructions // 10, 1)
    start = header("one_long_warp", 1, 1) + f"#BEGIN_TB\nthread block = 0,0,0\nwarp = 0\ninsts = {10 * rounds + 1}\n"
    texts = (body % (HEAP + 128 * (i % 65536)) for i in range(rounds))
    return write(folder, [_after(start, texts, EXIT + "#END_TB\n")])


def different_paths(folder, warps=20_000, seed=0):
    """Every warp takes 40 branches at random, under masks of its own, so that no two have the same path."""
    chance = random.Random(seed)
    arms = [load(0x200 * i, 4, "%#x") + arithmetic(0x200 * i + 16, 2 + i % 9) for i in range(32)]

    def body():
        mask = f" {chance.getrandbits(32) | 1:08x} "
        taken = "".join(arm % (HEAP + 128 * chance.getrandbits(18)) for arm in chance.choices(arms, k=40))
        return re.sub(r" ffffffff (?=1 R\d+ FFMA)", mask, taken) + EXIT

    blocks = max(warps // 4, 1)
    texts = (block_text(number, [body() for _ in range(4)]) for number in range(blocks))
    return write(folder, [_after(header("different_paths", blocks, 4), texts)])


def many_launches(folder, launches=10_000, distinct=False, seed=0):
    """Small launches of 50 kernels, with 1 to 8 blocks each, on addresses that differ, as a PyTorch run leaves them.

    If `distinct`, each has a constant of its own in its code, so that no two share a profile.
    """
    chance = random.Random(seed)

    def kernel(number):
        kind, blocks, start = chance.randrange(50), chance.randint(1, 8), HEAP + 512 * chance.getrandbits(16)
        store = "fe00 ffffffff 0 STG.E 2 R2 R8 4 1 %#x 4 0 \n"
        body = load(0, 4, "%#x") + load(16, 5, "%#x") + arithmetic(32, 10 + 2 * kind) + store + EXIT
        body = f"ff10 ffffffff 1 R2 MOV 0 0 {number} \n" * distinct + body
        yield header(f"elementwise_{kind}", blocks, 4, id=number)
        for block in range(blocks):
            firsts = (start + 128 * (4 * block + warp) for warp in range(4))
            yield block_text(block, [body % (first, first + (1 << 26), first + (1 << 27)) for first in firsts])

    return write(folder, map(kernel, range(1, launches + 1)))


def raw_twin(folder, grouped, resident=264):
    """A grouped xz trace (version 3 to 5) as the tracer first wrote it: the warps of `resident` blocks take turns."""

    def texts():
        blocks = _blocks(grouped)
        yield next(blocks)
        while wave := list(islice(blocks, resident)):
            warps = [warp for block in wave for warp in _raw_warps(block)]
            yield from ("".join(turn) for turn in zip_longest(*warps, fillvalue=""))

    return write(folder, [texts()], "trace")


def listed_twin(folder, grouped):
    """A grouped xz trace (version 3 to 5) with every lane's address written out, as without address compression."""
    access = re.compile(r"(?m)^(\w+ (\w+) .* )([12]) (0x\w+) (.*)$")

    @lru_cache(maxsize=1 << 16)
    def spelt_out(line):
        head, mask, mode, base, tail = access.fullmatch(line).groups()
        lanes, tail = int(mask, 16).bit_count(), tail.split()
        used = 1 if mode == "1" else max(lanes - 1, 0)
        deltas = tail[:1] * (lanes - 1) if mode == "1" else tail[:used]
        addresses = tuple(accumulate(map(int, deltas), initial=int(base, 16)))[:lanes]
        return f"{head}0 {'0x%016x ' * lanes % addresses}{' '.join(tail[used:])} "

    return write(folder, [(access.sub(lambda match: spelt_out(match[0]), block) for block in _blocks(grouped))])


def _after(start, texts, end=""):
    yield start
    yield from texts
    yield end


def _blocks(grouped):
    """The text of the header, then of each block."""
    with lzma.open(grouped, "rt") as file:
        lines = []
        for line in file:
            if line.startswith("#BEGIN_TB"):
                yield "".join(lines)
                lines = []
            lines.append(line)
        yield "".join(lines)


def _raw_warps(block):
    start, *warps = block.removesuffix("\n").split("warp = ")
    place = " ".join(re.findall(r"\d+", start))
    for warp in warps:
        number, _, *lines = filter(None, warp.replace("#END_TB", "").split("\n"))
        lines = [f"{place} {number} {line}\n" for line in lines]
        yield [line * (1 + (" LDGSTS" in line)) for line in lines]


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print(globals()[name](*(int(argument) if argument.isdigit() else argument for argument in arguments)))
