"""Differentiable stand-ins for rounding, maxima and table look-ups."""

from collections.abc import Callable, Iterable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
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


def norm(values: Array, power: int) -> Array:
    """A smooth maximum of the last axis, never below the true one: (sum of x^power)^(1 / power), for a power of 2."""
    scale = jax.lax.stop_gradient(values).max(axis=-1, initial=TINY)
    powers = ((values / scale[..., None]) ** power).sum(axis=-1)
    root = jnp.where(powers > 0.5, powers, 1)  # all were 0, where a root has no slope
    for _ in range(power.bit_length() - 1):
        root = jnp.sqrt(root)
    return scale * root


def _choosing(choose: Callable[[Array, Array], Array], sign: int) -> Callable[[Number, Number], Array]:
    """JAX's own slope of a maximum finds the winner again by equality, and is lost if fused code rounds it apart."""
    chosen = jax.custom_jvp(choose)

    @chosen.defjvp
    def slope(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
        first = (1 + sign * jnp.sign(jax.lax.stop_gradient(values[0] - values[1]))) / 2
        return chosen(*values), first * changes[0] + (1 - first) * changes[1]

    return lambda a, b: chosen(jnp.asarray(a, float), jnp.asarray(b, float))


greater, lesser = _choosing(jnp.maximum, 1), _choosing(jnp.minimum, -1)


def clamp(x: Number, low: Number, high: Number) -> Array:
    return lesser(greater(x, low), high)


def total(values: Iterable[Number]) -> Array:
    return jnp.asarray(sum(values), float)


def maximum(values: list[Array]) -> Array:
    return reduce(greater, values)


def largest(values: Array) -> Array:
    """The maximum along the last axis. All that are within rounding of it share its slope."""
    frozen = jax.lax.stop_gradient(values)
    top = frozen.max(axis=-1)
    is_top = frozen >= (top - 1e-6 * jnp.abs(top))[..., None]
    tied = jnp.maximum(is_top.sum(axis=-1, dtype=values.dtype), 1)  # fused code can round a difference near 0 apart
    return snap(top, jnp.where(is_top, values, 0).sum(axis=-1) / tied)


def dot(first: Array | np.ndarray, second: Array | np.ndarray) -> Array:
    """In full precision, which is not the default on a GPU."""
    return jnp.dot(first, second, precision=jax.lax.Precision.HIGHEST)


def between(x: Number, anchors: Array) -> tuple[Array, Array]:
    """The anchor at or below x, and x's share of the way from it to the next, in the logarithm. Clamped at the ends."""
    x, anchors = jnp.log(x), jnp.log(jnp.asarray(anchors, float))
    position = clamp((x - anchors[:-1]) / jnp.maximum(jnp.diff(anchors), 1e-6), 0, 1).sum()
    index = jnp.clip(jnp.floor(position), 0, len(anchors) - 2)
    return index.astype(int), position - index


def interpolate(x: Number, anchors: Array, values: Array) -> Array:
    index, share = between(x, anchors)
    return values[index] * (1 - share) + values[index + 1] * share
