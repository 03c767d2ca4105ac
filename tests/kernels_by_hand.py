"""Kernels small enough to work out on paper."""

from trace_text import FULL, HEAP, Step, header, line, save


def load(address, stride=4, to=2, opcode="LDG.E", pc=0x100):
    return Step(pc, opcode, FULL, (to,), (8,), tuple(HEAP + address + stride * lane for lane in range(32)))


def store(address, stride=4, opcode="STG.E", pc=0x200):
    return Step(pc, opcode, FULL, (), (8, 3), tuple(HEAP + address + stride * lane for lane in range(32)))


def compute(to=3, sources=(2,), opcode="FADD", pc=0x300):
    return Step(pc, opcode, FULL, (to,), tuple(sources))


def read_lines(lines, opcode="LDG.E"):
    """Load these 128-byte lines, each after the one before has arrived."""
    return [step for number in lines for step in (load(128 * number, opcode=opcode), compute())]


def write_kernel(folder, program, blocks=1, warps=1, id=1, **options):
    """`program` lists every warp's steps, or makes them from (block, warp)."""
    text = [header((blocks, 1, 1), 32 * warps, id=id, **options)]
    for block in range(blocks):
        text.append(f"#BEGIN_TB\nthread block = {block},0,0\n")
        for warp in range(warps):
            steps = program(block, warp) if callable(program) else program
            text.append(f"warp = {warp}\ninsts = {len(steps)}\n")
            text += [line(step, lineinfo=options.get("lineinfo", False)) for step in steps]
        text.append("#END_TB\n")
    return save(folder, "".join(text), f"kernel-{id}.traceg")
