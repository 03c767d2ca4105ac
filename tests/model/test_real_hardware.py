"""The corpus against the card that it was measured on. bench/accuracy.py has the figures; these are the limits."""

import csv

import numpy as np
import pytest

import jaxmodel as jm

pytestmark = pytest.mark.slow  # they profile the whole corpus


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def corpus(shared):
    profile = jm.profile(shared / "corpus/traces")
    return profile, {kernel.source.split("/")[-2]: index for index, kernel in enumerate(profile.kernels)}


def test_instruction_counts(corpus, shared):
    profile, index = corpus
    for row in table(shared / "corpus/counts.csv"):
        kernel = profile.kernels[index[row["name"]]]
        assert kernel.warp_instructions == int(row["warp_instructions"])
        assert kernel.thread_instructions == int(row["thread_instructions"])
        assert not kernel.unknown_opcodes


@pytest.mark.parametrize(("sms", "carveout"), [("132", False), ("132", True), ("64", False), ("16", False)])
def test_cycles_on_the_h200(corpus, shared, sms, carveout):
    profile, index = corpus
    rows = [r for r in table(shared / "corpus/measured/h200.csv") if (r["sms"], bool(r["carveout"])) == (sms, carveout)]
    gpu = jm.gpu("h200").set({"sms": sms, "shared.carveout": rows[0]["carveout"] or 0})
    predicted = np.asarray(jm.predict(profile, gpu).cycles)[[index[row["workload"]] for row in rows]]
    errors = np.abs(predicted / [float(row["cycles"]) for row in rows] - 1)
    micro = np.array([row["workload"].startswith("micro_") for row in rows])
    assert errors[micro].mean() < 0.04 and errors[~micro].mean() < 0.065


@pytest.mark.parametrize(("trips", "measured"), [(10, 9576), (20, 14781), (40, 25446)])
def test_real_traces_on_an_h100_pcie(shared, trips, measured):
    profile = jm.profile(shared / f"samples/accelsim/v5_sm90_ffma_iters{trips}")
    assert jm.predict(profile, jm.gpu("h100pcie")).cycles[0] == pytest.approx(measured, rel=0.05)


def test_every_sample_is_predicted_on_an_old_and_a_new_gpu(shared):
    profile = jm.profile([*sorted(shared.glob("samples/accelsim/v*/kernel-*"))])
    for gpu in ("k40m", "h200"):
        assert (jm.predict(profile, jm.gpu(gpu)).cycles > 1000).all()
