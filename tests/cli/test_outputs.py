"""No command destroys what it reads, however indirectly."""

import shutil
import signal
import subprocess
import sys

import pytest
from command_line import run
from kernels_by_hand import read_lines, write_kernel
from trace_text import save

import jaxmodel as jm
from jaxmodel.files import atomic, job, will_read, will_write


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [write_kernel(tmp_path / "app", read_lines(range(4)), id=number).name for number in (1, 2)]
    save(tmp_path, "\n".join(names), "app/kernelslist.g")
    save(tmp_path, "kernel-1.trace\nkernel-2.trace\n", "app/kernelslist")
    save(tmp_path, f"../app/{names[0]}\n", "lists/mine.txt")
    save(tmp_path, 'base = "a100"\n', "base.toml")
    save(tmp_path, 'base = "base.toml"\n', "mine.toml")
    save(tmp_path, "kernel,cycles\nk,5000\nk,5000\n", "m.csv")
    save(tmp_path, "sms\n8\n", "designs.csv")
    shutil.copy("m.csv", "m.svg")
    (tmp_path / "link.html").symlink_to(f"app/{names[1]}")
    jm.convert("app", "conv")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "report app -o app/kernel-1.traceg",
        "report app -o app/kernelslist.g",
        "report app -o app/kernelslist",
        "report . -o link.html",
        "report lists/mine.txt -o app/kernel-1.traceg",
        "report conv/launches.parquet -o conv/steps.parquet",
        "report app --gpu a100 --gpu mine.toml -o base.toml",
        "sweep conv --vary sms=10,20 -o conv/launches.parquet",
        "sweep app --designs designs.csv -o designs.csv",
        "calibrate app --measured m.csv --gpu mine.toml -o mine.toml",
        "calibrate app --measured m.csv -o m.csv",
        "optimize app --gpu mine.toml --vary sms=8:16 --max-area 900 -o base.toml",
        "validate app --measured m.svg --plot m.svg",
        "convert conv --launches 1 -o conv",
        "convert app -o app",
        "convert app -o .",
    ],
)
def test_an_output_that_is_or_holds_an_input_is_refused(study, command):
    before = contents(study)
    result = run(*command.split())
    assert result.code == 1 and ("is one of the inputs" in result.err or "not what `convert` wrote" in result.err)
    assert contents(study) == before


def test_python_calls_refuse_too_but_may_replace_what_an_earlier_call_read(study):
    with pytest.raises(jm.InputError, match="one of the inputs"):
        jm.convert("conv", "conv", launches=1)
    assert len(jm.open_traces(jm.convert("app", "conv", launches=1))) == 1
    jm.write_spec(jm.gpu("mine.toml").set({"sms": 3}), "mine.toml")
    assert jm.gpu("mine.toml")["sms"] == 3


def test_a_job_may_read_what_it_wrote_but_not_write_what_it_read(study):
    with job():
        will_write("m.csv")
        with atomic("m.csv") as scratch:
            scratch.write_text("new")
        will_read("m.csv")
        with pytest.raises(jm.InputError, match="one of the inputs"), atomic("m.csv"):
            pass


STOPPED_WHILE_WRITING = """
import os, sys
from jaxmodel.cli import main
from jaxmodel.traces import conversion
conversion._Writer.add = lambda *_: os.kill(os.getpid(), int(sys.argv[1]))
main(["convert", "app", "-o", "conv"])
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_terminated_run_leaves_no_litter(study, name):
    before, number = (contents(study), set(study.iterdir())), getattr(signal, name)
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"{name} is ignored here")
    result = subprocess.run([sys.executable, "-c", STOPPED_WHILE_WRITING, str(int(number))], capture_output=True)
    if name == "SIGKILL":  # which nothing can catch, so the next run clears up
        assert set(study.iterdir()) > before[1] and run("convert", "app", "-o", "conv").code == 0
    else:
        assert (result.returncode, result.stderr) == (128 + number, b"")
    assert (contents(study), set(study.iterdir())) == before
