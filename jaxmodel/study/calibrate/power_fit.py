"""Fits the power keys to measured watts. The timing is fitted first, and stays as it is."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.energy import activity, is_power_key, watts
from jaxmodel.study.calibrate import fitting
from jaxmodel.study.calibrate.cases import Cases

# Watts alone cannot tell these from `energy.scale`.
_NOT_BY_DEFAULT = ("power.min_voltage", "energy.size_exponent")
DEFAULT_KEYS = [name for name in KEYS if is_power_key(name) and name not in _NOT_BY_DEFAULT]


def fit_power(
    cases: Cases,
    measured: np.ndarray,
    gpu: Gpu,
    keys: Sequence[str],
    groups: Sequence[Hashable],
    folds: int,
    source: str,
) -> fitting.Fit:
    """`measured` holds the watts of each case."""
    by_mode = [
        (activity(cases.profile.arrays, each.traffic, each.cycle_stack, each.cycles), each.seconds, each.clock)
        for each in jax.device_get(cases.predict(gpu)).values()
    ]
    events, seconds, clock = jax.tree.map(lambda *modes: np.where(cases.warm, modes[-1], modes[0]), *by_mode)

    def residuals(tried: Gpu) -> jax.Array:
        return jnp.log(watts(events, seconds, cases.own_gpus(tried).set({"clock": clock})) / measured)

    return fitting.fit(residuals, gpu, keys, groups=groups, folds=folds, source=source)
