import re

import pytest
from command_line import run
from kernels_by_hand import load, read_lines, store, write_kernel

import jaxmodel as jm


def test_each_section(tmp_path):
    atomics = [load(0, opcode="ATOMG.E.ADD", pc=0x400), *[store(0, opcode="RED.E.ADD", pc=0x410)] * 2]
    path = write_kernel(tmp_path, [*read_lines([0, 0]), store(1024, stride=32), *atomics], blocks=3, warps=2)
    arguments = "ppt-gpu-report", path, "--gpu", "v100", "--set", "sms=2", "launch.latency=1000"
    (kernel,) = run(*arguments, "--json").json["kernels"]
    occupancy, memory, cycles, instructions = (
        kernel[name] for name in ("occupancy", "memory", "cycles", "instructions")
    )
    assert [occupancy[name] for name in ("active_sms", "waves", "allocated_blocks", "theoretical_warps")] == [
        2,
        1,
        2,
        64,
    ]
    assert occupancy["achieved_warps"] == pytest.approx(3)
    assert [memory[f"global_{way}_requests"] for way in ("read", "write", "total")] == [12, 6, 18]
    assert [memory[f"global_{way}_transactions"] for way in ("read", "write", "total")] == [48, 192, 240]
    assert (memory["read_divergence"], memory["write_divergence"]) == (4, 32)
    assert (memory["atomic_requests"], memory["reduction_requests"]) == (6, 12)
    assert memory["atomic_and_reduction_transactions"] == 72
    block = (cycles["gpu_active_max"] - 1000) / 2
    assert (cycles["gpu_active_min"], cycles["sm_active_sum"]) == pytest.approx((1000 + block, 3 * block), abs=2)
    assert instructions["warp_instructions"] == 48
    assert instructions["ipc"] == pytest.approx(48 / (3 * block), rel=0.01) == 1 / instructions["cpi"]
    assert instructions["mips"] == pytest.approx(48e-6 / cycles["seconds"])
    assert re.search(r"write divergence +32\n", run(*arguments).out)


def test_figures_that_no_defect_touches_agree_with_its_own_report(shared):
    folder = shared / "samples/pptgpu/bfs"
    profile = jm.profile(folder, launches="9", grid="8", block="512", registers=18)
    (kernel,) = jm.ppt_gpu_report(profile, jm.gpu("titanv"))
    text = (folder / "kernel_9_SASS_g2.out").read_text().replace(",", "")
    labels = {
        "Thread block Limit SM": "block_limit_sm",
        "limit registers": "block_limit_registers",
        "limit shared memory": "block_limit_shared_memory",
        "limit warps": "block_limit_warps",
        "theoretical max active warps per SM": "theoretical_warps",
        "GMEM read requests": "global_read_requests",
        "GMEM write requests": "global_write_requests",
        "GMEM total transactions": "global_total_transactions",
        "L2 write transactions": "l2_write_transactions",
        "Warp instructions executed": "warp_instructions",
    }
    ours = kernel["occupancy"] | kernel["memory"] | kernel["instructions"]
    theirs = {name: int(re.search(rf"{label}: (\d+)", text)[1]) for label, name in labels.items()}
    assert {name: ours[name] for name in theirs} == theirs
