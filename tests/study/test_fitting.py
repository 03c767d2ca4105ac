"""The fit on residuals whose answer is known, without the model."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxmodel as jm
from jaxmodel.study.calibrate.fitting import fittable

KEYS = ["l1.latency", "l2.latency", "dram.latency"]
START = jm.gpu("h100").set(dict(zip(KEYS, (30, 250, 600), strict=True)))
TRUTH = np.array([36, 200, 840])


def latency_sums(counts, measured, gpu):
    return jnp.log(counts @ jnp.stack([gpu[key] for key in KEYS]) / measured)


def observe(seed=0, noise=0.01, mix=(20, 3, 1)):
    rng = np.random.default_rng(seed)
    counts = rng.random((60, 3)) ** 3 * mix + 1e-3
    return counts, counts @ TRUTH * np.exp(rng.normal(0, noise, 60))


def fit(counts, measured, keys=KEYS, start=START, **options):
    return jm.fit(Partial(latency_sums, counts, measured), start, keys, **options)


def values(result):
    return np.array([result.gpu[key] for key in KEYS])


def test_uncertainties_match_the_scatter_of_repeated_fits():
    results = [fit(*observe(seed)) for seed in range(30)]
    scores = [np.log(values(r) / TRUTH) / [p.uncertainty for p in r.parameters] for r in results]
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3
    assert np.mean([r.noise for r in results]) == pytest.approx(0.01, rel=0.2)


def test_outliers_are_named_and_do_not_move_the_fit():
    counts, measured = observe()
    measured[[3, 17, 40]] *= [10, 0.2, 1000]
    result = fit(counts, measured)
    assert values(result) == pytest.approx(TRUTH, rel=0.01)
    assert np.flatnonzero(result.outliers).tolist() == [3, 17, 40]


def test_what_the_data_cannot_see_stays_put():
    result = fit(*observe(mix=(0, 3, 1)), keys=[*KEYS, "launch.latency"])
    assert [p.determined for p in result.parameters] == [False, True, True, False]
    assert (result.gpu["l1.latency"], result.gpu["launch.latency"]) == (30, START["launch.latency"])
    assert result.gpu.sources["l2.latency"] == "fitted"


def test_of_two_that_only_act_together_one_is_fitted():
    counts = np.outer(np.arange(1, 61), [8, 1, 0])
    result = fit(counts, counts @ TRUTH * 1.3, keys=KEYS[:2])
    (determined,) = (p for p in result.parameters if p.determined)
    assert np.abs(result.residuals).max() < 1e-3
    assert determined.uncertainty > 0.15


def test_bounds_whole_numbers_and_a_start_at_zero():
    def residuals(gpu):
        ratios = [gpu["dram.efficiency"] / 1.2, gpu["sms"] / 99.8, (100 + gpu["launch.turnover"]) / 350]
        return jnp.log(jnp.stack(ratios)).repeat(jnp.array([3, 10, 10]), total_repeat_length=23)

    fitted = jm.fit(residuals, START.set({"launch.turnover": 0}), ["dram.efficiency", "sms", "launch.turnover"]).gpu
    assert fitted["dram.efficiency"] <= 1
    assert (fitted["sms"], fitted["launch.turnover"]) == (100, pytest.approx(250, rel=0.01))


def test_cross_validation_never_sees_the_group_that_it_predicts():
    counts = np.repeat([[1.0, 0, 0], [0, 1, 0], [0, 1, 0]], 20, axis=0)
    result = fit(counts, counts @ TRUTH, groups=np.repeat(["a", "b", "c"], 20))
    assert result.folds == 3
    assert result.held_out[:20] == pytest.approx(np.log(30 / 36), abs=1e-5)
    assert np.abs(result.held_out[20:]).max() < 1e-3


def test_naming_keys():
    assert fittable(["L2.latency", "l?.latency"]) == ["l2.latency", "l1.latency"]
    assert "launch.latency" in fittable(None) and "sms" not in fittable(None)
    for name, message in [("l2.latncy", "nearest is 'l2.latency'"), ("sm.scheduler", "a choice")]:
        with pytest.raises(jm.InputError, match=message):
            fittable([name])


def test_a_key_with_no_slope_at_its_start_is_found():
    demands = np.array([100, 110, 120, 130, 140])

    def residuals(gpu):
        return jnp.log(jnp.maximum(demands * 1000 / gpu["l2.bandwidth"], 80) / demands)

    fitted = jm.fit(residuals, START.set({"l2.bandwidth": 3000}), ["l2.bandwidth"]).gpu
    assert fitted["l2.bandwidth"] == pytest.approx(1000, rel=0.01)
