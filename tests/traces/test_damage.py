"""Damaged input never passes for whole, and never gives anything but one clear line."""

import gzip
import lzma
import random

import pytest
from trace_text import EXIT, Kernel, Step, chunks, header, one_warp, random_kernel, save, steps

import jaxmodel as jm
from jaxmodel.traces import limits

LOAD = Step(16, "LDG.E", 0b101, (1,), (2,), (4096, 8192))
SMALL = Kernel(
    (2, 1, 1), [[[LOAD, EXIT], [Step(48, "NOP"), Step(0, "EXIT", 0xFFFF), Step(32, "EXIT", 0xFFFF0000)]]] * 2
)
FORMS = {
    "grouped": lambda kernel: kernel.grouped().encode().rstrip(),
    "raw": lambda kernel: kernel.raw().encode(),
    "tracez": lambda kernel: kernel.tracez(),
    "xz": lambda kernel: lzma.compress(kernel.grouped().encode(), preset=0),
    "gzip": lambda kernel: gzip.compress(kernel.raw().encode(), mtime=0),
}


def refusal(path, **options):
    with pytest.raises(jm.InputError) as caught:
        chunks(path, **options)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 400
    return str(caught.value)


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_anywhere_is_refused(tmp_path, form):
    data = FORMS[form](SMALL)
    whole = len(data) - len(" 0 \n") * (form == "raw")  # nothing is lost with the last EXIT's immediate
    for size in range(whole):
        assert "kernel-1.traceg" in refusal(save(tmp_path, data[:size]))


@pytest.mark.parametrize("form", ["grouped", "raw", "xz", "gzip"])
def test_partial_gives_only_whole_blocks(tmp_path, tiny_buffers, form):
    kernel = Kernel((40, 1, 1), [[[Step(16, "LDG.E", 1, (), (), (block**9,)), EXIT]] for block in range(40)])
    data, counts = FORMS[form](kernel), set()
    for size in range(len(data) * 3 // 4, len(data), len(data) // 37):
        found = steps(save(tmp_path, data[:size]), partial=True)
        blocks = {block for block, *_ in found}
        assert found == [step for step in kernel.steps() if step[0] in blocks]
        counts.add(len(blocks))
    assert len(counts) > 3
    assert jm.open_traces(tmp_path, partial=True)[0].sampled


def test_missing_last_blocks_need_partial(tmp_path):
    file = save(tmp_path, SMALL.grouped().replace("(2,1,1)", "(9,1,1)"))
    assert "after 2 of its 9 blocks" in refusal(file) and "--partial" in refusal(file)
    assert steps(file, partial=True) == SMALL.steps()
    assert "no whole block" in refusal(save(tmp_path, header()), partial=True)


@pytest.mark.parametrize("missing", [0, 1])
def test_missing_middle_blocks_need_partial(tmp_path, missing):
    head, *blocks = Kernel((3, 1, 1), [[[LOAD, EXIT]]] * 3).grouped().split("#BEGIN_TB")
    file = save(tmp_path, "#BEGIN_TB".join([head, *blocks[:missing], *blocks[missing + 1 :]]))
    assert "only 2 of its 3 blocks" in refusal(file)
    (kernel,) = jm.profile(file, partial=True).kernels
    assert (kernel.warp_instructions, kernel.sampled) == (6, pytest.approx(2 / 3))


@pytest.mark.parametrize("form", ["grouped", "raw", "tracez"])
def test_a_thread_runs_nothing_after_its_exit(tmp_path, tiny_buffers, form):
    low, high = Step(32, "EXIT", 0xFFFF), Step(48, "EXIT", 0xFFFF0000)
    between = [Step(64, "NOP", 0x10000)] * 40  # the check lasts from one buffer to the next
    sound = [LOAD, Step(0, "EXIT", 0), low, *between, high]
    for wrong in (sound * 2, [low, *between, LOAD, high], [EXIT, Step(64, "NOP", 0)], [low, *between, EXIT]):
        kernel = Kernel((2, 1, 1), [[sound, sound], [sound, wrong]])
        assert "warp 1 of block 1 has instructions after its EXIT" in refusal(save(tmp_path, FORMS[form](kernel)))
    kernel = Kernel((2, 1, 1), [[sound, sound]] * 2)
    assert steps(save(tmp_path, FORMS[form](kernel))) == kernel.steps()


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("0x1000 4096 0", "0x1000", 22, "too few fields"),
        ("0x1000", "0x10g0", 22, "no number"),
        (" 2 0x1000 4096", " 7 0x1000 4096", 22, "address mode"),
        ("0x1000 4096", "4096", 22, "addresses are missing"),
        ("00000005", "0000000z", 22, "no instruction"),
        ("1 R1", "1 X1", 22, "no register"),
        ("insts = 2", "insts = 3", 25, "do not add up"),
        ("insts = 2", "insts = 1", 25, "do not add up"),
        ("insts = 2", "insts = 99999999999", 21, "limits"),
        ("warp = 1", "warp = 0", 25, "repeated"),
        ("warp = 1", "warp = 2", 25, "no such warp"),
        ("block = 1,0,0", "block = 0,0,0", 35, "repeated"),
        ("block = 1,0,0", "block = 0,1,0", 35, "outside the grid"),
        ("#END_TB", "", 33, "out of place"),
    ],
)
def test_a_garbled_line_is_named(tmp_path, old, new, line, cause):
    message = refusal(save(tmp_path, SMALL.grouped().replace(old, new, 1)))
    assert f"kernel-1.traceg:{line}: " in message and cause in message


def test_limits(tmp_path, monkeypatch):
    assert "grid" in refusal(save(tmp_path, header(grid=(2**31, 1, 1))))
    assert "grid" in refusal(save(tmp_path, header(grid=(0, 1, 1))))
    assert "threads" in refusal(save(tmp_path, header(threads=4096)))
    endless = gzip.compress(b"0" * (1 << 24), 1) * 200
    for start in ("-kernel name = ", SMALL.grouped(), SMALL.raw()):
        assert "long, which is the limit" in refusal(save(tmp_path, gzip.compress(start.encode()) + endless))
    assert "limit" in refusal(save(tmp_path, one_warp("0000 00000001 0 UBLKCP 0 65536 0x0 0 0 0 4 0x0 999999 0 0")))
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1000)
    assert "limit" in refusal(save(tmp_path, Kernel((1, 1, 1), [[[LOAD] * 99 + [EXIT]]]).grouped()))


def mutate(data, chance):
    start = chance.randrange(len(data))
    junk = chance.choice(
        [b"", b" ", b"\n", b"\0", b"-1", b"9" * 25, b"0x", b"\xff", b"[" * 50, b"2147483648", b"'", chance.randbytes(2)]
    )
    other = chance.randrange(len(data))
    junk = data[other : other + 40] if chance.random() < 0.15 else junk
    return data[:start] + junk + data[start + chance.choice([0, 1, len(junk), len(junk), 30]) :]


def seeds(folder):
    """For each parser: a file to damage, what to open, and the options."""
    kernel = random_kernel(3, version=6)
    copy = "0010 00000001 0 UTMALDG.2D 0 16 0x400 1 0x3 64 0 {} 0 0 NoVal"
    copies = one_warp(copy.format("4 0x1000 4 16 16 64"), copy.format("3 2 0x10 0x20"), version=6)
    contents = {name: form(kernel) for name, form in FORMS.items()} | {"tma": copies}
    found = {name: (file := save(folder, content, name), file, {}) for name, content in contents.items()}
    listed = save(folder, "MemcpyHtoD,0x100,64\ngrouped.traceg\n", "kernelslist.g")
    save(folder, SMALL.grouped(), "grouped.traceg")
    found["list"] = (listed, listed, {})
    tasks = "title\n[['iALU', 9], ['GLOB_MEM_ACCESS', 'LOAD', 0], ['THREAD_SYNC'], ['fALU', 9, 1]]"
    found["tasks"] = (file := save(folder, tasks, "tasks"), file, {"grid": 2, "block": 64, "registers": 8})
    for name, text in {
        "app_config.py": "kernel_1 = {'grid_size': 2, 'block_size': 64, 'num_registers': 8}\napp_kernels_id = [1]\n",
        "sass_traces/kernel_1.sass": "4 LDG.E R1 R2\n5 IADD R1 R1\n4 STS R1 R2\n4 EXIT\n5 EXIT\n",
        "ptx_traces/kernel_1.ptx": "mov.u32\nld.global.u32 0\nadd.f32 1 0\nret\n",
        "memory_traces/kernel_1_block_1.mem": "\n=====\nLDG.E 0x100 0x104\n=====\nSTG.E.64 0x200",
    }.items():
        found[name.rpartition(".")[2]] = (save(folder / "app", text, name), folder / "app", {"ptx": "ptx" in name})
    stored = jm.convert(folder / "grouped", folder / "stored")
    return found | {
        name: (stored / f"{name}.parquet", stored, {}) for name in ("launches", "code", "steps", "patterns")
    }


@pytest.mark.parametrize(
    "parser", [*FORMS, "tma", "list", "tasks", "py", "sass", "ptx", "mem", "launches", "code", "steps", "patterns"]
)
@pytest.mark.slow
def test_fuzz(tmp_path, parser, rounds=120):
    file, target, options = seeds(tmp_path)[parser]
    assert chunks(target, **options)
    data, chance, refused = file.read_bytes(), random.Random(parser), 0
    for number in range(rounds):
        file.write_bytes(mutate(data, chance))
        try:
            for chunk in chunks(target, partial=number % 4 == 0, **options):
                assert sum(chunk.warps["steps"].to_pylist()) == len(chunk.steps)
                chunk.code.take(chunk.steps["code"]), chunk.patterns.take(chunk.addresses["pattern"])
        except jm.InputError as error:
            assert str(error).isprintable()
            refused += 1
    assert refused > rounds // 5
