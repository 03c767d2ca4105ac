"""From terms to a kernel's cycles: the waves of its grid, their start from rest, and its longest block."""

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.smooth import greater, largest, lesser, maximum, ratio
from jaxmodel.model.terms import EVENLY, Context, Delay, Fixed, Station, Term
from jaxmodel.model.timing.block import Path, burst_share, critical_path, event_cycles, time_alone
from jaxmodel.model.timing.placement import Placement
from jaxmodel.model.timing.queueing import Queue, time_with_queues
from jaxmodel.model.timing.resources import Resource, resources
from jaxmodel.profiles.schema import STRETCHES


def kernel_cycles(terms: list[Term], context: Context, placement: Placement) -> Array:
    """The time of a launch (equation 13). It is built of sums and maxima of terms, so no term can ever shorten it.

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
    price = event_cycles([term for term in terms if isinstance(term, Delay)])
    shared = resources([term for term in terms if isinstance(term, Station)])
    path = critical_path(paths.mean, paths.waits[0], miss_share, price)
    head = head_cycles(path, price, context)

    flowing = flowing_cycles(path, head, price, shared, placement, context)
    in_step = in_step_cycles(path, head, price, shared, placement, context)
    running = flowing + context.gpu["launch.lockstep"] * greater(in_step - flowing, 0)
    running = greater(running, stretch_by_stretch(shared, placement, context))
    longest = longest_block_end(running, price, shared, placement, context)
    return sum(term.cycles for term in terms if isinstance(term, Fixed)) + greater(running, longest)


def head_cycles(path: Path, price: dict[str, Array], context: Context) -> Array:
    """Blocks that start from rest sit out their first few misses together, so nothing overlaps those."""
    return lesser(path.misses, context.gpu["launch.lockstep_waits"]) * price["l1_miss"]


def flowing_cycles(
    path: Path, head: Array, price: dict[str, Array], shared: list[Resource], placement: Placement, context: Context
) -> Array:
    """The time if blocks drift apart, so that one's waits overlap another's work (equation 10).

    Through one slot of the busiest SM pass W blocks, one after another, and they queue behind those of other slots:

    flowing = head + time_with_queues(W x alone + (W - 1) x turnover - head)   [cycles]

    It is at least the time until the last block has started, and then run alone.
    """
    waves = placement.waves
    alone = time_alone(path, 1.0, price, shared, placement, context)
    last = time_alone(path, 1.0, price, shared, placement, context, placement.starting_load["chip"])
    one_slot = (waves - 1) * (alone + price["turnover"]) + last - head

    queues, last_starts, burst = [], [], burst_share(context)
    for resource in shared:
        busy = resource.blocks(placement.load) * resource.busy
        others = greater(placement.load[resource.scope] - waves * placement.lone_load[resource.scope], 0)
        if resource.at_start:
            last_starts.append(busy)
        one_piece = resource.burst * (1 if resource.at_start else burst) + path.misses * resource.queue
        queues.append(Queue(busy, others * resource.busy, waves * one_piece))
    rooflines = [queue.busy for queue in queues]
    queued = maximum([time_with_queues(one_slot, queues), *rooflines])
    return maximum([head + queued, *(start + last for start in last_starts)])


def in_step_cycles(
    path: Path, head: Array, price: dict[str, Array], shared: list[Resource], placement: Placement, context: Context
) -> Array:
    """The time if the first blocks pass through their life together: all loading, then all computing (equation 11).

    in step = head + sum over stages of max(path, busy of each resource) + the later blocks' roofline   [cycles]
    """
    missing = path.misses * price["l1_miss"]
    path_by_stage = (path.cycles - missing) * EVENLY + (missing - head) * context.kernel.grid.read_stages
    first, load = placement.starting_load, placement.load
    by_stage = maximum([path_by_stage, *(r.blocks(first) * r.by_stage for r in shared)])
    later = maximum([(load[r.scope] - first[r.scope]) * r.busy for r in shared])
    return head + by_stage.sum() + later


def stretch_by_stretch(shared: list[Resource], placement: Placement, context: Context) -> Array:
    """The parts of a long grid run one after another, and each has its own bottleneck: one whose blocks have no work
    is still bound by starting them.

    roofline = sum over stretches of max over resources of busy x the stretch's share of it
    bound = roofline x (1 - share of the grid that is in flight)   [cycles]
    """
    grid = context.kernel.grid

    def shares(resource: Resource) -> Array:
        of_work = grid.stretch_work if resource.scope == "subcore" else grid.stretch_accesses
        return jnp.full(STRETCHES, 1 / STRETCHES) if resource.at_start else of_work

    roofline = maximum([r.blocks(placement.load) * r.busy * shares(r) for r in shared]).sum()
    return roofline * (1 - placement.in_flight / grid.blocks)


def longest_block_end(
    running: Array, price: dict[str, Array], shared: list[Resource], placement: Placement, context: Context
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
    busiest = maximum([resource.blocks(placement.load) * resource.busy for resource in shared])
    crowded = gpu["sm.crowding"] * grid.imbalance * (1 - progress) * busiest
    return largest(progress * running + grid.length * alone + crowded)
