"""A model with closed forms, so that studies have known answers and compile at once.

cycles = instructions / sms + bytes x clock / dram.bandwidth + launch.latency
"""

import jax.numpy as jnp
import numpy as np

from jaxmodel.model.occupancy import occupancy
from jaxmodel.model.predict import MODELS
from jaxmodel.model.prediction import STACK, Traffic, prediction


def _toy(kernel, gpu, warm):
    fit, work = occupancy(kernel, gpu), kernel.demand.instructions
    shares = {
        "sms": work / gpu["sms"],
        "dram.bandwidth": moved(kernel) * gpu["clock"] / gpu["dram.bandwidth"],
        "launch.latency": gpu["launch.latency"] * (not warm) + 0 * work,
    }
    cycles = sum(shares.values())
    traffic = Traffic(*(jnp.full((), 0.5) for _ in Traffic._fields))
    return prediction(
        kernel,
        gpu,
        fit,
        traffic,
        cycles,
        cycles,
        dict.fromkeys(STACK, cycles),
        {},
        {key: {"": share} for key, share in shares.items()},
    )


def moved(arrays):
    return 32 * arrays.demand.sectors.sum(-1)


def terms(profile):
    """Each kernel's instructions and bytes."""
    return np.float64(profile.arrays.demand.instructions), np.float64(moved(profile.arrays))


def seconds(profile, gpu):
    """The oracle, for each kernel."""
    work, moved = terms(profile)
    return (work / gpu["sms"] + gpu["launch.latency"]) / gpu["clock"] + moved / gpu["dram.bandwidth"]


def install(monkeypatch):
    monkeypatch.setitem(MODELS, "toy", _toy)
