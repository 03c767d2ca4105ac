from dataclasses import replace

import pytest
from command_line import run

import jaxmodel as jm

KERNELS = "example:gemm_tiled", "example:saxpy"


def test_two_designs_are_two_predictions():
    result = run("compare", *KERNELS, "--gpu", "a100", "--gpu", "h100", "--set", "sms=64", "--json").json
    before, after = (run("predict", *KERNELS, "--gpu", g, "--set", "sms=64", "--json").json for g in ("a100", "h100"))
    pairs = zip([before, *before["kernels"]], [after, *after["kernels"]], strict=True)
    for record, (one, another) in zip([result, *result["kernels"]], pairs, strict=True):
        assert record["speedup"] == pytest.approx(one["seconds"] / another["seconds"])
        assert record["energy_gain"] == pytest.approx(one["joules"] / another["joules"], rel=1e-5)
        assert record["speedup_low"] < record["speedup"] < record["speedup_high"]
        assert sum(record["moved"].values()) == pytest.approx(another["seconds"] - one["seconds"], rel=1e-4)
    first, second = (kernel["speedup"] for kernel in result["kernels"])
    assert result["geomean_speedup"] == pytest.approx((first * second) ** 0.5)


def test_errors_that_both_sides_share_cancel(mix):
    gpu = jm.gpu("h100")
    same, near, far = (jm.compare(mix, gpu, gpu.set({"clock": clock})).whole for clock in ("x1", "x0.95", "x0.5"))
    assert (same["speedup_low"], same["speedup"], same["speedup_high"]) == (1, 1, 1)
    assert 1 < near["speedup_high"] / near["speedup"] < far["speedup_high"] / far["speedup"]


def test_two_versions_of_a_kernel_show_what_moved(tmp_path):
    versions = "example:transpose_tiled", "--with", "example:transpose_padded", "--gpu", "a100"
    (kernel,) = run("compare", *versions, "--json").json["kernels"]
    assert kernel["speedup"] > 1.2 and min(kernel["moved"], key=kernel["moved"].get) == "memory_structural"
    shown = run("compare", *versions, "--plot", tmp_path / "both.pdf").out
    assert shown.startswith("transpose_tiled > transpose_padded: a speed-up of")
    assert b"/Type3" not in (tmp_path / "both.pdf").read_bytes()


def test_launches_pair_by_name_and_the_rest_count_in_the_whole(mix):
    swapped = jm.compare(mix, "h100", other_profile=mix.take([1, 0]))
    assert [kernel["speedup"] for kernel in swapped.kernels] == [1, 1]
    fewer = jm.compare(mix, "h100", other_profile=mix.take([1]))
    assert [(launch["side"], launch["short_name"]) for launch in fewer.unpaired] == [("before", "gemm_tiled")]
    seconds = jm.predict(mix, "h100").seconds.tolist()
    assert fewer.speedup == pytest.approx(sum(seconds) / seconds[1])


def test_set_alone_makes_the_second_design():
    by_set, by_change = (run("compare", *KERNELS, o, "sms=x4", "--json") for o in ("--set", "--change"))
    assert by_set.json == by_change.json and by_set.json["after"]["gpu"] == "h100 with sms=x4"
    assert "the second design is starved of blocks" in by_set.err and "is far from every card" in by_set.err
    assert run("compare", *KERNELS).code == run("compare", *KERNELS, *["--gpu", "a100"] * 3).code == 2


def test_predict_draws_its_cycle_stacks_alike_each_time(tmp_path):
    for name in "one.svg", "two.svg":
        assert run("predict", *KERNELS, "--plot", tmp_path / name).code == 0
    drawn = (tmp_path / "one.svg").read_text()
    assert drawn == (tmp_path / "two.svg").read_text() and "<!-- saxpy -->" in drawn and "<!-- memory data -->" in drawn


def test_names_pair_in_full(mix):
    def named(names):
        kernels = (replace(k, launch=replace(k.launch, name=name)) for k, name in zip(mix.kernels, names, strict=True))
        return replace(mix, kernels=tuple(kernels))

    profile = named(["library_" * 8 + tile for tile in ("64", "128")])
    assert [k["speedup"] for k in jm.compare(profile, "h100", other_profile=profile.take([1, 0])).kernels] == [1, 1]


def test_each_side_says_if_its_gpu_is_of_another_generation():
    assert "another generation than a100" in run("compare", KERNELS[0], "--gpu", "h100", "--gpu", "a100").err


def test_two_builds_of_a_kernel_get_a_bar_each(mix, tmp_path):
    twice = mix.take([1, 1])
    builds = replace(twice, kernels=tuple(replace(k, source=f"v{i}/k.traceg") for i, k in enumerate(twice.kernels)))
    (chart,) = jm.plot_stacks(jm.summarize(builds, "h100"), tmp_path / "stacks.svg").axes
    assert [label.get_text() for label in chart.get_yticklabels()] == ["saxpy (v0)", "saxpy (v1)"]
