"""GCoM (Lee et al., ISCA 2022): interval analysis of a representative warp. See docs/published-models.md."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.mechanisms.pipes import ARITHMETIC
from jaxmodel.model.prediction import Prediction
from jaxmodel.model.published.shared import (
    Cost,
    by_delay,
    by_unit,
    conclude,
    delays,
    load_latency,
    queueing,
    scaled,
    service,
    total,
    unit_cycles,
    waves,
)
from jaxmodel.model.smooth import ceil, interpolate, largest, ratio
from jaxmodel.model.terms import context_of
from jaxmodel.profiles.schema import RESOURCES, SUBCORE_COUNTS, Arrays

_UNIT_COLUMNS = np.array([RESOURCES.index(name) for name in (*ARITHMETIC, "wavefronts")], np.int32)


def data_stall(stall: Array, warps: Array, issue_probability: Array, mean_length: Array, round_robin: Array) -> Array:
    """What is left of a stall of s cycles, on a sub-core with x warps that each issue with probability p:

    greedy then oldest:  max(s - min(s p, 1) (x - 1) mean(n), 0)
    loose round robin:   max(s - (x - 1) p, 0)
    """
    greedy = jnp.minimum(stall * issue_probability, 1) * mean_length
    return jnp.maximum(stall - (warps - 1) * jnp.where(round_robin, issue_probability, greedy), 0)


def structural_stall(issue: Array, units: Array, stall: Array, instructions: Array) -> Array:
    """[intervals, units] cycles by which the units outlast the `issue` cycles, C_min. The queues in front of the units
    hold a share phi of the SM's `instructions`, whose excess drains during the interval's stall s:

    S = max(max_u C_u - C_min, 0),   phi = min((2 units used + 2) / instructions, 1)
    S' = S (1 - phi) + max(S phi - s, 0)
    """
    excess = jnp.maximum(units - issue[:, None], 0)
    longest = largest(excess)
    queued = jnp.minimum(ratio(2 * (units > 0).sum(axis=1) + 2, instructions), 1)
    left = longest * (1 - queued) + jnp.maximum(longest * queued - stall, 0)
    return excess * ratio(left, excess.sum(axis=1))[:, None]


def mshr_stall(misses: Array, mshrs: Array, miss_latency: Array) -> Array:
    """Misses beyond the MSHRs go in further batches: (max(misses / MSHRs, 1) - 1) x the latency of a miss."""
    return jnp.maximum(misses / mshrs - 1, 0) * miss_latency


def gcom_model(kernel: Arrays, gpu: Gpu, warm: bool) -> Prediction:
    """A wave is the sum of its intervals on the busiest sub-core, each base + data + structural + MSHR stall. The
    busiest SM runs its waves one after another, and queues for the network and DRAM."""
    grid, intervals, subcores = kernel.grid, kernel.intervals, gpu["sm.subcores"]
    context = context_of(kernel, gpu, warm)
    fit, found = context.occupancy, context.caches
    load = load_latency(gpu, found.l1_miss_waits, found.dram_waits)
    prices = delays(context, load)
    miss_latency = ratio(total(load[1:]), found.l1_miss_waits)

    # The longest warp of a block stands for `warp_balance` of the block's warps.
    all_warps = grid.blocks * grid.warps * grid.warp_balance
    length = kernel.demand.instructions / all_warps
    count, n = length * intervals.frequency, intervals.instructions
    awaited = intervals.gap * jnp.stack([price.cycles for price in prices.values()])
    stall = jnp.maximum(awaited.sum(axis=1) - 1, 0)
    awaited = jnp.maximum(awaited, 0)
    cause = ratio(awaited, awaited.sum(axis=1, keepdims=True))
    alone = length + count @ stall
    per_interval = ratio(intervals.demand, count[:, None] * all_warps)
    units = per_interval[:, _UNIT_COLUMNS] * unit_cycles(kernel, gpu)
    misses = per_interval[:, RESOURCES.index("misses")] * found.traffic.l2_read_sectors
    skew = interpolate(subcores, jnp.array(SUBCORE_COUNTS), grid.subcore_skew)

    def wave(blocks: Array) -> tuple[Array, ...]:
        warps = blocks * grid.warps * grid.warp_balance
        x = jnp.maximum(ceil(blocks * grid.warps / subcores) * grid.warp_balance * skew, 1)
        data = data_stall(stall, x, length / alone, length / count.sum(), gpu["sm.scheduler"] > 0.5)
        sharers = jnp.where(np.arange(len(_UNIT_COLUMNS)) < len(ARITHMETIC), x * subcores, warps)
        structural = structural_stall(x * n, units * sharers, stall, n * warps)
        mshr = mshr_stall(misses * warps, gpu["l1.mshrs"], miss_latency)
        return length * warps / subcores, length * x, count * data @ cause, count @ structural, count @ mshr

    blocks, times = waves(kernel, gpu, fit)
    issue, busiest_issue, data, structural, mshr = (times @ part for part in jax.vmap(wave)(blocks))
    running = [
        Cost(issue, "sm.subcores", "base"),
        Cost(jnp.maximum(busiest_issue - issue, 0), "sm.subcores", "idle"),
        Cost(mshr, "l1.mshrs", "memory_structural"),
        *by_delay(data, prices, load),
        *by_unit(structural),
    ]
    running += queueing(total(running), service(kernel, gpu, found.traffic))
    straggler = jnp.maximum(alone * kernel.paths.warp_instructions / length - total(running), 0)
    running += [cost._replace(stack="idle") for cost in scaled(running, straggler / total(running))]
    stores = jnp.minimum(found.traffic.l2_write_sectors, 1)
    running.append(Cost(stores * gpu["l2.latency"], "l2.latency", "memory_data"))
    return conclude(kernel, gpu, fit, found.traffic, running, warm)
