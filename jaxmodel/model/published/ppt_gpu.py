"""PPT-GPU (Arafa et al., SC 2021): stack-distance hit rates, one average memory access time, and one SM's waves.

See docs/published-models.md.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches import caches
from jaxmodel.model.caches.l2 import distinct_l2_size
from jaxmodel.model.caches.tables import capacity
from jaxmodel.model.occupancy import Occupancy
from jaxmodel.model.prediction import Prediction, Traffic
from jaxmodel.model.published.shared import (
    Cost,
    by_delay,
    by_unit,
    conclude,
    delays,
    load_latency,
    queueing,
    service,
    total,
    unit_cycles,
    waves,
)
from jaxmodel.model.smooth import ceil, largest, ratio
from jaxmodel.model.terms import context_of
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE, Arrays

# The typical reuse distance of what hits at one capacity of a table and misses at the one before.
_DISTANCES = 2 ** ((np.arange(1, BINS, dtype=np.float32) - 0.5) / BINS_AN_OCTAVE) - 0.5


def hit_probability(distance: Array | np.ndarray, lines: Array, ways: Array) -> Array:
    """The stack-distance cache model. Each of D other lines falls in the same set with probability q = A / B, and an
    access hits if fewer than A do. The binomial's Gaussian form, with the continuity correction:

    h(D) = Phi((A - 1/2 - D q) / sqrt(D q (1 - q))),   and 1 for D < A
    """
    ways = jnp.minimum(ways, lines)
    mean = distance * ways / lines
    variance = jnp.maximum(mean * (1 - ways / lines), 1e-6)
    return jnp.where(distance < ways, 1, 0.5 + 0.5 * erf((ways - 0.5 - mean) / jnp.sqrt(2 * variance)))


def stack_distance_traffic(kernel: Arrays, gpu: Gpu, fit: Occupancy, warm: bool) -> Traffic:
    """misses = sum over D of P(D) (1 - h(D)). Each capacity table is replaced by that sum, so that the traffic between
    the levels follows as in the default model."""

    def summed(tables: Array, size: Array, level: str) -> Array:
        lines = jnp.maximum(capacity(reuse, size, gpu[f"{level}.line"], 1, 0).lines, 1)
        weights = -jnp.diff(
            jnp.pad(hit_probability(_DISTANCES, lines, gpu[f"{level}.ways"]), 1, constant_values=(1, 0))
        )
        missed = (weights[:, None] * tables).sum(axis=-2, keepdims=True)
        return jnp.where(np.arange(BINS)[:, None] < BINS - 1, missed, tables)

    reuse, l2_size = kernel.reuse, distinct_l2_size(gpu)
    tables = reuse._replace(
        l1=summed(reuse.l1, fit.l1_size, "l1"),
        l2=summed(reuse.l2, l2_size, "l2"),
        warm=summed(reuse.warm[:, None], l2_size, "l2")[:, 0],
    )
    return caches(kernel._replace(reuse=tables), gpu, fit, warm).traffic


def access_time(kernel: Arrays, gpu: Gpu, traffic: Traffic) -> list[Cost]:
    """The parts of the unloaded average memory access time, from the shares of loaded sectors that pass each level."""
    sectors = kernel.demand.sectors
    loaded = traffic.global_load_sectors + sectors[Access.LOCAL_LOAD] + sectors[Access.ATOMIC]
    past_l1 = traffic.l2_read_sectors + sectors[Access.ATOMIC]
    return load_latency(gpu, ratio(past_l1, loaded), ratio(traffic.dram_read_sectors, loaded))


def ppt_gpu_model(kernel: Arrays, gpu: Gpu, warm: bool) -> Prediction:
    """The paper steps one SM through a wave. Here a wave of b blocks takes what that stepping tends to:

    wave = max(a block's critical path with every global access at AMAT, b x its issue slots, b x its busiest unit)
    """
    grid, paths = kernel.grid, kernel.paths
    context = context_of(kernel, gpu, warm)
    fit = context.occupancy
    traffic = stack_distance_traffic(kernel, gpu, fit, warm)
    load = access_time(kernel, gpu, traffic)
    prices = delays(context, load)
    price = jnp.stack([cost.cycles for cost in prices.values()])
    mean, longest = (counts[(counts @ price).argmax()] * price for counts in (paths.mean, paths.longest))

    blocks, times = waves(kernel, gpu, fit)
    # Warps stay on their schedulers, and the fullest scheduler finishes last.
    filled = ceil(blocks * grid.warps / gpu["sm.subcores"]) * gpu["sm.subcores"] / grid.warps
    issue, units = kernel.demand.instructions / gpu["sm.subcores"] / grid.blocks, unit_cycles(kernel, gpu) / grid.blocks
    sharers = jnp.where(np.arange(len(units)) < len(units) - 1, filled[:, None], blocks[:, None])
    busy = jnp.maximum(sharers * units, (filled * issue)[:, None])
    throughput = largest(busy)
    excess = busy - (filled * issue)[:, None]
    structural = excess * ratio(largest(excess), excess.sum(axis=1))[:, None]
    exposed = times @ jnp.maximum(mean.sum() - throughput, 0)
    running = [
        Cost(times @ blocks * issue, "sm.subcores", "base"),
        Cost(times @ (filled - blocks) * issue, "sm.subcores", "idle"),
        *by_unit(times @ structural),
    ]
    straggler = jnp.maximum(longest.sum() - total(running) - exposed, 0)
    running += by_delay(exposed * mean / mean.sum() + straggler * longest / longest.sum(), prices, load)
    running += queueing(total(running), service(kernel, gpu, traffic))
    return conclude(kernel, gpu, fit, traffic, running, warm)
