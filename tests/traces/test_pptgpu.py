import re
from collections import Counter

import pytest
from trace_text import FULL, save, steps

import jaxmodel as jm
from jaxmodel.traces.pptgpu.ptx import sass_opcode
from jaxmodel.traces.schema import PREDICATE

CONFIG = """
import os; os.remove("app_config.py")
kernel_1 = {"kernel_name": "scale", "num_registers": 9, "shared_mem_bytes": 128, "grid_size": 3, "block_size": 64}
app_kernels_id = [1]
"""
BODY = ["LDG.E R1 R2", "ISETP.GE.AND P0 P7 R1 P7", "STS R3 R1", "EXIT"]
FIGURES = {"grid": 8, "block": 512, "registers": 18}


@pytest.fixture
def application(tmp_path):
    save(tmp_path, CONFIG, "app_config.py")
    save(tmp_path, "".join(f"{warp} {line} \n" for line in BODY for warp in (9, 8)), "sass_traces/kernel_1.sass")
    save(tmp_path, "mov.u32 \nld.global.u32 0 \nfma.rn.f32 1 0 \nret \n", "ptx_traces/kernel_1.ptx")
    save(tmp_path, "\n=====\nLDG.E 0x100 0x104 \n=====\nLDG.E 0x200 ", "memory_traces/kernel_1_block_0.mem")
    save(tmp_path, "\n=====\nSTG.E.64 0x300 ", "memory_traces/kernel_1_block_2.mem")
    return tmp_path


def test_the_config_is_read_and_not_run(application, monkeypatch):
    monkeypatch.chdir(application)
    launch = jm.open_traces(".")[0].launch
    assert (launch.name, launch.grid, launch.threads, launch.registers) == ("scale", (3, 1, 1), 64, 9)
    assert jm.open_traces("app_config.py", registers=30)[0].launch.registers == 30
    save(application, CONFIG.replace("128", "os.getpid()"), "app_config.py")
    with pytest.raises(jm.InputError, match=r"app_config.py:3: expected plain"):
        jm.open_traces(".")


def test_every_block_runs_the_traced_one_on_its_own_addresses(application):
    found = steps(application)
    assert Counter((block, warp) for block, warp, _ in found) == {(b, w): 4 for b in range(3) for w in range(2)}
    load, compare, store, _ = (step for *_, step in found[:4])
    assert (load.destinations, compare.destinations, compare.sources) == ((1,), (PREDICATE,), (1,))
    assert (store.destinations, store.sources, store.addresses) == ((), (3, 1), tuple(range(0, 128, 4)))
    accesses = [(b, w, step.opcode, step.addresses) for b, w, step in found if "G.E" in step.opcode and step.mask]
    assert accesses == [(0, 0, "LDG.E", (0x200,)), (0, 1, "LDG.E", (0x100, 0x104)), (2, 1, "STG.E.64", (0x300,))]


def test_ptx_dependences_become_registers(application):
    move, load, fma, end = (step for *_, step in steps(application, ptx=True)[:4])
    assert [step.opcode for step in (move, load, fma, end)] == ["MOV", "LDG.E", "FFMA", "EXIT"]
    assert load.sources == move.destinations != load.destinations
    assert fma.sources == load.destinations + move.destinations and load.addresses == (0x100, 0x104)


def test_ptx_opcodes():
    pairs = "ld.global.nc.v4.f32=LDG.E.128 st.shared.u8=STS.U8 ld.param.u64=MOV sqrt.rn.f32=MUFU add.f64=DFMA "
    pairs += "cvt.rn.f32.s32=I2F cvt.rzi.s32.f32=F2I cvt.s64.s32=SHF mul.wide.s32=IMAD bar.sync=BAR.SYNC odd=ODD"
    assert dict(pair.split("=") for pair in pairs.split()) == {p: sass_opcode(p) for p in re.findall(r"(\S+)=", pairs)}


def test_what_is_missing_is_named(application):
    save(application, "0 LDG.E R1 R2\n", "sass_traces/kernel_1.sass")
    with pytest.raises(jm.InputError, match="cut short"):
        steps(application)
    for file in (application / "memory_traces").iterdir():
        file.unlink()
    with pytest.raises(jm.InputError, match="memory_traces are missing"):
        steps(application, ptx=True)
    assert len(steps(application, ptx=True, l2_hit_rate=0)) == 24
    (application / "app_config.py").unlink()
    with pytest.raises(jm.InputError, match="give --grid, --registers"):
        jm.open_traces(application, block=64)


@pytest.mark.parametrize("rate", [0, 0.25, 0.9])
def test_a_task_list_rereads_the_given_share_of_its_loads(tmp_path, rate):
    tasks = "list for Kepler:\n\n[['iALU', 9], ['GLOB_MEM_ACCESS', 'LOAD', 0], ['THREAD_SYNC'], ['dALU', 10, 1]]"
    found = steps(save(tmp_path, tasks, "list.text"), grid="50,2", block=48, registers=8, l2_hit_rate=rate)
    assert [step.opcode.split(".")[0] for *_, step in found[:5]] == ["IADD3", "LDG", "BAR", "DFMA", "EXIT"]
    assert found[3][2].sources == found[1][2].destinations and (found[0][2].mask, found[5][2].mask) == (FULL, 0xFFFF)
    lines = [step.addresses[0] for *_, step in found if step.addresses]
    assert len(lines) == 200 and len(set(lines)) == pytest.approx(200 * (1 - rate), abs=1)


def test_bfs_agrees_with_the_reports_of_ppt_gpu(shared):
    folder = shared / "samples" / "pptgpu" / "bfs"
    traces = jm.open_traces(folder, **FIGURES)
    assert len(traces) == 13
    for trace in traces:
        report = (folder / f"kernel_{trace.launch.id}_SASS_g2.out").read_text().replace(",", "")
        figures = {label: int(value) for label, value in re.findall(r"(\w[\w ]+): (\d+)\n", report)}
        found = [step for *_, step in steps(trace)]
        assert len(found) == figures["Warp instructions executed"]
        records = [
            line.split()
            for file in folder.glob(f"mem*/kernel_{trace.launch.id}_*")
            for line in file.read_text().split("=====")
        ]
        for kind, opcode in (("read", "LDG"), ("write", "STG")):
            accesses = [step.addresses for step in found if step.opcode.startswith(opcode) and step.addresses]
            laneless = sum(len(record) == 1 and record[0].startswith(opcode) for record in records)
            assert len(accesses) + laneless == figures[f"GMEM {kind} requests"]
            assert sum(len({a // 32 for a in access}) for access in accesses) == figures[f"GMEM {kind} transactions"]


def test_real_task_lists_and_ptx(shared):
    folder = shared / "samples" / "pptgpu"
    lengths = [len(steps(trace)) for trace in jm.open_traces(folder / "cal19", grid=1, block=32, registers=8)]
    assert lengths == [file.read_text().count("['") + 1 for file in sorted((folder / "cal19").iterdir())]
    lines = len((folder / "bfs" / "ptx_traces" / "kernel_7.ptx").read_text().splitlines())
    assert len(steps(folder / "bfs", ptx=True, launches=7, **FIGURES)) == lines * 128
