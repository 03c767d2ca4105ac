"""Whole programs. Those of `applications/` check their own results, so that ending well is itself a test."""

import copy
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from command_line import run as command
from loky.backend import reduction

import jaxmodel as jm
from jaxmodel.errors import InputError
from jaxmodel.names import short_name

APPLICATIONS = Path(__file__).parent / "applications"
pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """It holds only PTX, so that it runs on every architecture."""
    from jaxmodel.tracer.runtime.building import from_sources
    from jaxmodel.traces.architectures import ARCHITECTURES

    folder = tmp_path_factory.mktemp("calls")
    return from_sources([str(APPLICATIONS / "calls.cu")], "-arch=compute_75", ARCHITECTURES[75], folder)


def names(run):
    return [short_name(trace.launch.name) for trace in run]


def is_gone(pid, patience=0):
    deadline = time.monotonic() + patience
    while True:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)


@pytest.mark.parametrize(
    "family", ["memory", "boxes", "symbols", "graphs", "cooperative", "textures", "handshake", "recursion"]
)
def test_a_family_of_calls(calls, family):
    assert len(jm.run([calls, family])) > 0


@pytest.mark.parametrize(
    ("gpu", "version", "expected"),
    [
        ("titanrtx", 75, "7.5 72 6 75 4 1"),
        ("a100", 80, "8.0 108 40 80 8 4"),
        ("rtx3080", 86, "8.6 68 5 86 6 2"),
        ("rtx4090", 89, "8.9 128 72 89 6 2"),
        ("h100", 90, "9.0 132 50 90 8 5"),
    ],
)
def test_a_program_sees_the_gpu_and_runs_its_code(calls, capfd, gpu, version, expected):
    jm.run([calls, "device"], gpu)
    assert capfd.readouterr().out == f"{gpu} {expected}\n"
    assert {trace.launch.sm_version for trace in jm.run([calls, "plain"], gpu)} == {version}


def test_a_program_makes_tensor_maps_and_launches_clusters():
    assert [trace.launch.cluster for trace in jm.run([APPLICATIONS / "tiles.cu"], flags="-lcuda")] == [2, 2]


@pytest.mark.parametrize(("gpu", "version"), [("b200", 100), ("rtx5090", 120)])
def test_blackwell(calls, gpu, version):
    run = jm.run([calls, "plain"], gpu)
    assert {trace.launch.sm_version for trace in run} == {version}


def test_launches_and_copies_are_recorded_in_order(calls):
    run = jm.run([calls, "plain"])
    assert names(run) == ["add", "add", "add", "twice", "add"]
    assert [trace.launch.id for trace in run] == [1, 2, 3, 4, 5]
    assert (run[0].launch.grid, run[0].launch.block) == ((4, 1, 1), (64, 1, 1))
    assert run.copies == [("fill", 1024), ("fill", 1024), ("host_to_device", 1024), ("device_to_host", 1024)]
    assert [size for _, size in run[0].copies] == [1024, 1024] and not run[1].copies


def test_the_hosts_memory_is_told_from_the_devices(calls, tmp_path):
    """Four launches read 32 sectors of managed memory and write as many of pinned; then one adds to registered."""
    stored = jm.convert(jm.run([calls, "memory"]), tmp_path / "kept")
    assert jm.profile(stored).arrays.demand.host_sectors.tolist() == [[0, 32]] * 4 + [[32, 32]]
    assert not jm.profile(jm.run([calls, "plain"])).arrays.demand.host_sectors.any()


def test_it_needs_no_call_that_condas_python_lacks(calls, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert len(jm.run([calls, "streams"], "h100"))


def test_streams_are_numbered(calls):
    assert [trace.launch.stream for trace in jm.run([calls, "streams"])] == [1, 2] + [0] * 40


def test_events_report_the_predicted_time(calls, capfd):
    run = jm.run([calls, "timers"])
    predicted = np.asarray(jm.predict(run, "h100", warm=True).seconds)
    assert float(capfd.readouterr().out) == pytest.approx(1e3 * predicted[1:].sum(), rel=1e-3)
    run = jm.run([calls, "timers"], each=1)  # the first launch stands for those that are not recorded
    assert float(capfd.readouterr().out) == pytest.approx(3e3 * float(jm.predict(run, "h100").seconds[0]), rel=1e-3)


def test_a_kernels_text_appears_at_the_next_call(calls, capfd):
    assert jm.run([calls, "printing"]).repeats == 2
    assert capfd.readouterr().out.splitlines() == ["before", *["launched", "kernel 7"] * 3]


def test_only_unchanged_repeats_are_skipped(calls, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxmodel.tracer.runtime.repeats.ON_DISK_FROM", 1)
    run = jm.run([calls, "repeats"])
    assert len(run) == 31
    assert run.repeats == 9 + 7  # one run shows what it touches, and its result is kept on an input's second
    stored = jm.open_traces(jm.convert(run, tmp_path / "kept"))
    assert set(pq.read_table(tmp_path / "kept/steps.parquet")["launch"].to_pylist()) == {0, 10}
    assert [list(trace.chunks()) for trace in stored] == [list(trace.chunks()) for trace in run]


def test_what_atomics_and_printf_read_counts_as_input(calls, capfd):
    assert jm.run([calls, "hidden_reads"]).repeats == 0
    assert capfd.readouterr().out == "a\nb\n"


def test_traces_that_outgrow_memory_are_the_same_here_and_in_another_process(calls, monkeypatch):
    expected = [list(trace.chunks()) for trace in jm.run([calls, "plain"])]
    monkeypatch.setattr("jaxmodel.tracer.packing.BYTES_IN_MEMORY", 1)
    run = jm.run([calls, "plain"])
    assert [list(trace.chunks()) for trace in run] == expected
    assert [list(trace.chunks()) for trace in copy.deepcopy(run)] == expected  # as pickling does
    sent = bytes(reduction.dumps(run[0]))  # to a worker on this machine
    assert b"/proc/" in sent and list(pickle.loads(sent).chunks()) == expected[0]


def test_each_ends_the_program_once_it_has_them_all(calls, capfd):
    run = jm.run([calls, "plain"], each=2, only="add|twice")
    assert names(run) == ["add", "add", "twice"] and not run.stopped
    assert "plain is right" in capfd.readouterr().out  # so the launches that were left out did run
    run = jm.run([calls, "plain"], each=1, only="add|twice")
    assert [trace.launch.id for trace in run] == [1, 4] and run.launches == 4
    assert "first 1" in run.stopped and not capfd.readouterr().out


def test_past_the_limit_the_program_runs_on_unrecorded(calls, capfd, monkeypatch):
    monkeypatch.setattr("jaxmodel.tracer.runtime.recorder.MOST_LAUNCHES", 2)
    run = jm.run([calls, "plain"])
    assert (len(run), run.launches) == (2, 5) and "stopped recording" in run.stopped
    assert "plain is right" in capfd.readouterr().out


def test_refusals_reach_the_program_and_the_user(calls, caplog):
    jm.run([calls, "refusals"])
    assert "cudaLaunchKernel fails with error 9" in caplog.text and "not 2048" in caplog.text
    assert "cudaMemcpy fails with error 1" in caplog.text


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("crash", "crashed: Aborted"),
        ("status", "ended with status 9"),
        ("stray", "launch 2, add: .*calls.cu:\\d+: a read of address 0x0"),
        ("lacking", "calls cudaIpcCloseMemHandle, which is not supported"),
    ],
)
def test_a_failure_keeps_the_launches_so_far(calls, capfd, case, expected):
    run = jm.run([calls, case], check=False)
    assert names(run) == ["add"] and is_gone(int(capfd.readouterr().out))
    with pytest.raises(InputError, match=expected):
        jm.run([calls, case])


@pytest.mark.parametrize("case", ["host_hangs", "kernel_hangs"])
def test_the_time_limit_ends_a_hang(calls, capfd, case):
    jm.run([calls, "plain"], stdout=subprocess.DEVNULL)  # so that compiling takes none of the time
    run = jm.run(["sh", "-c", f"{calls} {case}; sleep 100"], time_limit=2)
    assert names(run) == ["add"] and "time limit" in run.stopped
    assert is_gone(int(capfd.readouterr().out), patience=5)


@pytest.mark.parametrize(("number", "case"), [(signal.SIGINT, "kernel_hangs"), (signal.SIGKILL, "host_hangs")])
@pytest.mark.slow
def test_a_signal_leaves_nothing_behind(calls, tmp_path, number, case):
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [sys.executable, "-m", "jaxmodel", "run", "-o", tmp_path / "kept", "--", calls, case]
    environment = os.environ | {"TMPDIR": str(scratch)}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
        pid = int(process.stdout.readline())
        process.send_signal(number)
        output = process.stdout.read()
    assert is_gone(pid, patience=5) and not os.listdir(scratch)
    if number == signal.SIGINT:
        assert process.returncode == 130 and "add on h100" in output
        assert names(jm.open_traces(tmp_path / "kept")) == ["add"]


def test_each_process_of_a_script_is_an_application(calls):
    run = jm.run(["sh", "-c", f"{calls} plain && {calls} plain"])
    assert len(run) == 10 and run[0].application == run[4].application != run[5].application


def test_the_command_prints_what_predict_would(calls, capfd, tmp_path):
    result = command("run", "--gpu", "a100", "--json", "-o", tmp_path / "kept", "--", calls, "plain", "--set", "a=1")
    assert capfd.readouterr() == ("", "plain is right\n")
    again = command("predict", tmp_path / "kept", "--gpu", "a100", "--warm", "--json").json
    assert result.json["warm"] and result.json["cycles"] == pytest.approx(again["cycles"])
    assert result.json["copies"]["host_to_device"]["bytes"] == 1024
    assert not command("run", "--each", 1, "--json", calls, "plain").json["warm"]
    failed = command("run", "--json", "--", calls, "status")
    assert failed.code == 1 and "status 9" in failed.err and len(json.loads(failed.out)["kernels"]) == 1


def test_a_program_without_launches_is_no_error(calls):
    result = command("run", "--json", "--", calls, "idle")
    assert result.json["kernels"] == [] and "launched no kernel" in result.err


def test_sources_are_built_and_their_functions_linked(capfd):
    jm.run([APPLICATIONS / "caller.cu", APPLICATIONS / "callee.cu", "2"], "a100", flags="-rdc=true")
    assert {*capfd.readouterr().out.splitlines()} == {"2.5 2", "2e-38 2e-38", "6 4", "-2 -2", "4 6", "7 7", "0.5 8"}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_makefile_for_an_old_gpu_builds_a_program_with_source_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text("__global__ void k(int* x) {\n  *x = TWO;\n}\nvoid launch(int* x) { k<<<1, 1>>>(x); }\n")
    Path("main.cpp").write_text(
        "#include <cuda_runtime_api.h>\nvoid launch(int*);\n"
        "int main() { int* x; cudaMallocManaged((void**)&x, 4); launch(x); cudaDeviceSynchronize(); return *x - 2; }\n"
    )
    Path("Makefile").write_text(
        "app: k.o main.o\n\tg++ $^ -L$(CUDA_PATH)/lib64 -lcudart_static -o $@\n"
        "k.o: k.cu\n\tnvcc -arch sm_35 -gencode=arch=compute_60,code=sm_60 '-DTWO=1 + 1' -c $<\n"
    )
    (trace,) = jm.run("app", "a100", build="make")
    assert trace.launch.sm_version == 80 and "*x = TWO;" in next(trace.chunks()).code["text"].to_pylist()
    with pytest.raises(InputError, match="the build, 'make other', ended with status 2"):
        jm.run("app", build="make other")


@pytest.mark.parametrize("options", [{"command": "k.cu"}, {"command": "./k", "build": "nvcc -arch=sm_90a k.cu -o k"}])
def test_a_program_may_use_what_only_its_own_architecture_has(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(
        '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }\nint main() { k<<<1, 128>>>(); }\n'
    )
    assert names(jm.run(gpu="h100", **options)) == ["k"]


def test_what_cannot_run_gets_one_line(calls, tmp_path):
    from jaxmodel.tracer.compile import toolkit
    from jaxmodel.tracer.runtime.stub import closed_library

    def message(*words, **options):
        with pytest.raises(InputError) as caught:
            jm.run(words, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    assert "no such program" in message(tmp_path / "absent")
    assert "no launch matches --only; it launched add, twice" in message(calls, "plain", only="gemm")
    assert "still running after 1,000 instructions" in message(calls, "kernel_hangs", max_steps=1000)
    assert "-cudart shared" in message("true")
    (tmp_path / "bad.cu").write_text("int main() { return x; }")
    assert 'bad.cu(1): error: identifier "x" is undefined' in message(tmp_path / "bad.cu")

    (tmp_path / "static.cu").write_text("__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    toolkit.run("nvcc", "static.cu", f"-L{toolkit.root() / 'lib'}", "-o", "static", folder=tmp_path)
    assert "has the CUDA runtime linked into it; build it again by adding --build" in message(tmp_path / "static")

    # The library is there to link against, and is gone when the program runs.
    (library := tmp_path / "libcublas.so").write_bytes(closed_library("libcublas.so.13", ["cublasCreate_v2"]))
    (tmp_path / "blas.c").write_text("void cublasCreate_v2(void); int main() { cublasCreate_v2(); }")
    subprocess.run(["gcc", "blas.c", library, "-Wl,--allow-shlib-undefined", "-o", "blas"], cwd=tmp_path, check=True)
    assert "calls cublasCreate_v2, of a closed library" in message(tmp_path / "blas")
