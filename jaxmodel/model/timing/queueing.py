"""Little's law for a closed system of queues."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmodel.model.smooth import TINY

_NEWTON_STEPS = 4  # enough for 0.1%: tests/model compares with a bracketing solver
_SHARPEST = 1e-5  # the least burst, as a share of a resource's busy time: it keeps the root clear of the pole


class Queues(NamedTuple):
    """The resources, as the blocks that pass through one slot of an SM meet them. Cycles, for each."""

    busy: Array  # for all blocks together
    others: Array  # the part of that which is for other slots
    burst: Array  # of work that is served in one piece


def time_with_queues(alone: Array, queues: Queues) -> Array:
    """The time T of blocks that would take `alone` if nothing else ran (equation 9).

    T = alone + sum of others x burst / (burst + T - busy)   [cycles]

    Of the others' work, a block sits out a share that rises to all of it as the resource's idle time, T - busy,
    shrinks below a burst. With burst = busy - others, this is Schweitzer's mean value analysis.

    The right side falls as T grows, so there is one root. It is at least every `busy`, provided that `alone` is at
    least busy - others. Newton's steps climb to it from the largest root of a single queue. Only the last step is
    differentiated, which gives the root's own slope.
    """
    queues = queues._replace(burst=queues.burst + _SHARPEST * queues.busy + TINY)
    frozen_alone, frozen = jax.lax.stop_gradient((alone, queues))
    top = frozen.busy.max()  # the unknown is T - top, which keeps its precision near saturation

    def newton_step(excess: Array, alone: Array, queues: Queues) -> Array:
        per_room = 1 / (excess + (top - queues.busy) + queues.burst)
        waits = queues.others * queues.burst * per_room
        slope = jax.lax.stop_gradient(1 + (waits * per_room).sum())
        return excess - (excess + (top - alone) - waits.sum()) / slope

    # The root of each queue, if it were the only one.
    gap, product = frozen_alone - frozen.busy + frozen.burst, frozen.others * frozen.burst
    larger = (jnp.abs(gap) + jnp.sqrt(gap * gap + 4 * product)) / 2
    room = jnp.where(gap >= 0, larger, product / (larger + TINY))
    excess = (room - frozen.burst - (top - frozen.busy)).max(initial=0)
    for _ in range(_NEWTON_STEPS - 1):
        excess = newton_step(excess, frozen_alone, frozen)
    return top + newton_step(excess, alone, queues)
