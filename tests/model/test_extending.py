"""Users' own keys, terms and models."""

import pickle

import numpy as np
import pytest
from kernels import numbered, op, profile_of

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.mechanisms import launch
from jaxmodel.study.explore.evaluate import Study

BLOCKS, SMS, MILLION = 8, 2, 1e6
OLDER_THAN_THE_KEY = jm.gpu("h200").set({"sms": SMS, "sm.max_blocks": 2})


@pytest.fixture(scope="module")
def profile():
    return profile_of([[numbered([op("FADD", 2, 2)] * 10)]] * BLOCKS)


@pytest.fixture
def gpu():
    jm.add_key("toll.cycles", "cycles", 0, 1e9, MILLION, "A toll.", fit=True)
    yield OLDER_THAN_THE_KEY
    del KEYS["toll.cycles"]


def tolls(context):
    """One term of each kind, of which the key's last digit chooses one."""
    toll, labels = context.gpu["toll.cycles"], ("toll.cycles", "the toll")
    yield jm.Fixed(toll * (toll % 10 == 0), *labels, "sync")
    yield jm.Delay(toll * (toll % 10 == 1), *labels, "sync", event="block")
    yield jm.Station(toll * (toll % 10 == 2), *labels, "sync", resource="booth")
    yield jm.Station(toll * (toll % 10 == 3), *labels, "sync", resource="bridge", scope="chip")


def test_each_kind_of_term_takes_its_time_and_its_blame(profile, gpu):
    each = gpu.set({"toll.cycles": MILLION + np.arange(4)})
    four = profile.take([0] * 4)
    kernels = jm.summarize(four, gpu, jm.predict(four, each, jm.Model().plus(tolls))).kernels
    # Once; in each of two waves; for each of an SM's blocks; for every block.
    for kernel, times in zip(kernels, (1, 2, BLOCKS / SMS, BLOCKS), strict=True):
        assert kernel["cycles"] == pytest.approx(times * MILLION, rel=0.01)
        assert kernel["cycle_stack"]["sync"] == pytest.approx(times * MILLION, rel=0.01)
        assert kernel["bottleneck"] == "toll.cycles" and kernel["verdict"].startswith("The toll takes")


def plain_model(kernel, gpu, warm):
    return gpu["toll.cycles"] * kernel.grid.blocks / gpu["sms"]


def test_every_study_takes_a_function_and_its_key(profile, gpu):
    options = {"model": plain_model}
    swept = jm.sweep(profile, gpu, {"toll.cycles": [1000, 3000]}, **options)
    assert swept["cycles"].to_pylist() == [4000, 12000]
    ranked = {row["key"]: row for row in jm.sensitivity(profile, gpu, **options).to_pylist()}
    assert (ranked["toll.cycles"]["elasticity"], ranked["toll.cycles"]["doubled"]) == pytest.approx((1, 2))
    best = jm.optimize(profile, gpu, {"toll.cycles": "500:900", "sms": "1:4"}, max_area=1000, **options).to_pylist()[0]
    assert (best["toll.cycles"], best["sms"]) == pytest.approx((500, 4), rel=0.01)
    fitted = jm.calibrate(profile.take([0] * 6), gpu, [6 * MILLION] * 6, ["toll.cycles"], **options)
    assert fitted.gpu["toll.cycles"] == pytest.approx(1.5 * MILLION, rel=0.01)


@pytest.mark.slow
def test_a_study_brings_its_keys_to_a_worker(profile, gpu):
    sent = pickle.dumps(Study(profile, gpu, np.ones(1), "default"))
    del KEYS["toll.cycles"]
    pickle.loads(sent).evaluate({"toll.cycles": np.array([1.0])})
    assert KEYS["toll.cycles"].default == MILLION


def test_a_mechanism_that_changed_gives_its_new_answer(profile):
    extra = [0.0]
    model = jm.Model((launch.terms, lambda context: [jm.Fixed(extra[0], "clock", "a pause")]))
    before = jm.predict(profile, "h200", model).cycles[0]
    extra[0] = 500.0
    assert jm.predict(profile, "h200", model).cycles[0] == pytest.approx(before + 500)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (5.0, "returns terms"),
        (jm.Fixed(1.0, "no.such_key", "x"), "unknown hardware key"),
        (jm.Fixed(1.0, "clock", "x", "nowhere"), "its stack must be"),
        (jm.Delay(1.0, "clock", "x", event="never"), "its event must be"),
        (jm.Station(1.0, "clock", "x", resource="r", scope="rack"), "its scope must be"),
    ],
)
def test_a_wrong_term_is_named(profile, term, message):
    with pytest.raises(jm.InputError, match=message):
        jm.predict(profile, "h200", jm.Model((lambda context: [term],)))


@pytest.mark.parametrize("name", ["l2.size", "l2.size.more", "pipes.fp32", "Toll", "toll"])
def test_a_key_that_clashes_or_is_misspelt_is_refused(name):
    with pytest.raises(jm.InputError):
        jm.add_key(name, "cycles", 0, 1, 0, "")
