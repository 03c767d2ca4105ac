"""Small Accel-Sim traces written the slow, plain way, and chunks read back step by step."""

import random
import struct
from dataclasses import dataclass, replace
from itertools import pairwise

import zstandard

import jaxmodel as jm

FULL = 0xFFFFFFFF
SHARED_BASE, LOCAL_BASE, HEAP = 0x7F3000000000, 0x7F2FA5000000, 0x7F1200000000


@dataclass(frozen=True)
class Step:
    pc: int
    opcode: str
    mask: int = FULL
    destinations: tuple = ()
    sources: tuple = ()
    addresses: tuple | None = None  # of the active lanes


EXIT = Step(0xFF0, "EXIT")


def header(grid=(1, 1, 1), threads=32, version=5, lineinfo=False, name="kernel", id=1):
    return (
        f"-kernel name = {name}\n-kernel id = {id}\n-grid dim = ({grid[0]},{grid[1]},{grid[2]})\n"
        f"-block dim = ({threads},1,1)\n-shmem = 0\n-nregs = 16\n-binary version = 90\n-cuda stream id = 0\n"
        f"-shmem base_addr = {SHARED_BASE:#018x}\n-local mem base_addr = {LOCAL_BASE:#018x}\n"
        f"-accelsim tracer version = {version}\n-enable lineinfo = {int(lineinfo)}\n\n#traces format = PC mask\n\n"
    )


def one_warp(*lines, **options):
    """A grouped trace of these lines of text."""
    body = "".join(f"{line} \n" for line in lines)
    return f"{header(**options)}#BEGIN_TB\nthread block = 0,0,0\nwarp = 0\ninsts = {len(lines)}\n{body}#END_TB\n"


def line(step, version=5, lineinfo=False, listed=False):
    fields = [step.pc // 16 + 1] * lineinfo + [f"{step.pc:04x}", f"{step.mask:08x}", len(step.destinations)]
    fields += [*(f"R{r}" for r in step.destinations), step.opcode, len(step.sources), *(f"R{r}" for r in step.sources)]
    if step.addresses is None:
        fields.append(0)
    else:
        deltas = [b - a for a, b in pairwise(step.addresses)]
        if not step.addresses and not listed:
            fields += [4, 1, "0x0", 0]
        elif not listed and len(set(deltas)) == 1 and "0" not in f"{step.mask:b}".strip("0"):
            fields += [4, 1, hex(step.addresses[0]), deltas[0]]
        elif listed or version < 3:
            fields += [4, 0, *(f"{address:#018x}" for address in step.addresses)]
        else:
            fields += [4, 2, hex(step.addresses[0]), *deltas]
    fields += {5: [0], 6: [0, 0, "NoVal" if step.pc % 32 else f"Val 1 {step.mask:08x}"]}.get(version, [])
    return " ".join(map(str, fields)) + " \n"


@dataclass(frozen=True)
class Kernel:
    grid: tuple
    blocks: list  # of lists of warps, each a list of steps
    version: float = 5
    lineinfo: bool = False
    listed: bool = False

    def header(self):
        return header(self.grid, 32 * max(map(len, self.blocks)), self.version, self.lineinfo)

    def place(self, number):
        x, y, _ = self.grid
        return number % x, number // x % y, number // x // y

    def lines(self, warp, prefix=""):
        return [prefix + line(step, self.version, self.lineinfo, self.listed) for step in warp]

    def grouped(self, cluster=0):
        text = self.header()
        for number, block in enumerate(self.blocks):
            x, y, z = self.place(number)
            text += f"#BEGIN_TB\n\nthread block = {x},{y},{z}\n"
            if cluster:
                text += f"cluster id = {x // cluster},0,0\ncluster cta = {x % cluster},0,0\n"
                text += f"cluster rank = {x % cluster}\n"
            for index, warp in enumerate(block):
                prefix = f"{x} {y} {z} {index} " * (self.version < 3)
                text += f"\nwarp = {index}\ninsts = {len(warp)}\n" + "".join(self.lines(warp, prefix))
            text += "\n#END_TB\n\n"
        return text

    def raw(self, extra="", seed=0):
        """`extra` follows the block and warp on each line."""
        warps = []
        for number, block in enumerate(self.blocks):
            for index, warp in enumerate(block):
                doubled = [
                    copy for step in warp for copy in [_copy_target(step)] * (step.opcode == "LDGSTS.E") + [step]
                ]
                warps.append(self.lines(doubled, "{} {} {} {} {}".format(*self.place(number), index, extra)))
        turns = [iterator for warp in warps for iterator in [iter(warp)] * len(warp)]
        random.Random(seed).shuffle(turns)
        return self.header() + "".join(map(next, turns))

    def tracez(self, dictionary=b"", frame=3, cluster=1):
        zstd = zstandard.ZstdCompressor(dict_data=zstandard.ZstdCompressionDict(dictionary) if dictionary else None)
        data = self.header().encode() + b"\0" + struct.pack("<II", len(dictionary), frame) + dictionary
        index = struct.pack("<I", len(self.blocks))
        for number, block in enumerate(self.blocks):
            index += struct.pack("<11I", *self.place(number), *[0] * 6, number % cluster, len(block))
            for warp in block:
                parts = [self.lines(warp[start : start + frame]) for start in range(0, len(warp), frame)]
                index += struct.pack(f"<IIQ{len(parts)}I", len(warp), len(parts), len(data), *map(len, parts))
                data += struct.pack("<II", len(warp), len(parts))
                for part in parts:
                    packed = zstd.compress("".join(part).removesuffix("\n").encode())
                    data += struct.pack("<I", len(packed)) + packed
        return data + index + struct.pack("<Q", len(data))

    def steps(self):
        return [(b, w, step) for b, block in enumerate(self.blocks) for w, warp in enumerate(block) for step in warp]


def _copy_target(step):
    return replace(step, addresses=tuple(SHARED_BASE + 4 * lane for lane in range(step.mask.bit_count())))


def random_kernel(seed, **options):
    chance = random.Random(seed)

    def step():
        number = chance.randrange(12)
        mask = chance.choice([FULL, FULL, 0, 1 << chance.randrange(32), 0x00FFFF00, chance.getrandbits(32)])
        opcode = ("FFMA", "LDG.E", "STS", "LDGSTS.E", "HMMA.16816.F32", "STL")[number % 6]
        base, stride = chance.choice([0, HEAP + 4 * chance.getrandbits(20)]), chance.choice([0, 4, 128, None])
        if opcode in ("FFMA", "HMMA.16816.F32"):
            return Step(16 * number, opcode, mask, (number,), (1, 254))
        lanes = range(mask.bit_count())
        addresses = (base + (chance.getrandbits(34) if stride is None else stride * lane) for lane in lanes)
        return Step(16 * number, opcode, mask, (), (number,), tuple(addresses))

    grid, warps = (chance.randint(1, 3), chance.randint(1, 2), chance.randint(1, 2)), chance.randint(1, 3)
    count = grid[0] * grid[1] * grid[2]
    blocks = [[[*(step() for _ in range(chance.randrange(9))), EXIT] for _ in range(warps)] for _ in range(count)]
    return Kernel(grid, blocks, **options)


def save(folder, content, name="kernel-1.traceg"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def chunks(paths, **options):
    return [chunk for trace in jm.open_traces(paths, **options) for chunk in trace.chunks()]


def steps(paths, **options):
    """(block, warp, Step) for everything that was executed."""
    found = []
    for chunk in chunks(paths, **options):
        code, patterns, addresses = chunk.code.to_pylist(), chunk.patterns.to_pylist(), {}
        for row in chunk.addresses.to_pylist():
            mask, offsets = patterns[row["pattern"]].values()
            assert mask and not any(offset for lane, offset in enumerate(offsets) if not mask >> lane & 1)
            touched = [row["base"] + offset for lane, offset in enumerate(offsets) if mask >> lane & 1]
            addresses.setdefault(row["step"], []).extend(touched)
        owners = [(row["block"], row["warp"]) for row in chunk.warps.to_pylist() for _ in range(row["steps"])]
        for index, (owner, step) in enumerate(zip(owners, chunk.steps.to_pylist(), strict=True)):
            row = code[step["code"]]
            touched = tuple(addresses.get(index, ())) if row["width"] else None
            registers = tuple(row["destinations"]), tuple(row["sources"])
            found.append((*owner, Step(row["pc"], row["opcode"], step["mask"], *registers, touched)))
    return found
