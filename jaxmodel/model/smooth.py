"""Differentiable stand-ins for rounding, maxima and table look-ups."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

Number = Array | float

TINY = 1e-12


def snap(exact: Number, envelope: Number) -> Array:
    """The value of `exact`, with the slope of `envelope`."""
    return jax.lax.stop_gradient(jnp.asarray(exact)) + (envelope - jax.lax.stop_gradient(envelope))


def floor(x: Number) -> Array:
    # The margin keeps a quotient that is whole from being rounded down by its floating-point error.
    return snap(jnp.floor(x * (1 + 2e-7)), x)


def ceil(x: Number) -> Array:
    """At least 1. The envelope is flat below that."""
    return snap(jnp.maximum(jnp.ceil(x * (1 - 2e-7)), 1), jnp.where(x > 1, x, 1))


def ratio(part: Number, whole: Number, empty: float = 0.0) -> Array:
    return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), empty)


def norm(values: list[Array], power: int) -> Array:
    """A smooth maximum that is never below the true one: (sum of x^power)^(1 / power), for a power of two."""
    largest = jax.lax.stop_gradient(jnp.maximum(maximum(values), TINY))
    total = sum((value / largest) ** power for value in values)
    root = jnp.where(total > 0.5, total, 1)  # all were 0, where a root has no slope
    for _ in range(power.bit_length() - 1):
        root = jnp.sqrt(root)
    return largest * root


def maximum(values: list[Array]) -> Array:
    return reduce(jnp.maximum, values)


def between(x: Number, anchors: Array) -> tuple[Array, Array]:
    """The anchor at or below x, and x's share of the way from it to the next, in the logarithm. Clamped at the ends."""
    x, anchors = jnp.log(x), jnp.log(jnp.asarray(anchors, float))
    position = jnp.clip((x - anchors[:-1]) / jnp.maximum(jnp.diff(anchors), 1e-6), 0, 1).sum()
    index = jnp.clip(jnp.floor(position), 0, len(anchors) - 2)
    return index.astype(int), position - index


def interpolate(x: Number, anchors: Array, values: Array) -> Array:
    index, share = between(x, anchors)
    return values[index] * (1 - share) + values[index + 1] * share
