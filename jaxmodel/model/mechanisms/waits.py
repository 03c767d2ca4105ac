"""How long a warp waits on memory when nothing queues."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.constants import TYPICAL_CYCLES
from jaxmodel.model.latencies import at_clock, l2_cycle, l2_latency, off_chip_latency
from jaxmodel.model.smooth import clamp, greater, lesser, ratio
from jaxmodel.model.terms import Context, Delay, Term
from jaxmodel.profiles.isa.opcodes import Access


def terms(context: Context) -> Iterator[Term]:
    """A wait ends with its slowest sector. Of those that pass L1, a share f goes beyond the near partition of L2, and a
    share d on to DRAM. Latencies scatter, so the slowest of n lines is late; and data that many SMs read is fetched by
    the earliest (equation 5).

    beyond L2 = off chip x (1 - head_start x share that joins a fetch) + dram.spread x ln n
    miss = L2's latency + l2.spread x ln(lines a request) + f x far_latency + d x max(beyond L2 - far_latency, 0)
    hit = l1.latency + in_order x chance that a miss is ahead x miss   [cycles]
    """
    gpu, caches, demand = context.gpu, context.caches, context.kernel.demand
    to_dram = lesser(ratio(caches.dram_waits, caches.l1_miss_waits), 1)
    to_far = clamp(ratio(caches.far_waits, caches.l1_miss_waits), to_dram, 1)
    far = gpu["l2.far_latency"] * l2_cycle(gpu) * (gpu["l2.partitions"] > 1)
    beyond_l2 = off_chip_latency(gpu) * (1 - gpu["dram.head_start"] * caches.joined)
    beyond_l2 += at_clock(gpu["dram.spread"], gpu) * context.kernel.reuse.wait_lines

    lines, requests = (counts[Access.LOAD] + counts[Access.BYPASS] for counts in (demand.lines, demand.requests))
    in_l2 = l2_latency(gpu) + gpu["l2.spread"] * l2_cycle(gpu) * jnp.log(greater(ratio(lines, requests), 1))

    # A miss's way through L2 is part of `dram.latency` as users know it, so that key answers for it, where it counts.
    on_dram = to_dram * (beyond_l2 > far) * (off_chip_latency(gpu) > 0)
    levels = [
        ((1 - on_dram) * in_l2 + (to_dram - on_dram) * greater(beyond_l2 - far, 0), "l2.latency", "waiting for L2"),
        ((to_far - on_dram) * far, "l2.far_latency", "waiting for L2's far partition"),
        (on_dram * (in_l2 + beyond_l2), "dram.latency", "waiting for DRAM"),
    ]
    behind_a_miss = gpu["l1.in_order"] * _chance_of_a_miss_ahead(context)
    for cycles, key, meaning in levels:
        yield Delay(cycles, key, meaning, event="l1_miss")
        yield Delay(cycles * behind_a_miss, key, meaning, event="l1_hit")
    yield Delay(gpu["l1.latency"], "l1.latency", "waiting for L1", event="l1_hit")
    yield Delay(gpu["l2.jitter"], "l2.jitter", "the warp with the worst luck in memory", event="straggle")


def _chance_of_a_miss_ahead(context: Context) -> Array:
    """L1 answers in order, so a hit can be held up by another warp's miss. If each of w warps spends a share p of its
    life on misses, and one in `sm.subcores` of the others is in the way:

    chance = 1 - exp(-p (w - 1) / subcores)

    p is taken at typical latencies, and w on the roomiest SM, so that no better key can raise the chance.
    """
    kernel, gpu = context.kernel, context.gpu
    grid, waits = kernel.grid, kernel.paths.waits[0]
    instructions = kernel.demand.instructions / (grid.blocks * grid.warps * grid.warp_balance)
    missing = waits * context.caches.l1_miss_waits * TYPICAL_CYCLES["miss"]
    share = ratio(missing, missing + waits * TYPICAL_CYCLES["hit"] + instructions * TYPICAL_CYCLES["instruction"])
    warps = clamp(grid.blocks / gpu["sms"], 1, grid.roomy_occupancy) * grid.warps
    return 1 - jnp.exp(-share * (warps - 1) / gpu["sm.subcores"])
