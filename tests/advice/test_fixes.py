"""What a fix is said to gain, against a trace of the kernel once it is fixed."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from command_line import run

import jaxmodel as jm

pytest.importorskip("llvmlite")
SOURCE = Path(__file__).with_name("pairs.cu")
# By kernel: its fault, grid, block and last argument; and what else differs once it is fixed.
PAIRS = {
    "bank_conflicts": ("bank_conflicts", (32, 32), (32, 8), 1024, {}),
    "uncoalesced": ("uncoalesced", 2048, 256, 0, {}),
    "scattered": ("uncoalesced", (32, 128), (32, 8), 1024, {}),
    "spills": ("spills", 512, 256, 0, {}),
    "divergence": ("divergence", 1056, 128, 256, {}),
    "atomics": ("atomics", 1024, 256, 0, {}),
    "occupancy": ("occupancy", 4096, 256, 0, {"shared": 0}),
    "small_grid": ("small_grid", 16, 256, 1 << 20, {"grid": 1056}),
    "tail": ("tail", 2112, 128, 64, {}),
}


@cache
def traced(name, fixed):
    _, grid, block, n, changes = PAIRS[name]
    launch = {"grid": grid, "block": block, "shared": 100_000 * ("shared" in changes)} | (changes if fixed else {})
    arguments = [np.zeros(1 << 22, np.float32), np.zeros(1 << 20, np.float32), n]
    return jm.trace(SOURCE, name, args=arguments, defines={"FIXED": fixed}, **launch)


@cache
def predicted(name, fixed):
    return jm.summarize(jm.profile(traced(name, fixed), warm=False), "h100").kernels[0]


@pytest.mark.parametrize("name", PAIRS)
def test_a_fix_gains_what_the_fixed_kernel_does(name):
    faulty, fixed = predicted(name, False), predicted(name, True)
    fix = next(fix for fix in faulty["fixes"] if fix["fault"] == PAIRS[name][0])
    assert fixed["seconds"] < 0.85 * faulty["seconds"]
    assert fix["seconds"] == pytest.approx(fixed["seconds"], rel=0.1)


@pytest.mark.parametrize("name", ["bank_conflicts", "uncoalesced", "scattered", "spills", "atomics"])
def test_a_fault_and_the_time_are_placed_on_their_line(name):
    kernel, lines = predicted(name, False), SOURCE.read_text().splitlines()
    number = next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {name}"))
    first, cycles = kernel["lines"][0], [line["cycles"] for line in kernel["lines"]]
    assert (first["file"], first["line"], first["text"]) == (str(SOURCE), number, lines[number - 1].strip())
    assert f" at pairs.cu:{number}; " in kernel["fixes"][0]["advice"]
    assert PAIRS[name][0] not in [fix["fault"] for fix in predicted(name, True)["fixes"]]
    launching = sum(share for key, share in kernel["time_shares"].items() if key.startswith("launch."))
    assert cycles == sorted(cycles, reverse=True)
    assert sum(cycles) + launching == pytest.approx(kernel["cycles"], rel=0.01)


def test_predict_shows_a_lines_text_as_it_was_when_traced(tmp_path):
    source = tmp_path / "copy.cu"
    source.write_text("__global__ void copy(float* x) {\n  x[32 * threadIdx.x] += 1;  // [bold] \x1b[2J\n}\n")
    jm.convert([jm.trace(source, grid=1, block=1024, args=["zeros:float32:32768"])], tmp_path / "trace")
    source.write_text("edited\nsince\n")
    out = run("predict", tmp_path / "trace", "--gpu", "h100").out
    assert "copy.cu:2" in out and "x[32 * threadIdx.x] += 1;  // [bold] \\x1b[2J" in out


def test_a_trace_takes_in_no_file_but_source(tmp_path):
    (tmp_path / "secret").write_text("password\n" * 9)
    source = f'#line 1 "{tmp_path / "secret"}"\n__global__ void one(int* x) {{ *x = 1; }}\n'
    code = next(jm.trace(source, args=["zeros:int32:1"]).chunks()).code
    assert any(file.endswith("secret") for file in code["file"].to_pylist())
    assert set(code["text"].to_pylist()) == {""}


def test_the_verdict_is_a_sentence_that_agrees_with_the_stack():
    kernel = predicted("bank_conflicts", False)
    share = kernel["time_shares"]["shared.banks"] / kernel["cycles"]
    assert kernel["verdict"] == f"Bank conflicts in shared memory take {share:.0%} of the time."
    kernel = predicted("small_grid", False)
    stack, busy = kernel["cycle_stack"], kernel["busy_cycle_stack"]
    assert kernel["verdict"] == (
        f"SMs idle for {stack['idle'] / kernel['cycles']:.0%} of the time, since the grid has only 16 blocks. "
        "On the busy ones, waiting for DRAM takes the most."
    )
    assert sum(busy.values()) == pytest.approx(kernel["cycles"]) and busy["memory_data"] > 0.8 * kernel["cycles"]
