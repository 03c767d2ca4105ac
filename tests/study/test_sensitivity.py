import numpy as np
import pytest
import toy_model

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.smooth import ceil

pytestmark = pytest.mark.usefixtures("toy")

GPU = jm.gpu("h100")
DESIGN = {name for name, key in KEYS.items() if key.role == "design"} - {"power.limit"}


def by_key(table, kernel=None):
    return {row["key"]: row for row in table.to_pylist() if row.get("kernel") == kernel}


def test_elasticities_are_the_terms_shares_of_the_time(mix):
    table = jm.sensitivity(mix, GPU, per_kernel=True, model="toy")
    seconds, memory = toy_model.seconds(mix, GPU), toy_model.terms(mix)[1] / GPU["dram.bandwidth"]
    shares = {None: memory.sum() / seconds.sum(), 0: memory[0] / seconds[0], 1: memory[1] / seconds[1]}
    for kernel, share in shares.items():
        rows = by_key(table, kernel)
        assert rows.keys() == DESIGN
        figures = [rows["dram.bandwidth"][name] for name in ("elasticity", "halved", "doubled")]
        assert figures == pytest.approx([-share, 1 + share, 1 - share / 2], abs=1e-5)
        assert rows["clock"]["elasticity"] == pytest.approx(share - 1, abs=1e-5)
        ranked = [abs(row["elasticity"]) for row in rows.values()]
        assert ranked == sorted(ranked, reverse=True) and np.count_nonzero(ranked) == 4
    assert jm.sensitivity(mix, GPU, model="toy") == table.slice(0, len(DESIGN)).drop_columns("kernel")


def test_a_change_that_is_not_possible_has_no_figure(mix):
    table = jm.sensitivity(mix, GPU.set({"sm.max_warps": 32}), per_kernel=True, model="toy")
    assert [by_key(table, kernel)["sm.max_warps"]["halved"] for kernel in (None, 0, 1)] == [None, None, 1]
    assert by_key(table)["dram.efficiency"]["doubled"] is None
    with pytest.raises(jm.InputError, match="cannot launch"):
        jm.sensitivity(mix, GPU.set({"sm.max_warps": 16}), model="toy")


@pytest.mark.parametrize(("sms", "waves_before", "waves_after"), [(132, 2, 2), (110, 3, 2)])
def test_a_count_has_the_elasticity_of_a_real_step(mix, sms, waves_before, waves_after):
    """256 blocks take two waves on any number of SMs from 128 to 255, whatever the smooth slope says."""

    def waves(kernel, gpu, warm):
        return ceil(256 / gpu["sms"])

    row = by_key(jm.sensitivity(mix.take([0]), GPU.set({"sms": sms}), model=waves))["sms"]
    step = np.ceil(1.25 * sms) / sms
    assert row["elasticity"] == pytest.approx(np.log(waves_after / waves_before) / np.log(step), abs=1e-5)


def test_the_models_constants_are_ranked_only_on_request(mix):
    assert "launch.lockstep" not in DESIGN
    assert "launch.lockstep" in by_key(jm.sensitivity(mix, GPU, constants=True, model="toy"))


def test_sobol_indices_of_a_sum_are_the_terms_shares_of_the_variance(mix):
    vary = {"launch.latency": (0, 4000), "dram.bandwidth": "2TB/s:4TB/s", "l1.ways": "1:8"}
    launch = (len(mix) * 4000 / GPU["clock"]) ** 2 / 12
    memory = np.var(toy_model.terms(mix)[1].sum() / np.linspace(2e12, 4e12, 10_000))
    rows = by_key(jm.sobol(mix, GPU, vary, model="toy"))
    for name, variance in {"launch.latency": launch, "dram.bandwidth": memory, "l1.ways": 0}.items():
        share = pytest.approx(variance / (launch + memory), abs=0.01)
        assert (rows[name]["first_order"], rows[name]["total_order"]) == (share, share)


def test_sobol_of_what_changes_nothing_is_zero(mix):
    assert jm.sobol(mix, GPU, {"l1.ways": "1:8"}, model="toy", samples=64)["total_order"].to_pylist() == [0]


def test_sobol_names_a_design_that_cannot_launch(mix):
    with pytest.raises(jm.InputError, match=r"cannot launch with sm\.max_warps=\d+"):
        jm.sobol(mix, GPU, {"sm.max_warps": "8:64"}, model="toy")
