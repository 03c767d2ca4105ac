import os
import subprocess
import sys

import pytest
from command_line import run

import jaxmodel as jm
from jaxmodel.cli import COMMANDS, clear_cache
from jaxmodel.cli.parsing import repeat_options


def test_help_lists_every_command_without_heavy_imports():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxmodel", "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert all(f"  {name} " in result.stdout for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"jax", "pyarrow", "matplotlib", "scipy"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert f"Usage: jaxmodel {name}" in run(name, "--help").out


def test_ppt_gpus_options_have_a_group_of_their_own():
    usual, theirs = run("predict", "--help").out.split("What PPT-GPU's files leave out:")
    assert theirs.count("\n  --") == 6 and "--gpu" in usual and "--registers" not in usual


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["predict"],
        ["predict", "x", "--model", "no"],
        ["predict", "x", "--set", "sms"],
        ["gpus", "--set", "sms=1"],
    ],
)
def test_bad_usage_exits_with_2(arguments):
    assert run(*arguments)[:2] == (2, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "absent\x1b[2J"], "absent"),
        (["predict", "absent", "--gpu", "h1000"], "nearest is h100"),
        (["predict", "absent", "--set", "l2.sise=1MiB"], "l2.size"),
        (
            ["predict", "example:gemm_tiled", "--gpu", "a100", "--set", "sm.max_warps=8"],
            "32 warps, and sm.max_warps is 8",
        ),
        (["predict", "example:gemm_tiled", "--gpu", "a100", "--set", "l1.size=4KiB"], "l1.size is 4 KiB"),
        (["validate", "absent", "--measured", "absent.csv"], "absent.csv: No such file"),
        (["validate", "absent", "--measured", "absent.csv", "--plot", "a.doc"], ".png"),
    ],
)
def test_bad_input_is_one_line_and_exits_with_1(arguments, message):
    result = run(*arguments)
    assert (result.code, result.out) == (1, "")
    assert message in result.err and result.err.removesuffix("\n").isprintable()


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left", "f"), 1)])
def test_interruptions_leave_no_traceback(monkeypatch, error, code):
    def fail():
        raise error

    monkeypatch.setattr(clear_cache, "cache_folder", fail)
    assert run("clear-cache") == (code, "", "jaxmodel: f: No space left\n" if code == 1 else "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "jaxmodel", "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_an_option_takes_several_values_but_no_trace():
    spread = repeat_options(["--measured", "a.csv", "b.csv", "traces", "--set", "sms=1", "l2.size=x2", "k.traceg"])
    assert " ".join(spread) == "--measured a.csv --measured b.csv traces --set sms=1 --set l2.size=x2 k.traceg"


def test_gpus():
    assert [gpu["name"] for gpu in run("gpus", "--json").json["gpus"]].count("a100") == 1
    assert all(name in run("gpus").out for name in jm.gpu_names())
    changed = run("gpus", "A100", "--set", "l2.size=25MiB", "--json").json
    assert (changed["parameters"]["l2.size"], changed["parameters"]["sms"]) == (25 * 2**20, 108)
    assert changed["sources"]["l2.size"] == "set by the user"
    assert "assumed" in run("gpus", "a100").out
