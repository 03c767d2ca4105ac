"""The public functions, called as a newcomer calls them."""

import numpy as np
import pytest
from command_line import run

import jaxmodel as jm

TRACE = "example:gemm_tiled"


@pytest.fixture(scope="module")
def profile():
    return jm.profile(TRACE)


@pytest.mark.parametrize(
    "call",
    [
        lambda *given: jm.predict(*given).cycles.tolist(),
        lambda *given: jm.summarize(*given).kernels,
        lambda *given: jm.cache(*given).l2_hit_rate.tolist(),
        lambda *given: jm.sweep(*given, {"sms": [8]})["cycles"],
        lambda *given: jm.validate(*given, [20_000]).mape,
    ],
)
def test_traces_and_a_name_stand_for_a_profile_and_a_gpu(profile, call):
    assert call(TRACE, "A100") == call(profile, jm.gpu("a100"))


def test_mistakes_are_named(profile):
    gpu = jm.gpu("a100")
    for given, cause in [
        ((gpu, profile), "profile comes first"),
        ((profile.take([]), gpu), "no kernel"),
        ((profile, gpu.set({"sms": np.array([1, 2, 3])})), "sms must be one number"),
    ]:
        with pytest.raises(jm.InputError, match=cause):
            jm.predict(*given)


def test_numpy_scalars_are_values():
    assert jm.gpu("a100").set({"sms": np.float32(64)})["sms"] == 64


def test_a_notebook_shows_tables(profile):
    assert "gemm_tiled" in profile._repr_html_() and "1,782,400" in profile._repr_html_()
    assert jm.summarize(profile, "a100").kernels[0]["bottleneck"] in jm.predict(profile, "a100")._repr_html_()


def test_the_command_line_agrees():
    assert [gpu.name for gpu in jm.gpus()] == [gpu["name"] for gpu in run("gpus", "--json").json["gpus"]]
    assert run("--version").out.split() == ["jaxmodel", jm.__version__]
