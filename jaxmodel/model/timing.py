"""From costs to a kernel's cycles: the waves of its grid, and its longest block."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.occupancy import split_into_waves
from jaxmodel.model.smooth import clamp, floor, greater, largest, lesser, maximum, ratio
from jaxmodel.model.wave import Wave, lockstep_cycles, mean_block, wave_cycles
from jaxmodel.profiles.critical_path.dependences import COSTS, MEMORY
from jaxmodel.profiles.schema import DEALT_SMS, Arrays


def kernel_cycles(cost: dict[str, Array], kernel: Arrays, gpu: Gpu, resident: Array, missing: Array) -> Array:
    """`missing` is the share of a warp's waits that pass L1. The busiest SM runs some full waves, then the rest:

    cycles = launch + max(full waves x steady + last wave, a long block's start + its time, the first wave's work)

    One wave always starts from rest and one always ends the kernel; both costs are charged to the last. Blocks differ,
    so the busiest of S SMs has about spread x sqrt(1.5 n ln S) blocks' work more than n. SMs that cannot make up a
    whole cluster stay unused.
    """
    grid, paths = kernel.grid, kernel.paths
    sms = jnp.where(gpu["sms"] > grid.cluster, floor(gpu["sms"] / grid.cluster) * grid.cluster, gpu["sms"])
    cost = cost | {"miss": ratio(cost["l2.wait"] + cost["dram.wait"], missing)}
    block = mean_block(cost, kernel, gpu)
    delays = jnp.stack([0.0 if name == "memory" else cost[name] for name in COSTS])

    def lone(counts: Array, waits: Array, missing: Array) -> tuple[Array, Array, Array]:
        """A path is convex in the memory latency, so it is priced for hits and for misses, and then mixed."""
        fixed = (counts * delays).sum(axis=1)
        hits, misses = (largest(fixed + counts[:, MEMORY] * cost[wait]) for wait in ("l1.wait", "miss"))
        wait = missing * cost["miss"] + (1 - missing) * cost["l1.wait"]
        return missing * misses + (1 - missing) * hits, waits * wait, waits * missing

    mean = lone(paths.mean, paths.waits[0], missing)
    worst_missing = lesser(missing * kernel.reuse.worst_misses * ratio(paths.waits[0], paths.waits[1], 1.0), 1)
    longest = lone(paths.longest, paths.waits[1], worst_missing)

    n, full, left = split_into_waves(grid.blocks, sms, resident)
    left_on_chip = grid.blocks - full * n * sms
    crowded = left + grid.work_spread * jnp.sqrt(1.5 * left * jnp.log(sms) + 1e-6)
    dealt = jnp.where(sms <= DEALT_SMS, grid.dealt[lesser(sms, DEALT_SMS).astype(int) - 1], 1)
    waves = [
        Wave(*mean, n, n, n * sms, jnp.zeros(())),
        Wave(*mean, left, left, left_on_chip, jnp.ones(())),
        Wave(*longest, left, crowded, left_on_chip, jnp.ones(())),
    ]
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *waves)
    steady, last, slowest = jax.lax.map(lambda wave: wave_cycles(wave, block, kernel, gpu), stacked)
    lockstep = lockstep_cycles(waves[1], block, kernel, gpu)
    last, slowest = (time + gpu["launch.lockstep"] * greater(lockstep - time, 0) for time in (last, slowest))

    in_flight = n * sms / grid.blocks
    progress = clamp((grid.work_before - in_flight) / greater(1 - in_flight, 1e-6), 0, 1)
    length = greater(grid.longest, 0)
    finish = largest(progress * full * steady + (1 - length) * last + length * slowest)
    first_wave = n * dealt * greater(block.core, block.lsu)
    return cost["launch"] + cost["fetch"] + cost["drain"] + maximum([full * steady + last, finish, first_wave])
