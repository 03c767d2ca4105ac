import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from command_line import run
from named_traces import write_trace

import jaxmodel as jm
from jaxmodel.cli.loading import default_gpu
from jaxmodel.study.calibrate.measurements import Measurement

GPU = jm.gpu("a100")
SHAPES = [(1, 1), (3, 4), (10, 1), (30, 8), (100, 2), (200, 1)]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    for index, (loads, blocks) in enumerate(SHAPES):
        write_trace(folder / f"w{index}", f"_Z2k{index}v", loads=loads, blocks=blocks)
    return folder


@pytest.fixture(scope="module")
def profile(traces):
    return jm.profile(traces)


def cycles(profile, warm=False, **changes):
    return np.array(jm.predict(profile, GPU.set(changes), warm=warm).cycles, float)


def table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def test_errors_and_what_is_left_unpaired(traces, profile, tmp_path):
    measured = cycles(profile)[:4] / [1.1, 0.8, 1, 1]
    rows = [*((f"k{i}", value, 0.25) for i, value in enumerate(measured)), ("$ghost$", 99, 0)]
    file = table(tmp_path / "m.csv", "kernel,cycles,l1_hit_rate", rows)
    result = run("validate", traces, "--measured", file, "--json", "--plot", tmp_path / "plot.png")
    whole = result.json
    assert [whole[name] for name in ("mape", "worst", "bias")] == pytest.approx([0.075, 0.2, 0.88**0.25 - 1], abs=1e-4)
    assert whole["correlation"] == pytest.approx(np.corrcoef(np.log([measured, cycles(profile)[:4]]))[0, 1], abs=1e-4)
    assert whole["counter_errors"] == {"l1_hit_rate": {"error": pytest.approx(0.25, abs=1e-3), "kernels": 4}}
    assert [row["short_name"] for row in whole["unpaired_traces"]] == ["k4", "k5"]
    assert "k4, k5" in result.err and "$ghost$" in result.err
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "mean error 7.5%, worst 20.0% (w1)" in run("validate", traces, "--measured", file).out


def test_each_row_has_its_own_settings_clock_and_launch_cost(profile, tmp_path):
    rows = [
        ("w3", "", "", "no", cycles(profile)[3] / 1410),
        ("w3", 1, 700, "no", cycles(profile, sms=1, clock=7e8)[3] / 700),
        ("w0", "", "", "yes", cycles(profile, warm=True)[0] / 1410),
        ("w5", "", 2000, "no", cycles(profile, clock=2e9)[5] / 2000),
    ]
    file = table(tmp_path / "m.csv", "workload,sms,mhz,warm,time_us", rows)
    validation = jm.validate(profile, GPU, file)
    assert len(validation.kernels) == 4 and validation.worst < 1e-4
    assert jm.validate(profile, GPU, file, warm=False).worst > 0.05
    assert "<table>" in validation._repr_html_()


def test_cycles_summed_over_sms_and_given_in_python(profile, tmp_path):
    file = table(tmp_path / "m.csv", "Kernel,elapsed_cycles_sm", [("_Z2k0v [7]", 108 * cycles(profile)[0])])
    for measured in (file, {"k0": cycles(profile)[0]}):
        assert jm.validate(profile, "a100", measured).mape < 1e-4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel,cycles\nother,5\n", "no measurement pairs with a trace: measured other; traced k0, k1, k2 and 3 more"),
        ("kernel,cycles\nk0,5\nk0,6\n", "k0 is measured 2 times and traced once"),
        ("kernel,cycles,grid\nk0,5,7\n", "line 2: .*k0 is measured with 7 blocks, but traced with 1 blocks"),
        ("kernel,cycles,sms\nk0,5,0\n", "line 2: sms = 0 is out of bounds"),
        ("kernel,cycles,mhz\nk0,5,0.001\n", "line 2: clock"),
    ],
)
def test_tables_that_do_not_fit_the_traces(traces, tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    result = run("validate", traces, "--gpu", "a100", "--measured", tmp_path / "m.csv")
    assert result.code == 1 and re.search(message, result.err)


@pytest.mark.slow
def test_calibrate_writes_a_spec_that_predicts_the_measurements(traces, profile, tmp_path):
    hidden = {"launch.latency": 1.4 * GPU["launch.latency"], "dram.latency": 1.2 * GPU["dram.latency"]}
    file = table(tmp_path / "m.csv", "workload,cycles", ((f"w{i}", c) for i, c in enumerate(cycles(profile, **hidden))))
    spec = tmp_path / "mine.toml"
    arguments = ["calibrate", traces, "--measured", file, "--fit", *hidden, "pipes.fp64.latency", "-o"]
    whole = run(*arguments, spec, "--json").json
    assert whole["mape"] < 0.01 and whole["cross_validated_mape"] < 0.03 and whole["mape_before"] > 0.15
    assert whole["undetermined"] == ["pipes.fp64.latency"]
    fitted = jm.gpu(spec)
    assert {key: fitted[key] for key in hidden} == pytest.approx(hidden, rel=0.02)
    assert fitted["pipes.fp64.latency"] == GPU["pipes.fp64.latency"]
    assert fitted.fitted_to == "6 measured launches in m.csv"
    assert jm.validate(profile, fitted, file).mape == pytest.approx(whole["mape"])
    assert "cross-validated" in run(*arguments, spec).out
    assert "one of the inputs" in run(*arguments, file).err


def test_a_profilers_count_of_sms_goes_into_the_spec(profile, tmp_path):
    rows = [(i, f"k{i}()", c, 68) for i, c in enumerate(cycles(profile, sms=68))]
    file = table(tmp_path / "m.csv", "ID,Kernel Name,gpc__cycles_elapsed.max,launch__sm_count", rows)
    assert jm.calibrate(profile, GPU, file, ["launch.latency"], folds=0).gpu["sms"] == 68


@pytest.mark.slow
def test_five_hidden_parameters_are_recovered_from_noisy_cycles(shared):
    # The quickest micro kernels to profile, among them one that isolates each parameter.
    folders = sorted(
        (shared / "corpus" / "traces").glob("micro_*"), key=lambda f: sum(p.stat().st_size for p in f.iterdir())
    )
    profile, start = jm.profile(folders[:36]), jm.gpu("h200")
    factors = {
        "launch.latency": 1.3,
        "dram.latency": 0.8,
        "l2.latency": 1.25,
        "l1.latency": 1.2,
        "pipes.fp32.latency": 1.5,
    }
    hidden = {key: factor * start[key] for key, factor in factors.items()}
    noise = np.exp(np.random.default_rng(0).normal(0, 0.01, len(profile)))
    result = jm.calibrate(profile, start, jm.predict(profile, start.set(hidden)).cycles * noise, list(hidden))
    assert {key: result.gpu[key] for key in hidden} == pytest.approx(hidden, rel=0.03)
    assert result.cross_validated_mape < 0.05


def test_our_tables_pair_with_the_corpus(shared):
    folders = sorted((shared / "corpus" / "traces").glob("micro_latency_*"))
    validation = jm.validate(jm.profile(folders), "h200", Path(__file__).parents[2] / "bench/measured/h200.csv")
    assert len(validation.kernels) == 4 * len(folders) > 0
    assert {kernel["workload"] for kernel in validation.kernels} == {folder.name for folder in folders}


def raw_page(path, profile, card):
    """60 MiB of L2, and a bus of 6,016 bits at 3,201 MHz."""
    attributes = ("display_name", "l2_cache_size", "global_memory_bus_width", "memory_clock_rate")
    header = "ID,Kernel Name,Device,gpc__cycles_elapsed.max," + ",".join(f"device__attribute_{a}" for a in attributes)
    figures = '"62,914,560"', '"6,016"', '"3,201,000"'
    return table(path, header, [(i, f"k{i}()", 0, round(c), card, *figures) for i, c in enumerate(cycles(profile))])


def test_what_the_profiler_states_of_the_card_goes_into_the_spec(traces, profile, tmp_path):
    file, spec = raw_page(tmp_path / "m.csv", profile, "NVIDIA RTX A4000"), tmp_path / "mine.toml"
    arguments = ["calibrate", traces, "--measured", file, "--folds", 0, "--fit", "launch.latency", "-o", spec]
    assert "the measurements give l2.size as 60MiB" in run(*arguments, "--gpu", "a100").err
    mine = jm.gpu(spec)
    assert (mine.description, mine["l2.size"]) == ("NVIDIA RTX A4000", 60 * 2**20)
    assert mine["dram.bandwidth"] == pytest.approx(4.814e12, rel=1e-3)
    assert run(*arguments, "--set", "l2.size=1MiB").code == 0 and jm.gpu(spec)["l2.size"] == 2**20


@pytest.mark.parametrize(
    ("card", "name"),
    [
        ("NVIDIA H100 PCIe", "h100pcie"),
        ("Tesla V100-SXM2-32GB (0)", "v100"),
        ("NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("NVIDIA T4", None),
    ],
)
def test_the_card_that_was_measured_is_the_default_gpu(traces, profile, tmp_path, card, name):
    chosen = run("validate", traces, "--measured", raw_page(tmp_path / "m.csv", profile, card), "--json").json["gpu"]
    assert chosen == (name or run("predict", traces, "--json").json["gpu"])


def test_the_card_wins_over_a_shipped_spec_but_not_over_the_users(profile, tmp_path):
    file = raw_page(tmp_path / "m.csv", profile, "NVIDIA A100-PCIE-40GB")
    stated = {"l2.size": "60MiB", "dram.bandwidth": 2 * 3201e6 * 6016 / 8}
    validation = jm.validate(profile, "a100", file)
    assert validation.column("predicted_cycles") == pytest.approx(cycles(profile, **stated))
    assert [note.split()[3] for note in validation.notes] == list(stated)
    slow = {"dram.bandwidth": "1GB/s"}
    validation = jm.validate(profile, GPU.set(slow), file)
    assert validation.column("predicted_cycles") == pytest.approx(cycles(profile, **stated | slow))
    assert "your 1GB/s is kept" in validation.notes[1]
    assert "not h100; try --gpu a100" in jm.validate(profile, "h100", file).notes[0]


@pytest.mark.parametrize("command", [jm.validate, jm.calibrate])
def test_rows_of_two_cards_are_refused(profile, tmp_path, command):
    files = [raw_page(tmp_path / f"{card}.csv", profile, card) for card in ("NVIDIA A10", "NVIDIA A40")]
    with pytest.raises(jm.InputError, match=r"A40.*A10.*one card at a time"):
        command(profile, GPU, files)


def test_a_fitted_spec_predicts_the_seconds_that_were_measured(profile, tmp_path):
    measured = cycles(profile, **{"clock": 1095e6, "launch.latency": 4000})
    rows = [(i, f"k{i}()", c, c / 1095) for i, c in enumerate(measured)]
    file = table(tmp_path / "m.csv", "ID,Kernel Name,gpc__cycles_elapsed.max,Duration (us)", rows)
    fitted = jm.calibrate(profile, GPU, file, ["launch.latency"], folds=0).gpu
    assert np.array(jm.predict(profile, fitted).seconds) == pytest.approx(measured / 1095e6, rel=0.005)


def test_choosing_launches_keeps_each_row_with_its_own(tmp_path):
    for launch in (1, 2, 3):
        write_trace(tmp_path / "t", "step", launch, loads=10 * launch)
    measured = cycles(jm.profile(tmp_path / "t"))
    file = table(tmp_path / "m.csv", "kernel,cycles", [("step", c) for c in measured])
    result = run("validate", tmp_path / "t", "--gpu", "a100", "--launches", 2, "--measured", file, "--json")
    assert [kernel["id"] for kernel in result.json["kernels"]] == [2]
    assert result.json["mape"] < 1e-4 and not result.err


@pytest.mark.parametrize("keys", ["own", None])
@pytest.mark.parametrize(("key", "factor"), [("launch.latency", 3), ("launch.latency", 1 / 3), ("dram.latency", 3)])
@pytest.mark.slow
def test_five_rows_find_a_key_that_is_three_times_off(profile, key, factor, keys):
    five = profile.take(range(5))
    result = jm.calibrate(five, GPU, cycles(five, **{key: factor * GPU[key]}), keys and [key], folds=0)
    assert result.gpu[key] == pytest.approx(factor * GPU[key], rel=0.05) and result.mape < 0.01


def test_a_fit_that_is_no_better_keeps_the_start(traces, profile, tmp_path):
    rows = [(f"w{i}", c) for i, c in enumerate(cycles(profile) * [1.03, 0.97, 1, 1, 1, 1])]
    arguments = ["--measured", table(tmp_path / "m.csv", "workload,cycles", rows), "--fit", "launch.latency"]
    result = run("calibrate", traces, "--gpu", "a100", *arguments, "-o", tmp_path / "mine.toml")
    assert "no better than the start, which is kept" in result.out
    assert jm.gpu(tmp_path / "mine.toml") == GPU


@pytest.mark.parametrize("command", ["predict", "cache", "sensitivity"])
def test_a_second_gpu_is_never_dropped(traces, command):
    result = run(command, traces, "--gpu", "a100", "--gpu=h100")
    assert result.code == 2 and "more than once" in result.err


def test_a_log_is_its_own_default_gpu(traces, tmp_path):
    options = "-gpgpu_n_clusters 2\n-gpgpu_n_cores_per_cluster 1\n-gpgpu_clock_domains 900:900:900:900\n"
    (tmp_path / "sim.log").write_text(options + "kernel_name = _Z2k0v \ngpu_sim_cycle = 900\n")
    result = run("validate", traces, "--measured", tmp_path / "sim.log", "--set", "clock=2GHz", "--json").json
    assert result["gpu"] == "sim" and "rows that state clock" in result["notes"][0]


@pytest.mark.parametrize(("capability", "chosen"), [(86, "rtx3090"), (75, "rtx2060")])
def test_a_card_known_only_by_its_capability_is_taken_for_the_one_that_was_traced_for(profile, capability, chosen):
    kernels = tuple(replace(k, launch=replace(k.launch, gpu="rtx3090")) for k in profile.kernels)
    assert default_gpu(replace(profile, kernels=kernels), [Measurement("k0", 9, capability=capability)])[0] == chosen
