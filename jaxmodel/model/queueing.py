"""Little's law for a closed system of queues."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

_NEWTON_STEPS = 3
_SHARPEST = 1e-6  # the least queueing, as a share of a station's busy time: it keeps the root clear of the pole


def cycle_time(alone: Array, stations: list[tuple[Array, Array]]) -> Array:
    """The time T of a round in which each station is busy for b, and delays it by a when half loaded.

    T = alone + sum of a U / (1 - U),   U = b / T   [cycles]

    The right side falls as T grows, so there is one root, above every b. Newton's steps climb to it from the largest
    root of a single station. Only the last step is differentiated, which gives the root's own slope.
    """
    stations = [(a + _SHARPEST * b, b) for a, b in stations]
    frozen_alone, frozen = jax.lax.stop_gradient((alone, stations))
    # The unknown is T - top, which keeps its precision near saturation.
    top = reduce(jnp.maximum, [b for _, b in frozen])

    def step(excess: Array, alone: Array, stations: list[tuple[Array, Array]]) -> Array:
        rooms = [1 / (excess + (top - b)) for _, b in stations]
        queues = [a * b * room for (a, b), room in zip(stations, rooms, strict=True)]
        slope = jax.lax.stop_gradient(1 + sum(queue * room for queue, room in zip(queues, rooms, strict=True)))
        return excess - (excess + (top - alone) - sum(queues)) / slope

    def single(a: Array, b: Array) -> Array:
        gap = frozen_alone - b
        larger = (jnp.abs(gap) + jnp.sqrt(gap * gap + 4 * a * b)) / 2
        return jnp.where(gap >= 0, larger, a * b / larger) - (top - b)

    excess = reduce(jnp.maximum, [single(a, b) for a, b in frozen])
    for _ in range(_NEWTON_STEPS):
        excess = step(excess, frozen_alone, frozen)
    return top + step(excess, alone, stations)
