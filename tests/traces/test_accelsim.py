import csv
import gzip
import lzma
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trace_text import (
    EXIT,
    HEAP,
    LOCAL_BASE,
    SHARED_BASE,
    Kernel,
    Step,
    chunks,
    header,
    one_warp,
    random_kernel,
    save,
    steps,
)

import jaxmodel as jm
from jaxmodel.reports.caveats import caveats
from jaxmodel.traces import address_batches, opcodes
from jaxmodel.traces.schema import ADDRESSES, CODE, PATTERNS, PREDICATE, STEPS, UNIFORM_REGISTER, WARPS, Space

kernels = st.builds(
    random_kernel,
    st.integers(0, 10**6),
    version=st.sampled_from([1.2, 3, 4, 5, 6]),
    lineinfo=st.booleans(),
    listed=st.booleans(),
)


def code_of(folder, *lines, **options):
    return chunks(save(folder, one_warp(*lines, **options)))[0].code.to_pylist()


@given(kernels)
def test_a_grouped_trace_reads_as_written(tmp_path, tiny_buffers, kernel):
    assert steps(save(tmp_path, kernel.grouped())) == kernel.steps()


@given(kernels, st.sampled_from(["", "131 63 ", "0 0 0 0 0 0 0 ", "1000 1000 1000 0 0 0 0 131 63 "]))
def test_a_raw_trace_gives_the_chunks_of_its_grouped_twin(tmp_path, tiny_buffers, kernel, extra):
    assert chunks(save(tmp_path, kernel.raw(extra), "raw")) == chunks(save(tmp_path, kernel.grouped()))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([b"", b"ffffffff 1 R1 FFMA 2 R1 R254 0 0 0 NoVal \n" * 4]))
def test_tracez_gives_the_chunks_of_its_grouped_twin(tmp_path, tiny_buffers, seed, dictionary):
    kernel = random_kernel(seed, version=6)
    expected = chunks(save(tmp_path, kernel.grouped()))
    assert chunks(save(tmp_path, kernel.tracez(dictionary), "k.tracez")) == expected
    assert chunks(save(tmp_path, lzma.compress(kernel.tracez(dictionary), preset=0), "k.tracez.xz")) == expected


def test_chunks_keep_the_contract(tmp_path, tiny_buffers):
    found = chunks(save(tmp_path, random_kernel(5).grouped()))
    assert len(found) > 2
    for chunk, before in zip(found[1:], found, strict=False):
        batches = (chunk.code, chunk.warps, chunk.steps, chunk.addresses, chunk.patterns)
        assert [batch.schema for batch in batches] == [CODE, WARPS, STEPS, ADDRESSES, PATTERNS]
        for batch in batches:
            batch.validate(full=True)
        assert chunk.code.slice(0, len(before.code)) == before.code
        assert chunk.warps["block"][0].as_py() > before.warps["block"][-1].as_py()
        assert len({str(row) for row in chunk.patterns.to_pylist()}) == len(chunk.patterns)


@pytest.mark.parametrize("layout", ["grouped", "raw"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: gzip.compress(data),
        lambda data: lzma.compress(data[:999], preset=0) + lzma.compress(data[999:], preset=0),
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b" \n", b"\n"),
        lambda data: data.replace(b"\n", b"\n\n \n"),
        lambda data: data.replace(b"\n", b"\n  "),
        lambda data: data.replace(b" 1 R", b"\t1   R"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data.replace(b" 0x0000", b" 0x"),
    ],
)
def test_how_a_file_was_saved_does_not_matter(tmp_path, layout, change):
    kernel = random_kernel(7, listed=layout == "raw")
    assert steps(save(tmp_path, change(getattr(kernel, layout)().encode()))) == kernel.steps()


def test_blocks_and_warps_may_be_empty(tmp_path):
    kernel = Kernel((4, 1, 1), [[[], [EXIT]], [], [[], []], [[EXIT], []]])
    assert steps(save(tmp_path, kernel.grouped())) == [(0, 1, EXIT), (3, 0, EXIT)]
    assert steps(save(tmp_path, kernel.tracez())) == [(0, 1, EXIT), (3, 0, EXIT)]
    assert "work is missing from: kernel (launch 1, 75% of its warps)" in caveats(jm.profile(tmp_path))[0]
    assert chunks(save(tmp_path, Kernel((1, 1, 1), [[[]]]).grouped())) == []


@pytest.mark.parametrize("lineinfo", [False, True])
@pytest.mark.parametrize("shared", [0x400, SHARED_BASE])
def test_an_async_copy_counts_once_whatever_post_processing_left(tmp_path, tiny_buffers, lineinfo, shared):
    def copy(number, mask, base):
        return Step(
            16, "LDGSTS.E", mask, (), (5, 2), tuple(base + 512 * number + 4 * n for n in range(mask.bit_count()))
        )

    masks = [0xFFFFFFFF] * 20 + [0, 0xFF, 1]
    once = [*(copy(number, mask, HEAP) for number, mask in enumerate(masks)), EXIT]
    twice = [*(copy(number, mask, base) for number, mask in enumerate(masks) for base in (shared, HEAP)), EXIT]
    expected = Kernel((3, 1, 1), [[once]] * 3, lineinfo=lineinfo)
    mixed = Kernel((3, 1, 1), [[twice], [once], [twice[:-3] + twice[-2:]]], lineinfo=lineinfo)
    for content in (expected.raw(), expected.grouped(), mixed.grouped(), mixed.tracez()):
        assert steps(save(tmp_path, content)) == expected.steps()


def test_operands_immediates_and_source_lines(tmp_path):
    first, second, third = code_of(
        tmp_path,
        "12 0010 ffffffff 2 P0 UR4 LOP3.LUT 4 R255 UR63 P7 R3 0 -1 192 Val 1 0000000a",
        "13 0020 ffffffff 1 R24 HGMMA.64x128x16.F32 1 UR8 1 0 5 0 NoVal",
        "14 0030 ffffffff 0 DEPBAR.LE 0 0 2 0 NoVal",
        version=6,
        lineinfo=True,
    )
    assert (first["destinations"], first["sources"]) == ([PREDICATE, UNIFORM_REGISTER + 4], [3])
    assert [(row["line"], row["immediate"]) for row in (first, second, third)] == [(12, -1), (13, 1), (14, 2)]


@pytest.mark.parametrize(
    ("opcode", "space", "width"),
    [
        ("LDG.E.S8", Space.GLOBAL, 1),
        ("LDG.E.U16.STRONG.SYS", Space.GLOBAL, 2),
        ("LDG.E.LTC128B.64", Space.GLOBAL, 8),
        ("REDG.E.ADD.F64.RN.STRONG.GPU", Space.GLOBAL, 8),
        ("ATOMG.E.ADD.F16x2.RN", Space.GLOBAL, 4),
        ("LDGSTS.E.BYPASS.LTC128B.128", Space.GLOBAL, 16),
        ("LDSM.16.M88.4", Space.SHARED, 16),
        ("STL.128", Space.LOCAL, 16),
        ("NEWLOAD.64", Space.GLOBAL, 8),
    ],
)
def test_the_opcode_gives_space_and_width(tmp_path, opcode, space, width):
    (row,) = code_of(tmp_path, f"0000 ffffffff 0 {opcode} 0 4 1 0x100 4 0")
    assert (row["space"], row["width"]) == (space, width)


def test_an_instruction_without_addresses_has_no_width(tmp_path):
    rows = code_of(tmp_path, "0000 ffffffff 1 R1 LDC.64 0 0 0", "0010 ffffffff 0 NEWOP 0 0 0")
    assert [(row["space"], row["width"]) for row in rows] == [(Space.CONSTANT, 0), (Space.NONE, 0)]
    assert opcodes.space("LDGDEPBAR") == Space.NONE


def test_a_generic_access_takes_the_space_of_its_address(tmp_path):
    lines = [
        f"0000 00000003 1 R1 LD.E 1 R2 4 1 {base:#x} 4 0" for base in (HEAP, SHARED_BASE + 8, LOCAL_BASE + 64, HEAP)
    ]
    (chunk,) = chunks(save(tmp_path, one_warp(*lines)))
    assert chunk.code["space"].take(chunk.steps["code"]).to_pylist() == [1, Space.SHARED, Space.LOCAL, Space.GLOBAL]
    assert chunk.addresses["base"].to_pylist() == [HEAP, SHARED_BASE + 8, 64, HEAP]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("2 0x00000400 0 2048 0 4 0x1000 1024" + " 2" * 1023, range(0x1000, 0x1800, 16)),
        ("32 0x00000400 1 0x0003 64 0 3 2 0x2000 0x1000", [0x1000, 0x1010, 0x2000, 0x2010]),
        ("0 0x0 0 64 0 4 0x1000 2 256", [0x1000, 0x1010, 0x1100, 0x1110]),
        ("16 0x400 0 64 32 4 0x1000 4 512", [0x1000, 0x1200]),
        ("16 0x400 0 64 32 3 4 0x1000 0x1200", [0x1000, 0x1200]),
        ("16 0x400 0 64 64 4 0x0 4", []),
        ("0 0x0 0 0 0 4 0x0 0", []),
    ],
)
def test_a_tma_copy_becomes_the_runs_of_16_bytes_that_it_moves(tmp_path, fields, expected):
    load = "0000 00000001 1 R1 LDG.E 1 R2 4 2 0x80 0 0 NoVal"
    file = save(tmp_path, one_warp(load, f"0010 00000001 0 UTMALDG.2D 0 {fields} 0 0 NoVal", load, version=6))
    assert [step.addresses for *_, step in steps(file)] == [(0x80,), tuple(expected), (0x80,)]
    assert chunks(file)[0].code.select(["space", "width"]).to_pylist()[1] == {"space": Space.GLOBAL, "width": 16}


def test_spin_loop_markers_are_no_instructions(tmp_path):
    lines = [
        "0000 ffffffff 0 REPLAY_START 0 0 0 0",
        "0000 ffffffff 0 REPLAY_END 0 0 0 0",
        "0ff0 0000ffff 0 EXIT 0 0 0 0",
    ]
    raw = header(threads=16) + "".join(f"{'0 ' * 11}{line}\n" for line in lines)
    for text in (one_warp(*lines), raw):
        assert [step.opcode for *_, step in steps(save(tmp_path, text))] == ["EXIT"]


def test_the_size_of_a_cluster_comes_from_its_ranks(tmp_path):
    kernel = Kernel((4, 1, 1), [[[EXIT]]] * 4, version=6)
    for content in (kernel.grouped(cluster=2), kernel.tracez(cluster=2), kernel.raw("0 0 0 1 0 0 1 ")):
        assert chunks(save(tmp_path, content))[-1].cluster == 2


def test_lane_addresses_become_shared_patterns():
    lanes = np.arange(32)
    masks = np.array([0xF0, 0, 0xF0, 1], np.uint32)
    addresses, patterns = address_batches(
        np.array([1, 2, 5, 6]), masks, np.stack([4 * lanes, lanes, 4 * lanes + 64, lanes])
    )
    assert addresses.to_pydict() == {"step": [1, 5, 6], "base": [16, 80, 0], "pattern": [0, 0, 1]}
    assert patterns.to_pylist()[0] == {"mask": 0xF0, "offsets": [0] * 5 + [4, 8, 12] + [0] * 24}


def test_a_trace_can_be_sent_to_a_worker_and_its_digest_follows_its_bytes(tmp_path):
    kernel = random_kernel(1)
    (trace,), (copy,) = (jm.open_traces(save(tmp_path, kernel.grouped(), name)) for name in "ab")
    assert list(pickle.loads(pickle.dumps(trace)).chunks()) == list(trace.chunks())
    assert trace.digest() == copy.digest() != jm.open_traces(tmp_path / "a", partial=True)[0].digest()
    save(tmp_path, kernel.grouped().replace("EXIT", "KILL"), "b")
    assert trace.digest() != copy.digest()


def test_reading_imports_neither_jax_nor_pandas(tmp_path):
    jm.convert("example:bfs_frontier", tmp_path / "stored")
    program = (
        "import sys, jaxmodel as jm; [list(t.chunks()) for t in jm.open_traces(sys.argv[1:])];"
        "assert not {'jax', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, "example:bfs_frontier", tmp_path / "stored"], check=True)


@pytest.mark.parametrize("name", ["gemm_tiled", "hash_probe", "micro_local_array", "micro_branch_divergent"])
def test_corpus_counts(shared, name):
    with open(shared / "corpus" / "counts.csv") as file:
        _, _, warp, thread, _ = next(row for row in csv.reader(file) if row[0] == name)
    masks = np.concatenate([chunk.steps["mask"] for chunk in chunks(shared / "corpus" / "traces" / name)])
    assert (len(masks), np.bitwise_count(masks).sum()) == (int(warp), int(thread))


def test_real_traces_of_every_version(shared):
    for folder in (shared / "samples" / "accelsim").glob("v*"):
        for trace in jm.open_traces(folder):
            opener = {"xz": lzma.open, "gz": gzip.open}.get(trace.source[-2:], open)
            with opener(trace.source, "rt") as file:
                promised = sum(int(line.split()[2]) for line in file if line.startswith("insts"))
            assert sum(len(chunk.steps) for chunk in trace.chunks()) == promised > 0


def test_real_raw_traces_equal_their_twins(shared):
    files = list((shared / "samples" / "accelsim" / "v3_sm70_pytorch_raw_and_grouped").glob("*.trace"))
    assert len(files) == 3
    assert chunks(files) == chunks([file.with_suffix(".traceg") for file in files])
