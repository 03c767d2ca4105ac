"""How the kernels of a mix count towards one figure."""

import re
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.errors import InputError
from jaxmodel.names import demangle
from jaxmodel.profiles.profile import Profile

Weights = Sequence[float] | Mapping[str, float] | np.ndarray | None


def cost(seconds: Array, weights: Array, geomean: bool) -> Array:
    """Seconds: sum(w t), or exp(sum(w log t) / sum(w)), whose ratio between designs is the mean speed-up."""
    if geomean:
        return jnp.exp(jnp.sum(weights * jnp.log(seconds)) / jnp.sum(weights))
    return jnp.sum(weights * seconds)


def kernel_weights(profile: Profile, weights: Weights) -> np.ndarray:
    """A weight for each kernel: from a list of them, or from patterns of names. Unmatched kernels weigh 1."""
    if weights is None:
        return np.ones(len(profile), np.float32)
    values = _by_pattern(profile, weights) if isinstance(weights, Mapping) else np.asarray(weights, np.float64)
    if values.shape != (len(profile),):
        raise InputError(f"{values.size} weights for {len(profile)} kernels; give one each, or name them: gemm=2")
    if not (np.all((values >= 0) & (values < 1e18)) and values.max() > 1e-18):
        raise InputError("weights must be finite and not negative, and at least one must be above 0")
    return values.astype(np.float32)


def _by_pattern(profile: Profile, weights: Mapping[str, float]) -> np.ndarray:
    values = np.ones(len(profile))
    for pattern, weight in weights.items():
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise InputError(f"the weight's pattern {pattern!r} is not a regular expression: {error}") from None
        by_name = [bool(search(k.launch.name) or search(demangle(k.launch.name))) for k in profile.kernels]
        matches = by_name if any(by_name) else [bool(search(str(kernel.source))) for kernel in profile.kernels]
        if not any(matches):
            raise InputError(f"the weight's pattern {pattern!r} matches no kernel's name or file")
        values[matches] = weight
    return values
