"""Each GPU gets its own machine code, launch constants and limits."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from command_line import run

import jaxmodel as jm
from jaxmodel.traces.architectures import ARCHITECTURES, generation

FILL = "__global__ void fill(int* out) { out[threadIdx.x] = __CUDA_ARCH__; }"


@pytest.mark.parametrize("version", ARCHITECTURES)
@pytest.mark.slow
def test_launch_constants_and_address_spaces(cubin, version):
    gpu, out = jm.gpu("h100").set({"capability": version, "sms": 7}), np.full(18, -1, np.int32)
    arguments = [out, (60, 61, 62, 63), 1]
    trace = jm.trace(cubin("architectures", version), "launch", (2, 3, 4), (5, 6, 7), arguments, gpu=gpu, shared=16)
    assert out.tolist() == [11, 21, 31, 41, 51, 61, 23, 2, 3, 4, 5, 6, 7, 16, 7, 3, 0, version]
    assert (trace.launch.sm_version, trace.launch.shared_bytes) == (version, 112 + 16)


@pytest.mark.parametrize(("gpu", "most"), [("rtx2060", 64), ("a100", 163), ("rtx3090", 99), ("h100", 227)])
def test_a_block_may_have_the_shared_memory_that_its_gpu_allows(gpu, most):
    assert jm.trace(FILL, args=["zeros:int:32"], gpu=gpu, shared=most << 10).launch.shared_bytes == most << 10
    with pytest.raises(jm.InputError, match=f"0 to {most << 10} bytes of shared memory a block on {gpu}"):
        jm.trace(FILL, args=["zeros:int:32"], gpu=gpu, shared=(most << 10) + 1)


def test_the_shipped_gpus_have_the_limits_of_their_architectures():
    from jaxmodel.tracer.devices import device

    for own in (found for name in jm.gpu_names() if not (found := device(name)).note):
        limits = ("sm_warps", "sm_blocks", "sm_registers", "sm_shared")
        assert replace(own, **{name: getattr(own.architecture, name) for name in limits}) == own


def test_resident_blocks_are_those_of_the_occupancy_calculator():
    from jaxmodel.tracer.devices import device

    h100 = device("h100")
    launches = [(32, 16, 0), (256, 32, 0), (256, 33, 0), (96, 72, 0), (128, 32, 48 << 10), (1024, 65, 0)]
    assert [h100.resident(*launch) for launch in launches] == [32, 8, 6, 9, 4, 0]
    assert [h100.block_threads(registers) for registers in (64, 65, 255)] == [1024, 896, 256]


@pytest.mark.slow
def test_the_command_makes_the_code_of_its_gpu_and_predicts_on_it(tmp_path):
    (tmp_path / "fill.cu").write_text(FILL)
    command = ["trace", tmp_path / "fill.cu", "--grid", "1", "--block", "32", "--arg", "zeros:int:32"]
    own = run(*command, "--gpu", "RTX3090", "-o", tmp_path / "own")
    assert ("for sm_86" in own.out, own.err) == (True, "")
    predicted = run("predict", tmp_path / "own", "--json").json
    assert (predicted["gpu"], predicted["notes"]) == ("rtx3090", [])
    older = run(*command, "--gpu", "v100", "-o", tmp_path / "older")
    assert ("for sm_75" in older.out, "the nearest, sm_75" in older.err) == (True, True)


def test_a_cubin_chooses_the_gpu_unless_one_is_named(cubin):
    arguments = ["zeros:int:18", (0, 0, 0, 0), 1]
    assert jm.trace(cubin("architectures", 80), args=arguments, shared=16).launch.gpu == "a100"
    assert jm.trace(cubin("architectures", 80), args=arguments, shared=16, gpu="a40").launch.sm_version == 80
    with pytest.raises(jm.InputError, match="is code for sm_80, which h100 does not run"):
        jm.trace(cubin("architectures", 80), args=arguments, gpu="h100")


def test_ptx_for_a_later_gpu_is_assembled_unless_it_needs_that_gpu():
    ptx = ".version 8.0\n.target sm_90a\n.address_size 64\n.entry k() {{\n{}\nret;\n}}"
    assert jm.trace(ptx.format(""), gpu="a100").launch.sm_version == 80
    with pytest.raises(jm.InputError, match=r"line 5 of the PTX does not assemble for sm_80.*another --gpu"):
        jm.trace(ptx.format("barrier.cluster.arrive;"), gpu="a100")


@pytest.mark.parametrize("compression", ["speed", "size"])  # LZ4 and Zstandard
def test_a_fatbin_gives_the_code_that_the_driver_would_choose(tmp_path, compression):
    from jaxmodel.tracer.compile import toolkit

    (tmp_path / "fill.cu").write_text(FILL)
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_89,code=compute_89"]
    packing = ["-Xfatbin=-compress-all", f"--compress-mode={compression}"]
    subprocess.run([toolkit.root() / "bin/nvcc", "-fatbin", *targets, *packing, "fill.cu"], cwd=tmp_path, check=True)
    content, out = (tmp_path / "fill.fatbin").read_bytes(), np.zeros(32, np.int32)
    for gpu, compiled_for, code in (("rtx4090", 800, 80), ("h100", 890, 90), ("rtx2060", 890, 75)):
        assert (jm.trace(content, args=[out], gpu=gpu).launch.sm_version, out[0]) == (code, compiled_for)
    for damaged in (content[:-9], content[:20] + bytes(len(content) - 20), content[:90] + bytes(len(content) - 90)):
        with pytest.raises(jm.InputError, match="damaged"):
            jm.trace(damaged, args=[out], gpu="a100")


def test_generations():
    names = [generation(version) for version in (70, 75, 80, 86, 89, 90, 100, 120)]
    assert names == ["Volta", "Turing", "Ampere", "Ampere", "Ada", "Hopper", "Blackwell", "Blackwell"]
