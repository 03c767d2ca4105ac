import numpy as np
import pytest
import toy_model

import jaxmodel as jm
from jaxmodel.hardware.keys import KIB, MIB

pytestmark = pytest.mark.usefixtures("toy")

GPU = jm.gpu("h100")
RANGES = {"sms": (8, 256), "dram.bandwidth": "0.5TB/s:20TB/s", "l2.size": "2MiB:x2", "clock": "1GHz:x1"}


@pytest.mark.parametrize(("budget", "weights"), [(500, [1, 1]), (900, [1, 10])])
def test_the_optimum_is_the_best_way_to_split_the_budget(mix, budget, weights):
    table = jm.optimize(mix, GPU, RANGES, budget, weights=weights, model="toy")
    best = jm.apply_design(GPU, table)
    sms = np.arange(8.0, 257)[:, None]
    least = GPU.set({"sms": sms, "l2.size": 2 * MIB, "dram.bandwidth": np.zeros(1)})
    bandwidth = 1e12 * (budget - jm.area(least)) / GPU["area.dram_bandwidth"] / GPU["area.scale"]
    times = toy_model.seconds(mix, least.set({"dram.bandwidth": bandwidth.clip(1, 20e12)})) @ weights
    assert toy_model.seconds(mix, best) @ weights == pytest.approx(times.min(), rel=1e-3)
    assert table["area"][0].as_py() == jm.area(best) <= budget
    assert best["sms"].is_integer() and best["l2.size"] % (16 * KIB) == 0


def test_area_that_buys_nothing_is_not_spent(mix):
    best = jm.apply_design(GPU, jm.optimize(mix, GPU, RANGES, 1e6, model="toy"))
    assert (best["sms"], best["l2.size"], best["clock"]) == (256, 2 * MIB, pytest.approx(GPU["clock"], rel=1e-3))


def test_the_optimum_takes_listed_values_and_can_launch(mix):
    vary = {"sm.max_warps": "1:64", "sms": "200,50,100"}
    budget = jm.area(GPU.set({"sms": 150}))
    assert jm.optimize(mix, GPU, vary, budget, model="toy").select(list(vary)).to_pylist() == [
        {"sm.max_warps": 32, "sms": 100}
    ]


@pytest.mark.parametrize(
    ("vary", "budget", "words"),
    [(RANGES, 10, "smallest design"), (RANGES, np.nan, "smallest design"), ({"sm.max_warps": "1:8"}, 900, "launch")],
)
def test_an_impossible_request_says_why(mix, vary, budget, words):
    with pytest.raises(jm.InputError, match=words):
        jm.optimize(mix, GPU, vary, budget, model="toy")


GRID = {"sms": range(8, 257, 4), "clock": np.arange(600e6, 2001e6, 25e6)}


@pytest.mark.parametrize("minimize", ["time", "energy", "edp"])
@pytest.mark.slow
def test_under_a_power_cap_it_matches_a_whole_grid(mix, minimize):
    def figure(table):
        seconds, joules = table["seconds"].to_numpy(), table["joules"].to_numpy()
        return {"time": seconds, "energy": joules, "edp": seconds * joules}[minimize]

    every = jm.sweep(mix, GPU, GRID, model="toy")
    cap = np.quantile(every["watts"], 0.3)
    best = jm.optimize(mix, GPU, GRID, 900, max_power=cap, minimize=minimize, model="toy")
    allowed = (every["watts"].to_numpy() <= cap) & (every["area"].to_numpy() <= 900)
    assert best["watts"][0].as_py() <= cap
    assert figure(best)[0] == pytest.approx(figure(every)[allowed].min(), rel=2e-3)


def test_an_objective_a_constraint_and_a_derived_key_of_ones_own(mix):
    """The smallest chip that is as fast as one of 64 SMs, when each SM comes with its share of DRAM."""
    derive = {"dram.bandwidth": lambda gpu: gpu["sms"] * 2e10}
    deadline = 1.001 * toy_model.seconds(mix, GPU.set({"sms": 64, "dram.bandwidth": 64 * 2e10})).sum()
    (row,) = jm.optimize(
        mix,
        GPU,
        {"sms": (8, 256)},
        minimize=lambda prediction, gpu: jm.area(gpu),
        constraints=[lambda prediction, gpu: prediction.seconds.sum() - deadline],
        derive=derive,
        model="toy",
    ).to_pylist()
    assert (row["sms"], row["dram.bandwidth"]) == (64, 64 * 2e10)
    assert row["objective"] == pytest.approx(row["area"])


def test_the_result_is_buildable_and_takes_nothing_that_buys_nothing(mix):
    vary = {"shared.banks": (20, 600), "pipes.fp32.lanes": (70, 500), "l1.size": ("50KiB", "x2")}
    (row,) = jm.optimize(mix, GPU, vary, 900, model="toy").to_pylist()
    assert [row[key] for key in (*vary, "shared.max_size")] == [32, 96, 56 * KIB, 56 * KIB]


def test_it_says_what_is_free_and_when_the_lead_is_within_the_error(mix, caplog):
    vary = {"launch.latency": "x0.99:x1", "clock+l2.clock": "x1"}
    (row,) = jm.optimize(mix, GPU, vary, model="toy").to_pylist()
    assert row["speedup_low"] < 1 < row["speedup"] < row["speedup_high"]
    assert "charged for launch.latency, so" in caplog.text and "smaller than the model's error" in caplog.text
    with pytest.raises(jm.InputError, match="within --max-power 1: the nearest draws"):
        jm.optimize(mix, GPU, {"sms": (8, 16)}, max_power=1, model="toy")
