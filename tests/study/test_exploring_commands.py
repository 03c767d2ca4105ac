"""`sweep`, `sensitivity` and `optimize` as users run them, on the real model."""

import sys

import pyarrow.parquet as pq
import pytest
from command_line import run

import jaxmodel as jm

KERNELS = ("example:gemm_tiled", "example:saxpy", "--gpu", "a100")
PNG = b"\x89PNG"


def test_a_sweeps_rows_equal_predict(tmp_path):
    ranges = "sms=1:256", "l2.size=1MiB:x2", "clock=x0.5:x2", "l1.size=64KiB:x2", "sm.max_warps=32:128"
    result = run("sweep", *KERNELS, "--vary", *ranges, "--samples", 4, "-o", tmp_path / "out.parquet")
    assert "4 rows" in result.out
    for row in pq.read_table(tmp_path / "out.parquet").to_pylist():
        settings = [f"{key}={row[key]}" for key in (text.partition("=")[0] for text in ranges)]
        predicted = run("predict", *KERNELS, "--set", *settings, "--json").json
        names = "cycles", "seconds", "joules", "watts"
        assert [row[name] for name in names] == pytest.approx([predicted[name] for name in names], rel=1e-5)


def test_rows_by_kernel_equal_predict(tmp_path):
    (tmp_path / "list.csv").write_text("label,sms\nhalf,x0.5\n")
    result = run("sweep", *KERNELS, "--designs", tmp_path / "list.csv", "--per-kernel", "-o", tmp_path / "out.parquet")
    assert "half" in result.out and "saxpy" in result.out
    kernels = run("predict", *KERNELS, "--set", "sms=54", "--json").json["kernels"]
    for row, kernel in zip(pq.read_table(tmp_path / "out.parquet").to_pylist(), kernels, strict=True):
        names = "cycles", "l1_hit_rate", "l2_hit_rate"
        assert row["bottleneck"] == kernel["bottleneck"]
        assert [row[name] for name in names] == pytest.approx([kernel[name] for name in names], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "drawn"),
    [
        (["sms+l2.size=x0.5,x1,x2"], "sms, with l2.size"),
        (["sms=8:64:8", "l2.size=1MiB:8MiB:x2"], "8MiB"),
        (["sms=8:64", "l2.size=1MiB:8MiB", "--samples", 50], "Pareto front"),
        (["sms=8:64:8", "l2.size=1MiB:8MiB:x2", "--pareto"], "Pareto front"),
        (["sms=8:64:8", "clock=x0.5,x1", "--pareto", "energy", "time"], "a100"),
        (["sms=8:64:8", "clock=x0.5,x1", "--pareto", "time,area,power", "--max-area", "500mm2"], "budget"),
    ],
)
def test_the_plot_suits_the_sweep(tmp_path, options, drawn):
    result = run("sweep", *KERNELS, "-o", tmp_path / "out.csv", "--plot", tmp_path / "plot.svg", "--vary", *options)
    assert result.code == 0, result.err
    assert f"<!-- {drawn} -->" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ([], 2, "--vary"),
        (["--vary", "sms"], 2, "KEY=VALUE"),
        (["--vary", "sms=1", "--weights", "a,b"], 2, "--weights"),
        (["--vary", "sms=1", "sms=2"], 1, "twice"),
        (["--vary", "sms=1:9999:1", "l2.ways=1:9999:1", "l1.ways=1:100:1"], 1, "9,998,000,100 designs"),
        (["--vary", "sms=1", "-o", "out.xlsx"], 1, ".parquet or .csv"),
        (["--vary", "sms=1", "--pareto", "time"], 1, "two or three"),
        (["--vary", "sms=1", "--max-power", "0"], 2, "above 0"),
        (["--vary", "sms=1", "--scale", "0.5"], 1, "from 1"),
        (["--vary", "sms=1", "--cluster", "local"], 1, ".[cluster]"),
    ],
)
def test_a_bad_sweep_is_refused_before_traces_are_read(tmp_path, monkeypatch, options, code, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("sweep", "absent", "-o", "out.csv", *options)
    assert result.code == code and words in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_sensitivity_agrees_with_predict(tmp_path):
    result = run("sensitivity", *KERNELS, "--json", "--plot", tmp_path / "plot.png").json
    own, doubled = (run("predict", *KERNELS, "--set", f"sms={sms}", "--json").json for sms in ("x1", "x2"))
    assert result["doubled"]["sms"] == pytest.approx(doubled["seconds"] / own["seconds"], rel=1e-4)
    assert result["joules_doubled"]["sms"] == pytest.approx(doubled["joules"] / own["joules"], rel=1e-4)
    assert result["watts_doubled"]["sms"] == pytest.approx(doubled["watts"] / own["watts"], rel=1e-4)
    faster = run("predict", *KERNELS, "--set", "clock=x1.01", "--json").json
    assert result["joules_elasticity"]["clock"] == pytest.approx(100 * (faster["joules"] / own["joules"] - 1), abs=0.05)
    for figures in result, *result["kernels"]:
        assert None not in figures["elasticity"].values()
        assert figures["elasticity"]["clock"] < 0
    assert (tmp_path / "plot.png").read_bytes().startswith(PNG)
    shown = run("sensitivity", *KERNELS, "--vary", "sms=8:64", "l2.size=1MiB:8MiB", "--samples", 64).out
    assert "dram.bandwidth" in shown and "Sobol" in shown


def test_optimize_writes_the_spec_that_it_reports(tmp_path):
    options = *KERNELS, "--vary", "sms=8:256", "l2.size=1MiB:x2", "--max-area", 600
    result = run("optimize", *options, "-o", tmp_path / "best.toml", "--json").json
    best = jm.gpu(tmp_path / "best.toml")
    assert result["design"] == {name: best[name] for name in ("sms", "l2.size")}
    assert result["area"] == pytest.approx(jm.area(best)) and result["area"] <= 600
    predicted = run("predict", *KERNELS[:2], "--gpu", tmp_path / "best.toml", "--json").json
    assert result["seconds"] == pytest.approx(predicted["seconds"], rel=1e-5)
    shown = run("optimize", *options, "--geomean", "--minimize", "edp", "--plot", tmp_path / "tried.svg").out
    assert "estimated area" in shown and "geometric mean speed-up" in shown
    assert "<!-- budget -->" in (tmp_path / "tried.svg").read_text()


@pytest.mark.parametrize(
    ("kernel", "resources"),
    [
        ("micro_dram_read", {"dram.bandwidth"}),
        ("micro_throughput_fp64", {"pipes.fp64.lanes"}),
        ("micro_chase_l1", {"l1.latency"}),
        ("micro_shared_conflict_32", {"shared.banks", "l1.bandwidth"}),
    ],
)
def test_a_micro_kernel_ranks_its_own_resource_first(shared, kernel, resources):
    ranked = run("sensitivity", shared / "corpus" / "traces" / kernel, "--gpu", "h200", "--json").json["elasticity"]
    assert next(key for key in ranked if key not in ("clock", "sms")) in resources


def test_a_sweep_under_a_power_budget_names_its_fastest_design_and_what_that_is_compared_with(tmp_path):
    options = "--vary", "sms=54,108", "clock=x0.5,x1", "--scale", 16, "--max-power", 180, "--plot", tmp_path / "map.svg"
    result = run("sweep", *KERNELS, *options, "-o", tmp_path / "out.parquet")
    fastest = pq.read_table(tmp_path / "out.parquet").sort_by("seconds").to_pylist()[0]
    assert f"The fastest has sms {fastest['sms']}, clock " in result.out and "within 180 W" in result.out
    assert "--set power.limit=180" in result.err and "grey: over budget" in (tmp_path / "map.svg").read_text()
