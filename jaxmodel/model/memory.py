"""The memory system: how long a wait lasts when nothing queues, and how busy a block keeps each stage."""

import jax.numpy as jnp
from jax import Array

from ..hardware.gpu import Gpu
from ..profiles.coalescing import BANK_COUNTS, LINE, SECTOR
from ..profiles.layout import Arrays
from ..profiles.opcodes import Access
from .caches import Caches
from .core import slot_cycles
from .costs import Cost, Costs
from .smooth import interpolate, ratio


def dram_cycles(gpu: Gpu, key: str) -> Array:
    """DRAM's delays are fixed in nanoseconds."""
    return gpu[key] * gpu["clock"] / gpu["reference_clock"]


def wait_costs(kernel: Arrays, gpu: Gpu, caches: Caches) -> Costs:
    """A wait ends with its slowest sector. Latencies scatter, so the slowest of n lines comes later than a lone one:

    wait = sum over levels of share x (latency + spread x ln n)   [cycles]
    """
    log_lines, log_dram_lines = kernel.reuse.wait_lines
    dram = jnp.minimum(caches.dram_waits, caches.l1_miss_waits)
    far = jnp.clip(caches.far_waits, dram, caches.l1_miss_waits) - dram
    l2 = (caches.l1_miss_waits - dram) * (gpu["l2.latency"] + gpu["l2.spread"] * log_lines)
    latency = dram_cycles(gpu, "dram.latency") + dram_cycles(gpu, "dram.spread") * log_dram_lines
    return {
        "l1.wait": Cost((1 - caches.l1_miss_waits) * gpu["l1.latency"], "l1.latency", "memory_data"),
        "l2.wait": Cost(l2 + far * gpu["l2.far_latency"], "l2.latency", "memory_data"),
        "dram.wait": Cost(dram * latency, "dram.latency", "memory_data"),
        "l2.queue": Cost(caches.l1_miss_waits * gpu["l2.queue"], "l2.bandwidth", "memory_structural"),
        "dram.queue": Cost(dram * dram_cycles(gpu, "dram.queue"), "dram.bandwidth", "memory_structural"),
    }


def transfer_costs(kernel: Arrays, gpu: Gpu, caches: Caches) -> Costs:
    """Cycles a block, of its SM's stages and of the whole chip's."""
    demand, traffic = kernel.demand, caches.traffic
    lines, sectors = demand.lines, demand.sectors
    reads, writes, atomics = traffic.l2_read_sectors, traffic.l2_write_sectors, sectors[Access.ATOMIC]
    loads = jnp.array([Access.LOAD, Access.LOCAL_LOAD, Access.BYPASS])
    read_requests = reads * ratio(lines[loads].sum(), sectors[loads].sum())
    write_requests = lines[Access.STORE] + lines[Access.LOCAL_STORE] + lines[Access.ATOMIC]

    wavefront = LINE / gpu["l1.bandwidth"]
    banks = gpu["shared.banks"]
    shared = interpolate(banks, jnp.array(BANK_COUNTS), demand.shared_wavefronts) * jnp.maximum(
        BANK_COUNTS[0] / banks, 1
    )
    narrow = demand.single_wavefronts * jnp.maximum(slot_cycles(gpu, "lsu") - wavefront, 0)
    fills = gpu["l1.fill"] * read_requests

    header = gpu["crossbar.header"]
    sent = SECTOR * (writes + demand.atomic_operations) + header * (demand.partial_lines + lines[Access.ATOMIC])
    sent += gpu["crossbar.request"] * read_requests
    l2_bytes = SECTOR * (reads + gpu["l2.write_cost"] * (writes + atomics)) + gpu["l2.request"] * (
        read_requests + write_requests
    )

    fetched, written = traffic.dram_read_sectors, traffic.dram_write_sectors
    turnaround = gpu["dram.turnaround"] * 4 * ratio(fetched * written, fetched + written)
    scattered = (
        gpu["dram.scatter"]
        * fetched
        * jnp.clip(2 * ratio(kernel.reuse.footprint[2], kernel.reuse.footprint[1], 1.0) - 2, 0, 2)
        / 2
    )
    dram_rate = gpu["dram.bandwidth"] * gpu["dram.efficiency"] / gpu["clock"]
    totals = {
        "l1.busy": ((demand.wavefronts + fills) * wavefront, "l1.bandwidth"),
        "shared.busy": (shared * wavefront, "shared.banks"),
        "lsu.busy": (narrow, "pipes.lsu.lanes"),
        "receive.busy": (SECTOR * reads / gpu["crossbar.read_bandwidth"], "crossbar.read_bandwidth"),
        "send.busy": (sent / gpu["crossbar.write_bandwidth"], "crossbar.write_bandwidth"),
        "l2.busy": (l2_bytes / gpu["l2.bandwidth"], "l2.bandwidth"),
        "atomic.busy": (_busiest_slice(kernel, gpu) * gpu["l2.atomic_interval"], "l2.atomic_interval"),
        "dram.busy": (SECTOR * (fetched + written + turnaround + scattered) / dram_rate, "dram.bandwidth"),
    }
    costs = {name: Cost(total / kernel.grid.blocks, key, "memory_structural") for name, (total, key) in totals.items()}
    return costs | {"replay": Cost(wavefront * gpu["l1.replay"], "l1.bandwidth", "memory_structural")}


def _busiest_slice(kernel: Arrays, gpu: Gpu) -> Array:
    """Atomic operations at the slice that gets most, when lines with c operations each fall on S slices at random.

    busiest = max(hottest line, total / S + sqrt(ln S x sum of c^2 / S))
    """
    demand, slices = kernel.demand, gpu["l2.slices"]
    chance = demand.atomic_operations / slices + gpu["x.atomic"] * demand.atomic_norm * jnp.sqrt(
        jnp.log(slices + 1e-3) / slices
    )
    return jnp.maximum(demand.hottest_line, chance)
