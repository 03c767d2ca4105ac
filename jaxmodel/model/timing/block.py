"""How long one block takes when it has the GPU to itself."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.columns import column, sums
from jaxmodel.model.constants import OVERLAP_NORM
from jaxmodel.model.smooth import dot, largest, norm
from jaxmodel.model.terms import EVENTS, Context, Delay
from jaxmodel.model.timing.placement import Placement
from jaxmodel.model.timing.resources import Resources
from jaxmodel.profiles.critical_path.dependences import MEMORY, PATH_EVENTS


class Path(NamedTuple):
    """A block's critical path."""

    cycles: Array
    waiting: Array  # those of them that are waits on memory
    misses: Array  # its waits that pass L1


class Prices(NamedTuple):
    """The cycles of each of EVENTS."""

    on_path: Array  # [PATH_EVENTS]
    l1_hit: Array
    l1_miss: Array
    straggle: Array
    block: Array
    turnover: Array


def prices(delays: list[Delay], stretch: Array) -> Prices:
    """An event costs the sum of its delays, each multiplied by its `stretch`."""
    cycles = sums(column(delay.cycles for delay in delays) * stretch, (delay.event for delay in delays), EVENTS)
    return Prices(cycles[: len(PATH_EVENTS)], *(cycles[EVENTS.index(event)] for event in Prices._fields[1:]))


def critical_path(counts: Array, waits: Array, miss_share: Array, price: Prices) -> Path:
    """A path is convex in the latency of memory, so it is priced for hits and for misses, and then mixed (equation 7).

    path(wait) = max over corners of (sum over events of count x price), with a wait on memory at that price
    path = m x path(l1_miss) + (1 - m) x path(l1_hit)   [cycles]

    Args:
        counts: [corners, PATH_EVENTS] how often each event lies on the path that was found at each corner.
        waits: The waits on memory along the path, when memory is slow.
        miss_share: m, the share of waits that pass L1.
        price: Cycles, by event.
    """
    without_levels = dot(price.on_path, counts.T) + price.block
    if_hits, if_misses = largest(without_levels + counts[:, MEMORY] * jnp.stack([price.l1_hit, price.l1_miss])[:, None])
    mean_wait = price.on_path[MEMORY] + miss_share * price.l1_miss + (1 - miss_share) * price.l1_hit
    return Path(miss_share * if_misses + (1 - miss_share) * if_hits, waits * mean_wait, waits * miss_share)


def burst_share(context: Context) -> Array:
    """The share of a block's work that arrives at once: all of it if its warps wait in phase, else one warp's."""
    in_phase = context.kernel.paths.in_phase
    return in_phase + (1 - in_phase) / context.kernel.grid.warps


def time_alone(
    path: Path,
    size: Array | float,
    price: Prices,
    resources: Resources,
    placement: Placement,
    context: Context,
    rivals: Array | float = 1.0,
) -> Array:
    """A block hides its warps' waits behind each other's work, but not those that they sit out together (equation 8).

    alone = in phase x waiting + norm(the rest of the path + straggling, busy of each resource) + exposed bursts
    straggling = price of a straggle x sqrt(misses x ln(warps that race))   [cycles]

    The slowest of N warps, after m waits that each vary by one straggle, is sqrt(m ln N) straggles late.

    Args:
        path: The block's critical path.
        size: Its work, over that of the mean block.
        price: Cycles, by event.
        resources: What the mean block asks of each.
        placement: It says how a block loads the busiest sub-core.
        context: The kernel and the GPU.
        rivals: The blocks that race with this one to end the kernel.
    """
    grid, in_phase = context.kernel.grid, context.kernel.paths.in_phase
    log_racers = (1 - in_phase) * jnp.log(grid.warps) + jnp.log(rivals)
    straggling = price.straggle * jnp.sqrt(path.misses * log_racers + 1e-6)
    sat_out = in_phase * path.waiting
    # A warp that has a unit to itself has already paid for it along its path.
    is_shared = {"subcore": grid.warps > context.gpu["sm.subcores"], "sm": grid.warps > 1, "chip": True}
    is_inner = ~resources.at_start
    own_work = size * resources.beside_path * resources.each(placement.lone_load) * resources.each(is_shared) * is_inner
    exposed = size * burst_share(context) * (resources.exposed * is_inner).sum()
    return sat_out + norm(jnp.append(own_work, path.cycles - sat_out + straggling + exposed), OVERLAP_NORM)
