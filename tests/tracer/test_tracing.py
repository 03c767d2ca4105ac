"""The forms of programs and arguments, the trace itself, and the command."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from command_line import run

import jaxmodel as jm
from jaxmodel.traces.architectures import ARCHITECTURES
from jaxmodel.traces.schema import Space

SCALE = 'extern "C" __global__ void scale(float* x, float by) {\n  x[threadIdx.x] *= by;\n}\n'
NUMBA_NAME = "_ZN8__main__4lastB2v1E5ArrayIiLi1E1C7mutable7alignedE"
NUMBA = f"""
.version 99.0
.target sm_80
.address_size 64
.visible .entry {NUMBA_NAME}({", ".join(f".param .u64 p{n}" for n in range(7))}) {{
  .reg .u64 data, length, stride;
  ld.param.u64 data, [p4]; ld.param.u64 length, [p5]; ld.param.u64 stride, [p6];
  mad.lo.u64 data, length, stride, data;
  st.u32 [data+-4], 7;
}}
"""


def test_source_ptx_and_cubin_agree():
    from jaxmodel.tracer.compile import compiler

    module, runs = compiler.build(SCALE, ARCHITECTURES[90]), []
    for program, factor in ((SCALE, 3), (module.ptx, 3), (module.cubin, 3.0)):
        x = np.arange(32, dtype=np.float32)
        (chunk,) = jm.trace(program, "scale", args=[x, factor]).chunks()
        runs.append((chunk.code["opcode"], chunk.code["line"], chunk.steps, chunk.addresses, chunk.patterns))
        assert (x == 3 * np.arange(32)).all()
    assert runs[0] == runs[1] == runs[2]


def test_source_gives_the_types_of_an_unmangled_kernel():
    for name in ("scale", None):
        with pytest.raises(jm.InputError, match="array of float32, not of float64"):
            jm.trace(SCALE, name, args=[np.zeros(32), 1])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)  # and with no host compiler
    (path := tmp_path / "my scale.CU").write_text("// café\n" + SCALE, encoding, newline="\r\n")
    code = next(jm.trace(path, args=["ones:float:32", "2.5f"]).chunks()).code.to_pylist()
    assert {row["line"] for row in code if row["opcode"] == "FMUL"} == {3}


def test_macros_and_headers_reach_nvcc_as_text(tmp_path):
    (folder := tmp_path / "a $(b) `c`").mkdir()
    (folder / "value.h").write_text("#define VALUE (BASE + sizeof(TEXT))")
    source = '#include <vector>\n#include "value.h"\ntemplate <class T> __global__ void fill(T* p) { *p = VALUE; }'
    out = np.zeros(1, np.int16)
    jm.trace(source, "fill<short>", args=[out], defines={"BASE": 10, "TEXT": '"$(x),y"'}, includes=[folder])
    assert out[0] == 17


def test_numba_arrays_and_newer_ptx():
    values = np.zeros(5, np.int32)
    jm.trace(NUMBA, "last", args=[values])
    assert values.tolist() == [0, 0, 0, 0, 7]
    with pytest.raises(jm.InputError, match="array of int32, not of int64"):
        jm.trace(NUMBA, args=[np.zeros(5, np.int64)])


def test_views_of_one_array_alias(cubin):
    values = np.arange(40, dtype=np.float32)
    jm.trace(cubin("faults"), "overrun", 1, 8, [values, values[8:], 4])
    assert values[8:17].tolist() == [4, 5, 6, 7, 1, 1, 1, 1, 16]


def test_generated_arrays():
    from jaxmodel.tracer.values import parse

    random = np.random.default_rng(0)
    assert parse(" Arange:INT:2x3:5 ", random).tolist() == [[0, 5, 10], [15, 20, 25]]
    assert set(parse("random:uint8:999:3:6", random)) == {3, 4, 5}
    assert set(parse("random:int:3x1", random).flat) <= {0, 1, 2}
    reals = parse("random:float:999:-2:2", random)
    assert (reals.dtype, round(reals.min()), round(reals.max())) == (np.float32, -2, 2)
    assert [parse(text, random) for text in ("0x10u", "010", "1e3", "-.5f", "TRUE", "null")] == [
        16,
        10,
        1e3,
        -0.5,
        1,
        None,
    ]


def test_generic_accesses_have_a_row_for_each_space():
    program = "__global__ void k(int* p, int n) { __shared__ int s[64]; (threadIdx.x < n ? s : p)[n] = 1; *p = s[n]; }"
    chunk = next(jm.trace(program, block=64, args=["zeros:int:64", 32]).chunks())
    code, steps = chunk.code.to_pylist(), chunk.steps["code"].to_pylist()
    stores = [(code[steps[row["step"]]], row["base"]) for row in chunk.addresses.to_pylist()]
    (first, offset), (second, address) = (store for store in stores if store[0]["opcode"] == "ST.E")
    assert (first["space"], second["space"], offset, address % 256) == (Space.SHARED, Space.GLOBAL, 0x400 + 128, 128)


def test_a_trace_can_be_sent_to_another_process(cubin):
    trace = jm.trace(cubin("faults"), "twice(float *)", 3, 40, ["zeros:float:1"])
    copy = pickle.loads(pickle.dumps(trace))
    assert (copy.digest(), list(copy.chunks())) == (trace.digest(), list(trace.chunks()))
    assert next(copy.chunks()).warps["block"].to_pylist() == [0, 0, 1, 1, 2, 2]


def test_command(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((256, 256), np.float32))
    saved, cycles = (tmp_path / "in.npy").read_bytes(), []
    for padding in (0, 1):
        launch = ["--kernel", "transpose<float>", "--grid", "8,8", "--block", "32,8", f"-DPAD={padding}"]
        arguments = ["--arg", "ones:float32:256x256", "--arg", tmp_path / "in.npy", "--arg", "256"]
        result = run("trace", "example:transpose.cu", *launch, *arguments, "-o", tmp_path / "out")
        assert (result.code, result.err) == (0, "")
        assert f"registers a thread, {4096 + 128 * padding:,} bytes" in result.out
        cycles.append(run("predict", tmp_path / "out", "--json").json["cycles"])
    assert cycles[1] < cycles[0]
    assert (tmp_path / "in.npy").read_bytes() == saved

    result = run("trace", "example:transpose.cu", *launch, *arguments, "--blocks", "16", "-o", tmp_path / "part")
    assert "sampled 16 of 64 blocks" in result.err
    scaled, whole = jm.profile([tmp_path / "part", tmp_path / "out"]).kernels
    assert (scaled.sampled, scaled.warp_instructions) == (0.25, whole.warp_instructions)

    result = run("trace", "example:transpose.cu", *launch, *arguments[:-1], "512", "-o", tmp_path / "failed")
    assert (result.code, (tmp_path / "failed").exists()) == (1, False)
    assert "example:transpose.cu:13: out of bounds" in result.err


def test_tracing_does_not_import_jax():
    check = "import sys, jaxmodel.tracer.tracing; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
