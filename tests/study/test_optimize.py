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
