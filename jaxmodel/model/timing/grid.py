"""From terms to a kernel's cycles: the waves of its grid, their start from rest, and its longest block."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.model.columns import column, of_kind
from jaxmodel.model.smooth import greater, largest, lesser, ratio
from jaxmodel.model.terms import EVENLY, Context, Delay, Fixed, Station, Term
from jaxmodel.model.timing.block import Path, Prices, burst_share, critical_path, prices, time_alone
from jaxmodel.model.timing.placement import Placement
from jaxmodel.model.timing.queueing import Queues, time_with_queues
from jaxmodel.model.timing.resources import Resources, resources
from jaxmodel.profiles.schema import STRETCHES


def kernel_cycles(terms: list[Term], stretch: Array, context: Context, placement: Placement) -> Array:
    """The time of a launch (equation 13). It is built of sums and maxima of terms, so no term can ever shorten it.
    Each term is first multiplied by its `stretch`.

    running = max(flowing + lockstep x max(in step - flowing, 0), stretch by stretch)
    cycles = fixed + max(running, the longest block's end)

    The functions below take these, which are worked out here:
        path: The mean block's critical path.
        head: The cycles for which all blocks wait at the start.
        price: The cycles of each event on a path.
        shared: What a mean block asks of each resource, in cycles.
        placement: The waves, and each scope's load in mean blocks.
    """
    paths, miss_share = context.kernel.paths, context.caches.l1_miss_waits
    price = prices(*of_kind(Delay, terms, stretch))
    shared = resources(*of_kind(Station, terms, stretch))
    path = critical_path(paths.mean, paths.waits[0], miss_share, price)
    head = head_cycles(path, price, context)

    flowing = flowing_cycles(path, head, price, shared, placement, context)
    in_step = in_step_cycles(path, head, price, shared, placement, context)
    running = flowing + context.gpu["launch.lockstep"] * greater(in_step - flowing, 0)
    running = greater(running, stretch_by_stretch(shared, placement, context))
    longest = longest_block_end(running, price, shared, placement, context)
    fixed, fixed_stretch = of_kind(Fixed, terms, stretch)
    return (column(term.cycles for term in fixed) * fixed_stretch).sum() + greater(running, longest)


def head_cycles(path: Path, price: Prices, context: Context) -> Array:
    """Blocks that start from rest sit out their first few misses together, so nothing overlaps those."""
    return lesser(path.misses, context.gpu["launch.lockstep_waits"]) * price.l1_miss


def flowing_cycles(
    path: Path, head: Array, price: Prices, shared: Resources, placement: Placement, context: Context
) -> Array:
    """The time if blocks drift apart, so that one's waits overlap another's work (equation 10).

    Through one slot of the busiest SM pass W blocks, one after another, and they queue behind those of other slots:

    flowing = head + time_with_queues(W x alone + (W - 1) x turnover - head)   [cycles]

    It is at least the time until the last block has started, and then run alone.
    """
    waves = placement.waves
    alone = time_alone(path, 1.0, price, shared, placement, context)
    last = time_alone(path, 1.0, price, shared, placement, context, placement.starting_load["chip"])
    one_slot = (waves - 1) * (alone + price.turnover) + last - head

    busy = shared.blocks(placement.load) * shared.busy
    others = greater(shared.each(placement.load) - waves * shared.each(placement.lone_load), 0) * shared.busy
    one_piece = shared.burst * jnp.where(shared.at_start, 1, burst_share(context)) + path.misses * shared.queue
    queued = time_with_queues(one_slot, Queues(busy, others, waves * one_piece))
    return greater(head + queued, largest(busy + jnp.where(shared.at_start, greater(last, head), head)))


def in_step_cycles(
    path: Path, head: Array, price: Prices, shared: Resources, placement: Placement, context: Context
) -> Array:
    """The time if the first blocks pass through their life together: all loading, then all computing (equation 11).

    in step = head + sum over stages of max(path, busy of each resource) + the later blocks' roofline   [cycles]
    """
    missing = path.misses * price.l1_miss
    path_by_stage = (path.cycles - missing) * EVENLY + (missing - head) * context.kernel.grid.read_stages
    first, load = placement.starting_load, placement.load
    by_stage = greater(path_by_stage, largest(shared.blocks(first) * shared.by_stage))
    later = largest((shared.each(load) - shared.each(first)) * shared.busy)
    return head + by_stage.sum() + later


def stretch_by_stretch(shared: Resources, placement: Placement, context: Context) -> Array:
    """The parts of a long grid run one after another, and each has its own bottleneck: one whose blocks have no work
    is still bound by starting them.

    roofline = sum over stretches of max over resources of busy x the stretch's share of it
    bound = roofline x (1 - share of the grid that is in flight)   [cycles]
    """
    grid = context.kernel.grid
    in_subcore = np.array(shared.scopes) == "subcore"
    # Starting blocks, issuing instructions, and all the rest: each is spread over the stretches in its own way.
    kinds = np.array([shared.at_start, in_subcore, ~shared.at_start & ~in_subcore])
    shares = jnp.stack([jnp.full(STRETCHES, 1 / STRETCHES), grid.stretch_work, grid.stretch_accesses], axis=1)
    roofline = largest(shares * largest(kinds * shared.blocks(placement.load) * shared.busy)).sum()
    return roofline * (1 - placement.in_flight / grid.blocks)


def longest_block_end(
    running: Array, price: Prices, shared: Resources, placement: Placement, context: Context
) -> Array:
    """When the last of the long blocks ends. The profile knows the longest in each stretch of the grid (equation 12).

    start = running x (share of the work launched before it - share that is in flight)
    end = start + its time alone + crowding x imbalance x the busiest resource's work after that start   [cycles]

    `imbalance` is 0 if all blocks are alike, and tends to 1 as this one outgrows the rest.
    """
    kernel, gpu = context.kernel, context.gpu
    grid, paths = kernel.grid, kernel.paths
    of_typical_block = context.caches.l1_miss_waits * greater(paths.waits[0], 1)
    misses = ratio(of_typical_block * kernel.reuse.worst_misses, paths.waits[1])
    misses = lesser(misses, ratio(kernel.reuse.worst_first_misses, paths.waits[1]) + context.caches.evicted_waits)
    path = critical_path(paths.longest, paths.waits[1], lesser(misses, 1), price)
    alone = time_alone(path, grid.longest_work, price, shared, placement, context)

    progress = greater(grid.work_before - placement.in_flight / grid.blocks, 0)
    busiest = largest(shared.blocks(placement.load) * shared.busy)
    crowded = gpu["sm.crowding"] * grid.imbalance * (1 - progress) * busiest
    return largest(progress * running + grid.length * alone + crowded)
