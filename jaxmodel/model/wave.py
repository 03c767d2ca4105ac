"""How long a wave of blocks takes: one block alone, then with the queues that all of them cause."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.core import ARITHMETIC
from jaxmodel.model.queueing import cycle_time
from jaxmodel.model.smooth import ceil, greater, interpolate, lesser, maximum, norm
from jaxmodel.profiles.schema import STAGES, SUBCORE_COUNTS, Arrays


class Wave(NamedTuple):
    """What differs between the waves of a kernel."""

    path: Array  # cycles of a lone block's critical path
    memory: Array  # those of them that are waits on memory
    misses: Array  # its waits that pass L1
    resident: Array  # blocks on the busiest SM
    load: Array  # their work, in mean blocks
    on_chip: Array  # blocks on all SMs
    ends: Array  # 1 if these blocks start from rest and the slowest ends the kernel; 0 in the steady state


class Block(NamedTuple):
    """Cycles for which a mean block keeps each stage busy, and other figures that all waves share."""

    cost: dict[str, Array]
    core: Array  # the issue ports, or the busiest pipe
    lsu: Array  # L1 and shared memory, which are one data array
    l2: Array  # it reads and writes at once, and a fill from DRAM is a write
    slices: Array  # the busiest of L2's atomic units
    skew: Array
    together: Array  # share of a block's demand that arrives at once


def mean_block(cost: dict[str, Array], kernel: Arrays, gpu: Gpu) -> Block:
    in_phase = kernel.paths.in_phase
    return Block(
        cost=cost,
        core=norm([cost["issue.busy"], *(cost[f"{pipe}.busy"] for pipe in ARITHMETIC)], 16),
        lsu=cost["l1.busy"] + cost["shared.busy"] + cost["lsu.busy"],
        l2=norm([cost["l2_reads.busy"], cost["l2_writes.busy"] + cost["l2_fills.busy"]], 8),
        slices=norm([cost["atomic.busy"], cost["modify.busy"]], 4),
        skew=interpolate(gpu["sm.subcores"], jnp.array(SUBCORE_COUNTS), kernel.grid.subcore_skew),
        together=in_phase + (1 - in_phase) / kernel.grid.warps,
    )


def core_time(block: Block, resident: Array | float, kernel: Arrays, gpu: Gpu) -> Array:
    """A block's time on the busiest sub-core. Warps are dealt in turn, so one block's heavy warps even out over n.

    core x ceil(n w / subcores) / (n w / subcores) x (1 + (skew - 1) / n)   [cycles]
    """
    each = resident * kernel.grid.warps / gpu["sm.subcores"]
    return block.core * ceil(each) / each * (1 + (block.skew - 1) / resident)


def head_cycles(wave: Wave, block: Block, gpu: Gpu) -> Array:
    """Blocks that start from rest sit out their first few misses together, so nothing overlaps those."""
    return wave.ends * lesser(wave.misses, gpu["launch.lockstep_waits"]) * block.cost["miss"]


def wave_cycles(wave: Wave, block: Block, kernel: Arrays, gpu: Gpu) -> Array:
    """Alone, a block hides its warps' waits behind each other's work, but not those that they sit out together:

    alone = in phase x memory + max(the rest of the path + straggling, core, lsu) + its own stores

    The slowest of N warps, after m waits that each vary by `jitter`, is later by jitter x sqrt(m ln N). Each stage is
    then a station of `cycle_time`. All in cycles.
    """
    cost, n, in_phase = block.cost, wave.resident, kernel.paths.in_phase
    rivals = (1 - in_phase) * jnp.log(kernel.grid.warps) + wave.ends * jnp.log(wave.on_chip)
    straggling = cost["jitter"] * jnp.sqrt(wave.misses * rivals + 1e-6)
    exposed = in_phase * wave.memory
    # A warp that has a unit to itself has already paid for it along its path.
    shared_core = core_time(block, 1.0, kernel, gpu) * (kernel.grid.warps > gpu["sm.subcores"])
    busy = norm([wave.path - exposed + straggling, shared_core, block.lsu * (kernel.grid.warps > 1)], 8)
    head = head_cycles(wave, block, gpu)
    alone = exposed + busy + block.together * cost["send.busy"] - head + (1 - wave.ends) * cost["turnover"]

    # A stage of the SM queues by the bursts that the other blocks send it; a lone block's are in `alone`.
    others, core = (n - 1) / n, core_time(block, n, kernel, gpu)
    own = [
        (core, others * gpu["sm.queue"]),
        (block.lsu, others * gpu["l1.queue"]),
        *((cost[f"{port}.busy"], gpu["crossbar.queue"]) for port in ("receive", "send", "misses")),
    ]
    bursts = [(lesser(block.together * share, 1) * service, service) for service, share in own]
    starting = (1 - wave.ends) * cost["interval"]
    stations = [
        *((burst, wave.load * service - burst * others) for burst, service in bursts),
        (gpu["launch.queue"] * others * starting, (n - others) * starting),
        (wave.misses * cost["l2.queue"], wave.on_chip * block.l2),
        (wave.misses * cost["dram.queue"], wave.on_chip * cost["dram.busy"]),
    ]
    starts = greater((n - wave.ends) * cost["interval"], (wave.on_chip - wave.ends) * cost["start"])
    bounds = [starts + wave.ends * alone, wave.on_chip * block.slices, *(wave.load * busy for busy, _ in own)]
    return head + maximum([cycle_time(alone, stations), *bounds])


def lockstep_cycles(wave: Wave, block: Block, kernel: Arrays, gpu: Gpu) -> Array:
    """The time if all blocks passed through the stages of their life together: all loading, then all computing.

    head + sum over stages of the largest of (path, core, lsu, reads, writes) x its share of that stage   [cycles]
    """
    cost, (lsu, reads, writes) = block.cost, kernel.grid.stages
    reading = maximum([cost["dram.busy"], cost["l2_reads.busy"], cost["receive.busy"] * wave.load / wave.on_chip])
    writing = maximum([block.slices, cost["l2_writes.busy"], cost["send.busy"] * wave.load / wave.on_chip])
    head = head_cycles(wave, block, gpu)
    missed = wave.misses * cost["miss"]
    demands = [
        (wave.path - missed) / STAGES + (missed - head) * reads,
        wave.load * core_time(block, wave.resident, kernel, gpu) / STAGES,
        wave.load * block.lsu * lsu,
        wave.on_chip * reading * reads,
        wave.on_chip * writing * writes,
    ]
    return head + maximum(demands).sum()
