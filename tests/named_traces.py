"""Tiny traces under chosen names, for tests of what people read."""


def write_trace(folder, name="k", launch=1, loads=4, blocks=4, opcode="FADD"):
    """Each one-warp block loads `loads` lines of its own and adds them."""
    lines = [
        f"-kernel name = {name}",
        f"-kernel id = {launch}",
        f"-grid dim = ({blocks},1,1)",
        "-block dim = (32,1,1)",
        "-shmem = 0",
        "-nregs = 16",
        "-binary version = 80",
        "-accelsim tracer version = 3",
        "#traces format",
    ]
    for block in range(blocks):
        lines += ["#BEGIN_TB", f"thread block = {block},0,0", "warp = 0", f"insts = {2 * loads + 1}"]
        for load in range(loads):
            lines.append(f"0000 ffffffff 1 R2 LDG.E 1 R2 4 1 {0x7F0000000000 + 128 * (block * loads + load):#x} 4 ")
            lines.append(f"0010 ffffffff 1 R3 {opcode} 2 R2 R3 0 ")
        lines += ["0020 ffffffff 0 EXIT 0 0 ", "#END_TB"]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"kernel-{launch}.traceg"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
