import pytest
from command_line import run

import jaxmodel as jm
from jaxmodel.study.calibrate import calibration, validation

KERNELS = "example:gemm_tiled", "example:saxpy"
CLOCKS = range(600, 1401, 200)
TRUE = jm.gpu("a100").set({"energy.scale": "x1.4", "power.idle": "x0.6"})


@pytest.fixture(scope="module")
def rows(mix):
    """Kernel, MHz, cycles and watts of a card whose power keys are not the shipped ones."""
    summaries = {mhz: jm.summarize(mix, TRUE.set({"clock": mhz * 1e6})) for mhz in CLOCKS}
    return [(k["name"], mhz, k["cycles"], k["watts"]) for mhz, each in summaries.items() for k in each.kernels]


def table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.mark.parametrize(("heading", "factor"), [("watts", 1), ("power.draw [W]", 1), ("Power (mW)", 1000)])
def test_watts_are_read_in_their_units(mix, rows, tmp_path, heading, factor):
    path = table(tmp_path / "m.csv", f"kernel,mhz,cycles,{heading}", [(*row[:3], row[3] * factor) for row in rows])
    found = jm.validate(mix, TRUE, path)
    assert len(found.power) == len(found.kernels) == len(rows)
    assert found.watts_mape < 1e-5 and found.mape < 1e-5


def test_watts_alone_fit_the_power_keys_and_nothing_else(rows, tmp_path):
    path = table(tmp_path / "m.csv", "kernel,mhz,watts", [(name, mhz, watts) for name, mhz, _, watts in rows])
    options = *KERNELS, "--gpu", "a100", "--measured", path
    assert "10 measured watts: mean error" in run("validate", *options, "--plot", tmp_path / "watts.png").out
    keys = "energy.scale", "power.idle"
    result = run("calibrate", *options, "--fit", *keys, "-o", tmp_path / "card.toml", "--json").json
    assert result["power_fit"]["mape_before"] > 0.05 and result["watts_mape"] < 0.005
    fitted = jm.gpu(tmp_path / "card.toml")
    assert [fitted[key] for key in keys] == pytest.approx([TRUE[key] for key in keys], rel=0.03)
    assert fitted["l2.latency"] == TRUE["l2.latency"]
    refused = run("calibrate", *options, "--fit", "l2.latency", "-o", tmp_path / "card.toml")
    assert refused.code == 1 and "hold no times" in refused.err


def test_of_many_rows_a_sample_is_fitted_and_all_are_judged(mix, rows, tmp_path, monkeypatch):
    slower = [(name, mhz, cycles + 900, watts) for name, mhz, cycles, watts in rows]
    path = table(tmp_path / "m.csv", "kernel,mhz,cycles,watts", slower)
    whole = jm.validate(mix, "a100", path)
    for module in (calibration, validation):
        monkeypatch.setattr(module, "MOST_CASES", 4)
    result = jm.calibrate(mix, "a100", path, ["launch.latency", "energy.scale"])
    assert result.before.column("error") == pytest.approx(whole.column("error"))
    assert result.mape < result.cross_validated_mape < whole.mape / 3 and len(result.after.kernels) == len(rows)
    assert result.power["mape"] == pytest.approx(result.after.watts_mape)
