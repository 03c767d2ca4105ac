"""Every library does its part, in silence. `.ci/ends` runs this with the lowest and the newest versions."""

import json
import os
import subprocess
import sys

import pytest
from command_line import run

SCRIPT = """
import sys
from jaxmodel.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as end:
        assert not end.code, command
"""
PREDICT = "predict example:saxpy example:bfs_frontier --gpu h100 --json"
CHECKS = {
    "JAX_DEBUG_NANS": "1",
    "JAX_DEBUG_INFS": "1",
    "JAX_CHECK_TRACER_LEAKS": "1",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_TRANSFER_GUARD": "disallow",
}


def output_of(folder, *commands, **environment):
    """Warnings are shown as to a Python user, though the command line would hide them."""
    shown = [f"-Wdefault::{kind}Warning" for kind in ("User", "Runtime", "Future")] + ["-Wignore::DeprecationWarning"]
    arguments = [sys.executable, *shown, "-c", SCRIPT, *commands]
    result = subprocess.run(arguments, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert [line for line in result.stderr.splitlines() if not line.startswith("note: ")] == []
    assert result.returncode == 0
    return result.stdout


def cycles(output):
    return json.loads(output.splitlines()[0])["cycles"]


@pytest.mark.slow
def test_jax_s_checks_of_a_user_s_program_change_nothing(tmp_path):
    assert cycles(output_of(tmp_path, PREDICT, **CHECKS)) == pytest.approx(run(*PREDICT.split()).json["cycles"])


@pytest.mark.skipif("JAXMODEL_ENDS" not in os.environ, reason="the other tests cover the installed versions")
def test_the_commands_work_and_their_compiled_code_loads(tmp_path):
    (tmp_path / "m.csv").write_text("kernel,cycles\nsaxpy,20000\n")
    first = output_of(
        tmp_path,
        PREDICT,
        "--help",
        "predict --help",
        "convert example:saxpy -o saxpy",
        "trace example:transpose.cu --kernel transpose<float> --grid 1 --block 32,8 -o traced"
        " --arg random:float32:1024 --arg zeros:float32:1024 --arg 32",
        "predict saxpy traced --gpu h100",
        "sweep saxpy --gpu h100 --vary sms=8:256 --samples 8 -o out.parquet --plot out.png",
        "validate saxpy --gpu h100 --measured m.csv",
        "report saxpy --gpu h100 -o out.html",
    )
    assert {"out.parquet", "out.png", "out.html"} < {path.name for path in tmp_path.iterdir()}
    assert (
        cycles(output_of(tmp_path, PREDICT))
        == cycles(first)
        == pytest.approx(float(os.environ["JAXMODEL_ENDS"]), rel=1e-4)
    )
